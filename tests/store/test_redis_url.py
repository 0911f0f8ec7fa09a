import pytest

from bridge.config.redis_url import Endpoint, parse_redis_url
from bridge.errors import ConfigError


@pytest.mark.parametrize(
    ("url", "server"),
    [
        ("redis://host", Endpoint("host", 6379)),
        (" REDIS://host:1/2/\r\n", Endpoint("host", 1, db=2)),
        ("rediss://me:p%2Fw@d#@[::1]:7", Endpoint("::1", 7, tls=True, username="me", password="p/w@d#")),
        ("redis://host?password=a+b=&db=3", Endpoint("host", 6379, password="a+b=", db=3)),
        ("redis://host/0?retry_on_timeout=true", Endpoint("host", 6379)),
        ("unix://:pw@/run/redis.sock?db=1", Endpoint(path="/run/redis.sock", password="pw", db=1)),
    ],
)
def test_a_url_names_the_server(url, server):
    assert parse_redis_url(url).server == server


def test_sentinels_have_their_own_login_and_tls():
    url = parse_redis_url("rediss+sentinel://:a@one,[::1]:5/main/2?sentinel_password=b&sentinel_tls=False")
    assert (url.master_name, url.server) == ("main", Endpoint(tls=True, password="a", db=2))
    assert url.sentinels == (Endpoint("one", 26379, password="b"), Endpoint("::1", 5, password="b"))


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "http://:hunter2@host",
        "redis://:hunter2@",
        "redis://:hunter2@host:port",
        "redis://:hunter2@host/one",
        "redis://me:12/hunter2@host",
        "redis://me:12?hunter2@host",
        "redis://me:12?hunter2=@host",
        "redis://host?hunter2=1",
        "redis+sentinel://:hunter2@host",
        "unix://hunter2",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(ConfigError, match=r"^redis: ") as caught:
        parse_redis_url(url)
    assert "hunter2" not in str(caught.value)


def test_tls_settings_are_never_silently_unused():
    with pytest.raises(ConfigError, match="write rediss://"):
        parse_redis_url("redis://host", has_tls_settings=True)
