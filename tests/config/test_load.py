import re
from pathlib import Path

import pytest
from msgspec import inspect

from bridge.config.model import Config
from bridge.errors import ConfigError

ROUTE = '[routes.a]\ntarget = "http://127.0.0.1:9/"\n'
MANUAL = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


def test_defaults(load):
    config = load(ROUTE)
    route = config.routes["a"]

    assert config.redis.reveal("") == "redis://127.0.0.1:6379/0"
    assert (str(config.http), str(config.grpc)) == ("127.0.0.1:8080", "127.0.0.1:50051")
    assert (config.namespace, config.anonymous, config.raw_queues) == ("resque", False, [])
    assert (config.shutdown_grace, config.idempotency_window, config.max_job_bytes) == (25, 86400, 1048576)
    assert (route.queues, route.concurrency, route.timeout, route.lease) == (["a"], 16, 600, 15)
    assert (route.retry, route.max_attempts, route.backoff.first, route.backoff.max) == (True, 25, 1, 3600)
    assert (route.abort_on, route.bury) == ([410, 413, 422], True)
    assert route.finished == route.expired == "delete"


def test_a_flag_beats_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("REDIS_URL", "cache")
    assert load().redis.reveal("") != "cache"
    assert load('redis = { env = "REDIS_URL" }').redis.reveal("") == "cache"
    assert load('redis = "file"').redis.reveal("") == "file"
    monkeypatch.setenv("BRIDGE_REDIS_URL", "environment")
    assert load(redis=None).redis.reveal("") == "environment"
    assert load(redis="flag").redis.reveal("") == "flag"


def test_the_file_is_named_by_flag_then_environment_then_default(load, monkeypatch, tmp_path):
    for name in ("flag", "environment"):
        (tmp_path / name).write_text(f'namespace = "{name}"')
    assert load('namespace = "default"').namespace == "default"
    monkeypatch.setenv("BRIDGE_CONFIG", "environment")
    assert load().namespace == "environment"
    assert load(file=Path("flag")).namespace == "flag"
    with pytest.raises(ConfigError, match="cannot read absent"):
        load(file=Path("absent"))


def test_grpc_is_turned_off_by_key_or_flag(load):
    assert load("grpc = false").grpc is None
    assert load("", grpc="false").grpc is None
    assert str(load("grpc = false", grpc="[::1]:7").grpc) == "[::1]:7"


def test_a_byte_order_mark_and_crlf_change_nothing(load):
    text = f'namespace = "app:jobs"\n\n{ROUTE}queues = [\n  "b",\n]\n'
    config = load("\ufeff" + text.replace("\n", "\r\n"))

    assert (config.namespace, config.routes["a"].queues) == ("app:jobs", ["b"])


