"""How long the command line takes."""

import json
import time

from bench.submitting import JOB
from tests.harness.service import COMMAND


def cases(rig):
    """For each name, a function that returns seconds."""

    def timed(*arguments):
        def run():
            rig.redis.client.flushall()
            rig.write_config()
            return rig.command(*arguments)

        return run

    def with_service(*arguments):
        def run():
            with rig.bridge(routes={"mail": {"target": rig.webhook}}):
                return rig.command(*arguments)

        return run

    def until_listening(start):
        def run():
            began = time.perf_counter()
            with start():
                return time.perf_counter() - began

        return run

    def file_of(lines):
        def run():
            (rig.folder / "jobs.jsonl").write_text((json.dumps(JOB) + "\n") * lines)
            seconds = timed("enqueue", "--file", "jobs.jsonl")()
            assert rig.redis.client.llen(f"resque:queue:{JOB['queue']}") == lines
            return seconds

        return run

    ports = ["--http", f"127.0.0.1:{rig.http_port}", "--grpc", f"127.0.0.1:{rig.grpc_port}"]
    return {
        "`serve`, until it listens": until_listening(rig.bridge),
        "`dev`, until it listens": until_listening(
            lambda: rig.service([*COMMAND, "dev", *ports], rig.grpc_port)
        ),
        "`check`": timed("check"),
        "`secret`": timed("secret"),
        "`enqueue`, one job": timed("enqueue", "mail", "Mail"),
        "`enqueue --file`, 100,000 lines": file_of(100_000),
        "`enqueue --file`, a million lines": file_of(1_000_000),
        "`status`": with_service("status"),
        "`failed list`": with_service("failed", "list"),
        "`pause`": with_service("pause", "mail"),
        "`resume`": with_service("resume", "mail"),
        "`retry-now`": with_service("retry-now", "mail"),
        "`release`": with_service("release", "gone"),
        "`failed retry`": with_service("failed", "retry", "--all"),
        "`failed delete`": with_service("failed", "delete", "--all"),
    }
