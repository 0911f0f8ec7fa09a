import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import Backoff, Job, MoveTo, Policy, Result
from bridge.duration import DAY
from bridge.job import Answer
from bridge.policy import Action

seconds = st.floats(0, 30 * DAY)
policies = st.builds(
    Policy,
    retry=st.booleans(),
    max_attempts=st.integers(1, 30),
    backoff=st.builds(Backoff, seconds, seconds),
    bury=st.booleans(),
    finished=st.sampled_from(["delete", MoveTo("done")]),
    expired=st.sampled_from(["delete", "bury", MoveTo("late")]),
)
attempts = st.integers(1, 40) | st.integers(1, 2**31)
asked = st.floats(allow_nan=False)
WAYS = {
    "delete": (Action.DELETE, ""),
    "bury": (Action.BURY, ""),
    MoveTo("done"): (Action.MOVE, "done"),
    MoveTo("late"): (Action.MOVE, "late"),
}


def job(attempt, max_attempts=None):
    return Job("id", "queue", attempt, b"", max_attempts=max_attempts)


@given(policies, attempts, st.sampled_from([Result.SUCCESS, Result.EXPIRED, Result.ABORT, None]), asked)
def test_any_result_but_failed_is_final_and_follows_its_one_option(policy, attempt, result, retry_after):
    outcome = policy.decide(job(attempt), Answer(result, retry_after=retry_after))
    state, way = {
        Result.SUCCESS: ("succeeded", policy.finished),
        Result.EXPIRED: ("expired", policy.expired),
    }.get(result, ("buried", "bury" if policy.bury else "delete"))
    assert (outcome.state, outcome.action, outcome.queue) == (state, *WAYS[way])


@given(policies, st.none() | st.integers(1, 30))
def test_a_job_that_always_fails_gets_exactly_its_attempts(policy, own_limit):
    outcomes = [policy.decide(job(attempt, own_limit), Answer(Result.FAILED)) for attempt in range(1, 41)]
    retries = (own_limit or policy.max_attempts) - 1 if policy.retry else 0
    end = Action.BURY if policy.bury else Action.DELETE
    assert [outcome.action for outcome in outcomes] == [Action.RETRY] * retries + [end] * (40 - retries)


@given(st.floats(0.001, DAY), seconds, attempts, asked)
def test_a_retry_waits_for_the_backoff_or_longer_if_asked_up_to_a_day(first, most, attempt, retry_after):
    policy = Policy(max_attempts=2**32, backoff=Backoff(first, most))
    delay = policy.decide(job(attempt), Answer(Result.FAILED, retry_after=retry_after)).delay
    step = min(first * 2 ** min(attempt - 1, 200), most)
    granted = min(retry_after, DAY)
    assert max(0.8 * step, granted) <= delay <= max(1.2 * step, granted)


def test_jitter_spreads_retries_to_both_sides():
    delays = [Backoff().delay_after(1) for _ in range(1000)]
    assert min(delays) < 0.85 < 1.15 < max(delays)


def test_the_defaults_are_the_documented_ones():
    assert Policy() == Policy(
        retry=True,
        max_attempts=25,
        backoff=Backoff("1s", "1h"),
        bury=True,
        finished="delete",
        expired="delete",
    )


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Policy(max_attempts=0), "max_attempts"),
        (lambda: Policy(max_attempts="3"), "max_attempts"),
        (lambda: Policy(retry="false"), "retry"),
        (lambda: Policy(backoff=5), "backoff"),
        (lambda: Policy(finished="bury"), "finished"),
        (lambda: Policy(expired={"queue": "late"}), "MoveTo"),
        (lambda: Backoff(first="soon"), "first"),
        (lambda: Backoff(max=-1), "max"),
        (lambda: MoveTo("two words"), "name"),
    ],
)
def test_a_wrong_option_is_named(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()
