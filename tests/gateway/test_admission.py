"""What goes in and what is refused, over HTTP and gRPC alike."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

from bridge.names import ACTIVE_JOB_WRAPPER
from tests.gateway.callers import job, refusal
from tests.gateway.json_texts import ARGUMENTS
from tests.harness.waiting import until

MAX_JOB_BYTES = 1 << 20


def entry(args=b"[]", name=b"Job"):
    return b'{"class":"%b","args":%b}' % (name, args)


def nested(levels):
    return b"[" * levels + b"]" * levels


def test_a_job_is_written_as_resque_writes_it(site, caller):
    receipt = caller.enqueue(job(args=[1, "é/<&>", {"b": None, "a": []}]))
    assert receipt == {"id": str(uuid.UUID(receipt["id"])), "queue": "plain", "duplicate": False}
    assert site.redis.queue("plain") == [entry('[1,"é/<&>",{"b":null,"a":[]}]'.encode())]
    assert site.redis.client.smembers("resque:queues") == {b"plain"}
    assert site.written() == {b"resque:queues", b"resque:queue:plain"}


def test_a_queue_removed_in_resque_web_is_listed_again(site, caller):
    caller.enqueue(job())
    site.clear()
    caller.enqueue(job())
    assert site.redis.client.smembers("resque:queues") == {b"plain"}


def test_a_routed_job_carries_its_id(site, caller):
    receipt = caller.enqueue(job(queue="routed"))
    assert json.loads(*site.redis.queue("routed")) == {
        "class": "Job",
        "args": [],
        "bridge": {"id": receipt["id"]},
    }


@pytest.mark.parametrize("fields", [{}, {"args": None}, {"args": b"null"}, {"delay": None, "ttl": None}])
def test_absent_and_null_mean_the_same(site, caller, fields):
    caller.enqueue(job(**fields))
    assert site.redis.queue("plain") == [entry()]


def test_the_class_gives_the_queue_unless_the_request_names_one(caller):
    welcome = {"class": "Mail::Welcome", "args": [1]}
    assert caller.enqueue(welcome)["queue"] == "mail"
    assert caller.enqueue(welcome | {"queue": "plain"})["queue"] == "plain"


@pytest.mark.parametrize("name", ["A::B", "App\\Jobs\\Mail", "jobs/send-mail.v2", "Bridges", "x" * 200])
def test_class_names_of_every_port_are_taken(site, caller, name):
    caller.enqueue(job(queue="a:b.c-d_1") | {"class": name})
    assert json.loads(*site.redis.queue("a:b.c-d_1"))["class"] == name


def wrapper(args):
    return {"class": ACTIVE_JOB_WRAPPER, "args": args}


REFUSALS = {
    "no class": ({"class": None}, 422, "/class", "required"),
    "markup in the class": ({"class": "<b>"}, 422, "/class", "letters, digits"),
    "newline after the class": ({"class": "Job\n"}, 422, "/class", "letters, digits"),
    "long class": ({"class": "x" * 201}, 422, "/class", "up to 200"),
    "reserved class": ({"class": "Bridge::Raw"}, 422, "/class", "reserved"),
    "reserved class from the root": ({"class": "::Bridge::Raw"}, 422, "/class", "reserved"),
    "no queue": ({"queue": None}, 422, "/queue", "required"),
    "space in the queue": ({"queue": "a b"}, 422, "/queue", "letters, digits"),
    "comma in the queue": ({"queue": "a,b"}, 422, "/queue", "letters, digits"),
    "long queue": ({"queue": "x" * 201}, 422, "/queue", "up to 200"),
    "args as a string": ({"args": "22"}, 422, "/args", "[22]"),
    "args as an object": ({"args": {"id": 22}}, 422, "/args", "[22]"),
    "1e400": ({"args": b"[1e400]"}, 422, "/args", "1e400"),
    "a key twice": ({"args": b'[{"a":1,"a":2}]'}, 422, "/args", "twice"),
    "65 deep": ({"args": nested(65)}, 422, "/args", "64 levels"),
    "101 deep": ({"args": nested(101)}, 422, "/args", "64 levels"),
    "a million deep": ({"args": nested(1_000_000)}, 422, None, "64 levels"),
    "byte FC": ({"args": b'["\xfc"]'}, 400, None, "UTF-8"),
    "lone surrogate": ({"args": rb'["\ud800"]'}, 400, None, "surrogate"),
    "NaN": ({"args": b"[NaN]"}, 400, None, "NaN"),
    "cut off": ({"args": b"[1,"}, 400, None, "not valid JSON"),
    "kwargs without Active Job": ({"kwargs": {"a": 1}}, 422, "/kwargs", "active_job"),
    "empty wrapper": (wrapper([]), 422, "/args/0/job_class", "job_class"),
    "wrapper of null": (wrapper([None]), 422, "/args/0/job_class", "job_class"),
    "wrapper of markup": (wrapper([{"job_class": "<script>"}]), 422, "/args/0/job_class", "job_class"),
    "wrapper spelled otherwise": ({"class": f"{ACTIVE_JOB_WRAPPER}::"}, 422, "/class", "reserved"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_job_is_refused_with_the_cause_and_writes_nothing(site, caller, case):
    fields, status, pointer, cause = REFUSALS[case]
    refused = refusal(caller.enqueue, job() | fields)
    assert (refused.status, refused.retry_after) == (status, None)
    assert cause in refused.detail
    assert pointer is None or refused.pointers == [pointer]
    assert not site.written()


def test_arguments_may_be_64_deep(site, caller):
    caller.enqueue(job(args=nested(64)))
    assert site.redis.queue("plain") == [entry(nested(64))]


def test_the_size_limit_is_on_the_entry_and_exact(site, caller):
    room = MAX_JOB_BYTES - len(entry(b'[""]'))
    refused = refusal(caller.enqueue, job(args=["x" * (room + 1)]))
    assert (refused.status, refused.pointers) == (413, ["/args"])
    caller.enqueue(job(args=["x" * room]))
    assert list(map(len, site.redis.queue("plain"))) == [MAX_JOB_BYTES]


def test_values_survive_the_trip(site, caller):
    @settings(max_examples=40)
    @given(ARGUMENTS)
    def check(texts):
        sent, stored = texts
        caller.enqueue(job(args=sent))
        caller.batch([job(args=sent)])
        assert site.redis.client.lpop("resque:queue:plain", 9) == [entry(stored)] * 2

    check()


def test_values_keep_their_text_when_delayed_retried_and_buried(serve, redis, webhook, connect):
    args = b"[9007199254740993,1.0,[],{},null]"
    webhook.answer = lambda delivery: 500
    route = {"target": webhook.url, "max_attempts": 2, "backoff": {"first": "10ms"}}
    connect(serve(routes={"routed": route})).enqueue(job(queue="routed", args=args, delay=0.05))
    texts = until(lambda: redis.client.lrange("resque:failed", 0, -1))
    texts += [delivery.body for delivery in webhook.deliveries]
    assert [b'"args":' + args in text for text in texts] == [True] * 3


class TestSchema:
    def test_each_fault_is_pointed_at(self, site, caller):
        refused = refusal(caller.enqueue, {"class": "Mail::Welcome", "args": [0, {"a/b": "nobody"}]})
        assert (refused.status, sorted(refused.pointers)) == (422, ["/args/0", "/args/1/a~1b"])
        assert not site.written()

    @pytest.mark.parametrize(
        "name",
        ["Mail::Welcome", "::Mail::Welcome", "Mail::Welcome::", "Object::Mail::Welcome", "Mail::-welcome"],
    )
    def test_it_holds_however_ruby_lets_the_class_be_spelled(self, caller, name):
        assert refusal(caller.enqueue, job() | {"class": name}).pointers == ["/args"]

    def test_a_glob_applies_and_a_name_beats_it(self, caller):
        assert refusal(caller.enqueue, job(args=["x"]) | {"class": "Some::Numbers"}).pointers == ["/args/0"]
        assert caller.enqueue({"class": "Any::Numbers", "args": ["x"]})["queue"] == "any"

    @pytest.mark.parametrize(("digits", "pointer"), [(30, "/args/0"), (5000, "/args")])
    def test_huge_integers_are_checked_as_integers(self, site, caller, digits, pointer):
        number = b"9" * digits
        caller.enqueue({"class": "Mail::Welcome", "args": b"[%b]" % number})
        refused = refusal(caller.enqueue, {"class": "Mail::Welcome", "args": b"[-%b]" % number})
        assert (refused.status, refused.pointers) == (422, [pointer])
        assert site.redis.queue("mail") == [entry(b"[%b]" % number, b"Mail::Welcome")]

    def test_many_long_faults_still_fit_in_an_answer(self, caller):
        jobs = [job(args=["😀" * 400] * 5) | {"class": "Numbers"}] * 50
        # gRPC clients drop large trailers only some of the time.
        for _ in range(10):
            assert refusal(caller.batch, jobs).pointers[0] == "/jobs/0/args/0"


class TestBatch:
    def test_jobs_go_in_in_order(self, site, caller):
        queues = ["plain", "plain", "second", "plain"] * 250
        receipts = caller.batch([job(queue=queue, args=[n]) for n, queue in enumerate(queues)])
        assert [receipt["queue"] for receipt in receipts] == queues
        assert len({receipt["id"] for receipt in receipts}) == 1000
        for name in ("plain", "second"):
            assert site.redis.queue(name) == [entry(b"[%d]" % n) for n, q in enumerate(queues) if q == name]

    def test_a_batch_of_megabytes_goes_in(self, site, caller):
        caller.batch([job(args=["x" * 4000])] * 1000)
        assert site.redis.queue("plain") == [entry(b'["%b"]' % (b"x" * 4000))] * 1000

    def test_an_empty_one_is_taken(self, caller):
        assert caller.batch([]) == []

    @pytest.mark.parametrize("args", [[], ["x" * 1000]], ids=["small", "large"])
    def test_a_job_too_many_is_refused(self, site, caller, args):
        refused = refusal(caller.batch, [job(args=args)] * 1001, partial=True)
        assert (refused.status, refused.pointers) == (413, ["/jobs"])
        assert not site.written()

    def test_one_bad_job_refuses_all(self, site, caller):
        refused = refusal(caller.batch, [job(), job(args={}), job(), job(queue="a b")])
        assert (refused.status, refused.pointers) == (422, ["/jobs/1/args", "/jobs/3/queue"])
        assert not site.written()

    def test_a_partial_one_takes_the_good_jobs(self, site, caller):
        places = caller.batch([job(args=[0]), job(args={}), job(args=[2])], partial=True)
        assert (places[1].status, places[1].pointers) == (422, ["/jobs/1/args"])
        assert places[0]["queue"] == places[2]["queue"] == "plain"
        assert site.redis.queue("plain") == [entry(b"[0]"), entry(b"[2]")]

    def test_a_partial_one_may_have_no_good_job(self, site, caller):
        assert [place.status for place in caller.batch([job(args=1)] * 2, partial=True)] == [422, 422]
        assert not site.written()

    def test_a_queue_of_the_wrong_type_suffers_alone(self, site, caller):
        site.redis.client.set("resque:queue:broken", "text")
        jobs = [job(), job(queue="broken")]
        assert refusal(caller.batch, jobs).status == 503
        assert not site.redis.queue("plain")
        assert caller.batch(jobs, partial=True)[1].status == 503
        assert site.redis.queue("plain") == [entry()]


class TestRaw:
    @pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf{ }\r\n", bytes(range(256))], ids=len)
    def test_bytes_are_pushed_as_they_are(self, site, caller, data):
        assert caller.raw("bytes", data)["queue"] == "bytes"
        assert site.redis.queue("bytes") == [data]

    def test_only_raw_queues_take_them(self, site, caller):
        refused = refusal(caller.raw, "plain", b"x")
        assert refused.status == 422
        assert "raw_queues" in refused.detail
        assert not site.written()

    def test_the_size_limit_holds(self, caller):
        assert refusal(caller.raw, "bytes", b"x" * (MAX_JOB_BYTES + 1)).status == 413

    def test_a_key_makes_a_repeat_harmless(self, site, caller):
        receipts = [caller.raw("bytes", b"x", {"idempotency-key": "k"}) for _ in range(2)]
        assert receipts[1] == receipts[0] | {"duplicate": True}
        assert site.redis.queue("bytes") == [b"x"]


def test_concurrent_callers_each_get_their_own_answer(site, caller):
    def send(n):
        return caller.enqueue(job(queue="routed", args=[n], idempotency_key=str(n // 2) if n % 2 else None))[
            "id"
        ]

    with ThreadPoolExecutor(16) as pool:
        ids = list(pool.map(send, range(200)))
    stored = [json.loads(text) for text in site.redis.queue("routed")]
    assert sorted((each["args"][0], each["bridge"]["id"]) for each in stored) == list(enumerate(ids))


def test_a_full_queue_refuses_new_jobs_but_not_repeats(serve, redis, connect):
    caller = connect(serve("gateway", max_queue_length=3))
    first = caller.enqueue(job(idempotency_key="k"))
    assert refusal(caller.batch, [job()] * 3).status == 429
    assert len(redis.queue("plain")) == 1
    places = caller.batch([job()] * 3 + [job(queue="second")], partial=True)
    assert [getattr(place, "status", 202) for place in places] == [202, 202, 429, 202]

    for fields in (job(), job(delay=60), job(idempotency_key="new")):
        refused = refusal(caller.enqueue, fields)
        assert (refused.status, refused.retry_after) == (429, "1")
    assert caller.enqueue(job(idempotency_key="k")) == first | {"duplicate": True}
    assert len(redis.queue("plain")) == 3

    redis.client.lpop("resque:queue:plain")
    assert not caller.enqueue(job(idempotency_key="new"))["duplicate"]


def test_every_key_is_under_the_namespace(serve, redis, webhook, connect):
    caller = connect(serve(namespace="app:jobs", routes={"routed": {"target": webhook.url}}))
    webhook.answer = lambda delivery: 422
    caller.enqueue(job(delay=60))
    receipt = caller.enqueue(job(queue="routed", delay=0.05, track=True, idempotency_key="k"))
    assert caller.look_up(receipt["id"], wait=20)["state"] == "buried"
    assert {key[:9] for key in redis.client.scan_iter()} == {b"app:jobs:"}
