"""Submits jobs at a steady pace, as careful callers do."""

import contextlib
import random
import time

import httpx

_QUEUES = {"deleting": 45, "moving": 35, "grpc": 10, "plain": 10}
_PLANS = {"ok": 93, "slow": 1, "retry": 3, "bury": 3}
_PATIENCE = 120


def produce(system, ledger, serials, seconds, seed, stop):
    rng = random.Random(seed)
    began, done = time.monotonic(), 0
    with httpx.Client(timeout=8, trust_env=False) as http:
        while done < len(serials):
            if stop.wait(began + seconds * done / len(serials) - time.monotonic()):
                return
            # A key would hide a double write by the bridge itself, so some requests go without.
            keyed = rng.random() < 0.7
            jobs = [_job(serial, keyed, rng) for serial in serials[done : done + rng.choice((1, 1, 10, 50))]]
            done += len(jobs)
            ledger.submitted.update({job["args"][0]: job["queue"] for job in jobs})
            receipts = _submit(http, system, jobs, keyed)
            ledger.acknowledged.update(
                {job["args"][0]: r["id"] for job, r in zip(jobs, receipts, strict=False)}
            )


def _job(serial, keyed, rng):
    queue, plan = (rng.choices(list(odds), list(odds.values()))[0] for odds in (_QUEUES, _PLANS))
    job = {"queue": queue, "class": "Chaos", "args": [serial, plan]}
    if keyed:
        job["idempotency_key"] = str(serial)
    if rng.random() < 0.05:
        job["delay"] = rng.uniform(0.1, 2)
    return job


def _submit(http, system, jobs, keyed):
    """The receipts, or none for a request that may have been written and so cannot be sent again."""
    path, body = ("/v1/jobs", jobs[0]) if len(jobs) == 1 else ("/v1/jobs/batch", {"jobs": jobs})
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        unsent = False
        with contextlib.suppress(httpx.TransportError):
            try:
                response = http.post(random.choice(list(system.bridges.values())).url + path, json=body)
            except httpx.ConnectError:
                unsent = True
            else:
                if response.status_code == 202:
                    return response.json().get("jobs") or [response.json()]
                assert response.status_code == 503, response.text
        if not (keyed or unsent):
            return []
        time.sleep(0.1)
    raise AssertionError(f"no bridge took a request in {_PATIENCE} s")
