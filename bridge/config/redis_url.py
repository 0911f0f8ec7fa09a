"""Where Redis is. Errors never repeat the URL, which may hold a password."""

from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from bridge.errors import ConfigError, suggest

_FORMS = (
    "redis://[user:password@]host:6379/0, rediss://…, unix:///path or "
    "redis+sentinel://[user:password@]host1:26379,host2:26379/mymaster/0 (percent-encode the password)"
)
_OPTIONS = ("db", "username", "password", "sentinel_username", "sentinel_password", "sentinel_tls")
# redis-py's tuning. The bridge owns its retries and timeouts: a silent retry could double a job.
_IGNORED = ("retry_on_", "socket_", "health_check_interval", "max_connections", "timeout", "protocol")


@dataclass(frozen=True)
class Endpoint:
    host: str = ""
    port: int = 0
    #: A Unix socket, in place of the two above.
    path: str = ""
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    db: int = 0

    def __str__(self) -> str:
        return self.path or f"{self.host}:{self.port}"


@dataclass(frozen=True)
class RedisURL:
    #: Under Sentinel it has no address; the sentinels give that.
    server: Endpoint
    sentinels: tuple[Endpoint, ...] = ()
    master_name: str = ""

    def __str__(self) -> str:
        if self.sentinels:
            return f"{self.master_name} (Sentinel at {', '.join(map(str, self.sentinels))})"
        return str(self.server)


def parse_redis_url(url: str, has_tls_settings: bool = False) -> RedisURL:
    try:
        return _parse(url.strip(), has_tls_settings)
    except ConfigError:
        raise
    except ValueError:
        raise ConfigError(f"redis: must be {_FORMS}") from None


def _parse(url: str, has_tls_settings: bool) -> RedisURL:
    # urlsplit refuses a list of hosts that has an IPv6 address in it, so the hosts are split off first.
    scheme, rest = url.split("://", 1)
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    username, _, password = login.partition(":")
    # A "+" is far more often part of a password than a space.
    pairs = parse_qsl(query.replace("+", "%2B"), strict_parsing=True)
    options = {name: value for name, value in pairs if not name.startswith(_IGNORED)}
    # A password with a bare "/" or "?" would pass for the host, which goes into the log.
    if "@" in path and scheme.lower() != "unix":
        raise ValueError
    if unknown := next((name for name in options if name not in _OPTIONS), None):
        hint = "TLS settings go in `redis_tls`" if unknown.startswith("ssl") else suggest(unknown, _OPTIONS)
        raise ConfigError(f"redis: the URL has an unknown option; {hint}")
    server = Endpoint(
        username=unquote(username) or options.get("username"),
        password=unquote(password) or options.get("password"),
        db=int(options.get("db", 0)),
    )
    match scheme.lower(), path.rstrip("/").split("/"):
        case "redis" | "unix", _ if has_tls_settings:
            raise ConfigError("redis_tls: the Redis URL does not use TLS; write rediss://")
        case "unix", _ if path and not hosts:
            return RedisURL(replace(server, path=unquote(slash + path)))
        case "redis" | "rediss" as kind, [db]:
            server = replace(server, tls=kind == "rediss", db=int(db or server.db))
            return RedisURL(_at(server, hosts, 6379))
        case "redis+sentinel" | "rediss+sentinel" as kind, [name, *more] if name and len(more) < 2:
            tls = has_tls_settings or kind == "rediss+sentinel"
            sentinel = Endpoint(
                tls=["false", "true"].index(options.get("sentinel_tls", str(tls)).lower()) == 1,
                username=options.get("sentinel_username"),
                password=options.get("sentinel_password"),
            )
            sentinels = tuple(_at(sentinel, host, 26379) for host in hosts.split(","))
            return RedisURL(replace(server, tls=tls, db=int(more[0] if more else server.db)), sentinels, name)
    raise ValueError


def _at(endpoint: Endpoint, address: str, default_port: int) -> Endpoint:
    parts = urlsplit(f"//{address}")
    if not parts.hostname:
        raise ValueError
    return replace(endpoint, host=parts.hostname, port=parts.port or default_port)
