"""`check`: what is wrong now, and what may bite later."""

import asyncio
import logging
import shlex
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from bridge.config.model import Config, Route
from bridge.errors import RedisUnavailableError
from bridge.logs import escape_controls
from bridge.service import Role, Service
from bridge.store.resque import worker_queues
from bridge.store.store import Store
from bridge.store.survey import Survey, survey

type Finding = tuple[str, str]

OK, WARNING, ERROR = "ok", "warning", "error"
_CONNECT_TIMEOUT = 5.0


async def run_check(config: Config, role: Role) -> int:
    """Returns 1 if something is wrong now. Warnings alone give 0."""
    logging.getLogger("bridge").setLevel(logging.CRITICAL)
    service = Service(config, role)
    if service.routes:
        await service.routes.close()
    findings = [
        (OK, f"the configuration is valid (routes: {len(config.routes)}, tokens: {len(config.tokens)})")
    ]
    async with service.store as store:
        findings += await _check_redis(store)
    if role != "gateway":
        findings += await asyncio.gather(
            *(_check_target(name, route) for name, route in config.routes.items())
        )
    for level, text in findings:
        print(f"{level:<8} {escape_controls(text)}")
    return int(any(level == ERROR for level, _ in findings))


async def _check_redis(store: Store) -> list[Finding]:
    try:
        found = await survey(store)
    except RedisUnavailableError as error:
        return [(ERROR, f"Redis at {store.server.url}: {error}")]
    findings = [(OK, f"Redis answers at {store.server.url}"), *_durability(found.info, store.server.replicas)]
    if not found.has_resque_keys:
        text = f"the namespace `{store.config.namespace}` has no Resque keys; if Resque runs already, "
        findings.append((WARNING, text + "compare the URL's database and `namespace` with Resque's"))
    if found.has_failed_queues and store.config.failure_backend != "multi_queue":
        text = (
            "Resque keeps a failed list for each queue, so resque-web may not show the bridge's buried jobs; "
        )
        findings.append((WARNING, text + 'set `failure_backend = "multi_queue"`'))
    return findings + list(_rival_workers(found, store.config))


def _durability(info: dict[str, str], needed: int) -> Iterator[Finding]:
    if not info:
        yield (
            WARNING,
            "this Redis user may not run INFO, so eviction, persistence and replicas were not checked",
        )
        return
    replicas = int(info.get("connected_slaves", 0))
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield WARNING, f"eviction: maxmemory-policy is {policy}, so Redis may drop jobs; set it to noeviction"
    if info.get("aof_enabled") == "0":
        yield WARNING, "no persistence by append-only file: a restart loses recent jobs; set `appendonly yes`"
    if replicas < needed:
        yield ERROR, f"`replicas` is {needed}, but Redis has {replicas}, so every job would get 503"
    elif needed and replicas == needed:
        which = "a single replica" if replicas == 1 else f"only {replicas} replicas"
        yield WARNING, f"Redis has {which}: after a failover or a replica's loss, jobs get 503; add another"
    elif replicas and not needed:
        which = "a single replica" if replicas == 1 else "replicas"
        yield WARNING, f"Redis has {which} and `replicas` is 0, so a failover may lose acknowledged jobs"


def _rival_workers(found: Survey, config: Config) -> Iterator[Finding]:
    """One finding for all the workers with the same list of queues."""
    workers_of = defaultdict[str, list[str]](list)
    for worker in found.workers:
        workers_of[worker_queues(worker)].append(worker)
    for listed, workers in workers_of.items():
        patterns = listed.split(",")
        queues = [queue for queue in config.route_of_queue if _takes(patterns, queue)]
        if not queues:
            continue
        kept = [pattern for pattern in patterns if pattern not in queues]
        skipped = [f"!{queue}" for queue in queues if _takes(kept, queue)]
        fix = f"restart with QUEUE={shlex.quote(','.join(kept + skipped))}" if kept else "stop them"
        if skipped:
            fix += " (needs Resque 3; a worker's id hides exclusions, so this may be done already)"
        text = f"Resque workers may take jobs from routed queues ({', '.join(queues)}): {' '.join(workers)}"
        yield WARNING, f"{text}; {fix}"


def _takes(patterns: list[str], queue: str) -> bool:
    excluded = any(fnmatchcase(queue, pattern[1:]) for pattern in patterns if pattern.startswith("!"))
    return not excluded and any(fnmatchcase(queue, pattern) for pattern in patterns)


async def _check_target(name: str, route: Route) -> Finding:
    address = route.target.address
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            _, writer = await asyncio.open_connection(address.host, address.port)
    except OSError as error:
        return ERROR, f"route {name}: cannot connect to {route.target}: {error.strerror or 'no answer'}"
    writer.close()
    return OK, f"route {name}: {route.target} takes connections"
