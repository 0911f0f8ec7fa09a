"""What `check` asks of Redis."""

from dataclasses import dataclass

from bridge.store.link import RefusedError
from bridge.store.store import Store


@dataclass(frozen=True)
class Survey:
    #: INFO's fields; empty if this user may not run it.
    info: dict[str, str]
    has_resque_keys: bool
    #: Whether anyone has used the multi-queue failure backend.
    has_failed_queues: bool
    #: The ids of Resque's own workers.
    workers: list[str]


async def survey(store: Store) -> Survey:
    await store.ping()
    link = store.link()
    try:
        try:
            lines = (await link.call("INFO")).decode(errors="replace").splitlines()
        except RefusedError:
            lines = []
        known = await link.call("EXISTS", *map(store.key, ("queues", "workers", "failed", "stat:processed")))
        failed_queues = await link.call("EXISTS", store.key("failed_queues"))
        ours = await link.call("ZRANGE", store.key("bridge:v1:workers"), 0, -1)
        workers = set(await link.call("SMEMBERS", store.key("workers"))) - set(ours)
    finally:
        store.put_back(link)
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    return Survey(
        info, known > 0, failed_queues > 0, sorted(worker.decode(errors="replace") for worker in workers)
    )
