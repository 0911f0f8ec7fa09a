"""Short ways to send a job and to see what became of it."""

import json

from bridge.store.writer import Run
from tests.harness.waiting import until


def entry(number):
    return b'{"class":"A","args":[%d]}' % number


def write(writer, number, queue="q"):
    return writer.write([Run(queue)], [entry(number)], atomic=False)


def post(bridge, number, queue="q", **options):
    return bridge.http.post("/v1/jobs", json={"queue": queue, "class": "A", "args": [number], **options})


def post_until_accepted(bridge, number, queue="q"):
    until(lambda: post(bridge, number, queue, idempotency_key=str(number)).status_code == 202, 60)


def delivered(webhook):
    return [json.loads(delivery.body)["args"][0] for delivery in webhook.deliveries]


def processed(redis):
    return int(redis.client.get("resque:stat:processed") or 0)


def carries_a_job(bridge, webhook, number):
    post_until_accepted(bridge, number)
    return until(lambda: number in delivered(webhook), 60)
