"""What a configuration must satisfy beyond its types."""

import re

from bridge import names
from bridge.config.model import Config, Destination, Route
from bridge.errors import ConfigError

_OWN_HEADERS = re.compile(
    r"(webhook|bridge|grpc)-.*|content-(type|length)|transfer-encoding|connection|te|traceparent|.*-bin"
)


def check_rules(config: Config) -> None:
    if not re.fullmatch(r"[^\s\x00-\x1f]*[^\s\x00-\x1f:]", config.namespace):
        raise ConfigError('namespace: must be a name with no spaces and no final colon, such as "resque"')
    if not config.idempotency_window:
        raise ConfigError("idempotency_window: must be above zero")
    for queue in config.raw_queues:
        _check_queue("raw_queues", queue)
    for pattern, job_class in config.classes.items():
        _check_class_pattern(pattern)
        if job_class.queue is not None:
            _check_queue(f'classes."{pattern}".queue', job_class.queue)
    owners: dict[str, str] = {}
    for name, route in config.routes.items():
        _check_route(name, route)
        for queue in route.queues:
            if queue in owners:
                raise ConfigError(
                    f"routes.{name}.queues: `{queue}` is already taken by routes.{owners[queue]}"
                )
            owners[queue] = name
    for name in config.routes:
        _check_no_cycle(name, config.routes, owners)


def _check_queue(key: str, queue: str) -> None:
    if not names.QUEUE.fullmatch(queue):
        raise ConfigError(f"{key}: {queue!r} is not a valid name; use {names.QUEUE_RULE}")


def _check_class_pattern(pattern: str) -> None:
    """One that can match nothing would leave its class unchecked without a word."""
    if pattern.startswith("::"):
        raise ConfigError(f"classes: write {pattern!r} without the leading `::`")
    if not names.CLASS.fullmatch(re.sub(r"[*?\[\]!]", "_", pattern)):
        raise ConfigError(f"classes: {pattern!r} is not a valid name or glob; use {names.CLASS_RULE}")


def _check_route(name: str, route: Route) -> None:
    key = f"routes.{name}"
    _check_queue("routes", name)
    for queue in route.queues:
        _check_queue(f"{key}.queues", queue)
    for option, queue in _exits(route):
        _check_queue(f"{key}.{option}", queue)
    for option in ("timeout", "lease", "pending_timeout"):
        if getattr(route, option) == 0:
            raise ConfigError(f"{key}.{option}: must be above zero")
    if route.tls and not route.target.is_tls:
        raise ConfigError(f"{key}.tls: the target does not use TLS; write https:// or grpcs://")
    for header in route.headers:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", header):
            raise ConfigError(f"{key}.headers: {header!r} is not a valid header name")
        if _OWN_HEADERS.fullmatch(header.lower()):
            raise ConfigError(f"{key}.headers: `{header}` is reserved for the bridge or the protocol")


def _exits(route: Route) -> list[tuple[str, str]]:
    options = {"finished": route.finished, "expired": route.expired}
    return [(option, to.queue) for option, to in options.items() if isinstance(to, Destination)]


def _check_no_cycle(start: str, routes: dict[str, Route], owners: dict[str, str]) -> None:
    for option, first in _exits(routes[start]):
        ahead, seen = [first], set[str]()
        while ahead:
            owner = owners.get(ahead.pop())
            if owner == start:
                raise ConfigError(
                    f"routes.{start}.{option}: queue `{first}` leads back to this route, so jobs would loop"
                )
            if owner and owner not in seen:
                seen.add(owner)
                ahead += [queue for _, queue in _exits(routes[owner])]
