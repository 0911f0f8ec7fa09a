import pytest

from bridge.config.fields import Rate
from bridge.duration import parse_duration
from bridge.errors import ConfigError


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (0, 0),
        (1.5, 1.5),
        ("90", 90),
        ("250ms", 0.25),
        (" 30 S ", 30),
        ("5m", 300),
        ("1.5h", 5400),
        ("7d", 604800),
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize(
    "value", [True, None, "", "1h30m", "1,5s", "-1s", -1, "4000d", 10**400, float("nan")]
)
def test_bad_durations_are_refused(value):
    with pytest.raises(ValueError, match="must be a"):
        parse_duration(value)


@pytest.mark.parametrize(("value", "per_second"), [("100/s", 100), ("30 / M", 0.5), ("1800/h", 0.5)])
def test_rates(value, per_second):
    assert Rate.parse(value, None) == per_second


def test_a_configuration_prints_no_secret(load):
    config = load("""
        redis = "redis://:hunter2@127.0.0.1:9"
        tokens.a = { token = "hunter2", queues = [], classes = [] }
        [routes.a]
        target = "https://me:hunter2@127.0.0.1:9/hunter2?key=hunter2"
        secret = ["hunter2"]
        headers.authorization = "hunter2"
    """)

    assert "https://127.0.0.1:9" in repr(config)
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    "value",
    ['{ env = "whsec_hunter2" }', '{ env = "redis://:hunter2@h" }', '{ value = "hunter2" }', '["hunter2"]'],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(load, value):
    with pytest.raises(ConfigError, match=r"^redis: .*env = ") as caught:
        load(f"redis = {value}")

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('{ env = "BRIDGE_ABSENT" }', "key: the environment variable BRIDGE_ABSENT is unset or empty"),
        ('{ file = "absent" }', "key: cannot read .*absent: No such file"),
        ('" "', "key: it is empty"),
    ],
)
def test_a_missing_secret_is_an_error_only_when_it_is_needed(load, value, message):
    secret = load(f"redis = {value}").redis

    with pytest.raises(ConfigError, match=message):
        secret.reveal("key")
