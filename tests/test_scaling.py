import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.admin.scrape import Scrape
from tests.harness.waiting import holds_for, until

# Three does not divide it, so equal shares alone would overshoot.
CONCURRENCY = 7
JOBS = 600


def test_two_gateways_and_three_workers_share_the_load_and_keep_concurrency(serve, redis, webhook):
    config = {"routes": {"hook": {"target": webhook.url, "concurrency": CONCURRENCY}}, "grpc": False}
    gateways = [serve("gateway", **config) for _ in range(2)]
    workers = [serve("worker", **config) for _ in range(3)]
    until(lambda: Scrape(gateways[0])("route_processes") == 3)
    in_hand, peaks, gate = set(), [], threading.Event()

    def work(delivery):
        in_hand.add(delivery.id)
        peaks.append(len(in_hand))
        gate.wait(60)
        time.sleep(0.005)
        in_hand.remove(delivery.id)
        return 200

    def submit(gateway, numbers):
        jobs = ({"queue": "hook", "class": "A", "idempotency_key": f"job-{n}"} for n in numbers)
        return [gateway.http.post("/v1/jobs", json=job).json()["id"] for job in jobs]

    webhook.answer = work
    # Both get every job, from opposite ends: each must go in once.
    with ThreadPoolExecutor() as pool:
        forwards, backwards = pool.map(submit, gateways, (range(JOBS), reversed(range(JOBS))))
    webhook.wait_for(CONCURRENCY)
    holds_for(lambda: len(webhook.deliveries) == CONCURRENCY, 0.3)
    gate.set()
    until(lambda: redis.client.get("resque:stat:processed") == b"%d" % JOBS, 60)

    assert forwards == backwards[::-1]
    assert sorted(delivery.id for delivery in webhook.deliveries) == sorted(forwards)
    assert max(peaks) == CONCURRENCY
    accepted = [Scrape(gateway)("jobs_accepted_total") for gateway in gateways]
    assert (sum(accepted), all(accepted)) == (JOBS, True)

    def shares():
        return [Scrape(worker)("outcomes_total", outcome="succeeded") for worker in workers]

    until(lambda: sum(shares()) == JOBS)
    assert min(shares()) >= JOBS / 20