def test_paths_start_from_the_file_s_folder_and_secret_files_are_trimmed(load, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "url").write_bytes(b"\xef\xbb\xbfredis://inside\r\n\r\n")
    (tmp_path / "etc" / "my.toml").write_text('redis = { file = "url" }')

    assert load(file=Path("etc/my.toml")).redis.reveal("") == "redis://inside"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("anonymus = true", "anonymus: unknown key; did you mean `anonymous`?"),
        ("HTTP = 1", "HTTP: unknown key; did you mean `http`?"),
        ("[route.a]", "route: unknown key; did you mean `routes`?"),
        ('"" = 1', '"": unknown key; valid names are redis, '),
        (ROUTE + "concurency = 2", "routes.a.concurency: unknown key; did you mean `concurrency`?"),
        (ROUTE + "backoff = { frist = 1 }", "routes.a.backoff.frist: unknown key; did you mean `first`?"),
        (ROUTE + "anonymous = true", "routes.a.anonymous: unknown key; it belongs above the file's first"),
        ('[classes."A::B"]\nshema = "x"', 'classes."A::B".shema: unknown key; did you mean `schema`?'),
        ("[routes.a]", "routes.a: needs the key `target`"),
        ('[tokens.a]\ntoken = "x"\nqueues = ["*"]', "tokens.a: needs the key `classes`"),
        ('[[routes]]\ntarget = "x"', "routes: must be a table"),
        ('anonymous = "yes"', "anonymous: expected `bool`, got `str`"),
        (ROUTE + "concurrency = 0", "routes.a.concurrency: expected `int` >= 1"),
        (ROUTE + "abort_on = [410, 200]", "routes.a.abort_on[1]: expected `int` >= 300"),
        (ROUTE + 'queues = "a"', "routes.a.queues: expected `array`, got `str`"),
        (ROUTE + "queues = []", "routes.a.queues: expected `array` of length >= 1"),
        (ROUTE + 'queues = ["a*"]', "routes.a.queues: 'a*' is not a valid name"),
        (ROUTE + 'timeout = "5 minutes"', "routes.a.timeout: must be a number of seconds or a string"),
        (ROUTE + "lease = 0", "routes.a.lease: must be above zero"),
        (ROUTE + "rate = 100", 'routes.a.rate: must be a rate above zero, such as "100/s"'),
        (ROUTE + 'expired = "burry"', "routes.a.expired: not a valid choice; did you mean `bury`?"),
        (ROUTE + 'finished = "done"', 'To name a queue, write { queue = "name" }'),
        (ROUTE + "secret = []", "routes.a.secret: the list is empty"),
        (ROUTE + 'tls = { ca = "x" }', "routes.a.tls: the target does not use TLS"),
        (ROUTE + 'headers = { Webhook-Id = "x" }', "routes.a.headers: `Webhook-Id` is reserved"),
        (ROUTE + 'headers = { "a b" = "x" }', "routes.a.headers: 'a b' is not a valid header name"),
        (ROUTE + ROUTE.replace(".a", ".b") + 'queues = ["a"]', "routes.b.queues: `a` is already taken by"),
        (
            'failure_backend = "multiqueue"',
            "failure_backend: not a valid choice; did you mean `multi_queue`?",
        ),
        ('delayed = "resque_scheduler"', "delayed: not a valid choice; did you mean `resque-scheduler`?"),
        ("http = 8080", 'http: must be a host and a port, such as "127.0.0.1:8080"'),
        ('namespace = "resque:"', "namespace: must be a name with no spaces and no final colon"),
        ('redis_tls = { cert = "x" }', "redis_tls: `cert` and `key` go together"),
        ('[classes."::Mail"]', "classes: write '::Mail' without the leading `::`"),
        ('[classes."Mail, Sms"]', "classes: 'Mail, Sms' is not a valid name or glob"),
        ("\nhttp = ", "bridge.toml is not valid TOML: Invalid value (at "),
        ("anonymous = true".encode("utf-16"), "bridge.toml is not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_key(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    "target", ["h:80", "ftp://h", "http://", "http://h:0", "http://a..b", "grpc://h", "grpc://:pw@h:1"]
)
def test_a_bad_target_is_refused_with_the_valid_forms(load, target):
    with pytest.raises(ConfigError, match=r"routes\.a\.target: must be http://"):
        load(f'routes.a.target = "{target}"')


def routes(**options):
    return "".join(f"{ROUTE.replace('.a', '.' + name)}{line}\n" for name, line in options.items())


@pytest.mark.parametrize(
    "text",
    [
        routes(a='finished.queue = "a"'),
        routes(a='queues = ["x", "y"]\nexpired.queue = "y"'),
        routes(a='finished.queue = "b"', b='expired.queue = "c"', c='finished.queue = "a"'),
        routes(a='finished.queue = "b"', b='finished.queue = "c"', c='finished.queue = "b"'),
    ],
)
def test_a_queue_that_leads_back_to_its_route_is_refused(load, text):
    with pytest.raises(ConfigError, match=r"routes\.\w\.(finished|expired): queue `\w` leads back"):
        load(text)


def test_two_paths_to_one_queue_are_no_cycle(load):
    text = routes(a='finished.queue = "b"\nexpired.queue = "c"', b='finished.queue = "c"', c="")

    assert list(load(text).routes) == ["a", "b", "c"]


def test_a_class_s_name_beats_a_glob_and_an_earlier_glob_a_later_one(load):
    config = load('[classes."*Job"]\n[classes."Mail*"]\n[classes.MailJob]')
    found = map(config.class_pattern, ("MailJob", "MailerJob", "Mailer", "Other"))

    assert list(found) == ["MailJob", "*Job", "Mail*", None]


def keys_of(kind):
    match kind:
        case inspect.StructType():
            return {key for field in kind.fields for key in (field.name, *keys_of(field.type))}
        case inspect.DictType():
            return keys_of(kind.value_type)
        case inspect.UnionType():
            return set().union(*map(keys_of, kind.types))
    return set()


def test_the_manual_has_every_key():
    assert keys_of(inspect.type_info(Config)) - set(re.findall(r"[`.\[](\w+)(?=[`.])", MANUAL)) == set()


def test_the_manual_s_examples_load(load):
    examples = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)

    assert len([load(example) for example in examples]) > 1
