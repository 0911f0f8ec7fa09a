"""Prints the tables of docs/performance.md."""

import argparse
import contextlib
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench import beside_peer, commands, delivering, options, submitting
from bench.chart import chart
from bench.rig import HERE, Rig

#: Each part's seconds of warm-up. Node.js takes six or seven to reach its full speed.
PARTS = {"peer": 10.0, "rest": 2.0, "options": 1.0, "commands": 0.0}


def install():
    for need in (["wrk", "wrk"], ["h2load", "nghttp2-client", "nghttp2"], ["nginx", "nginx-light", "nginx"]):
        subprocess.run([HERE.parent / "scripts/need", *need], check=True)
    for package in (HERE / "peer", HERE.parent / "clients/typescript"):
        if not (package / "node_modules").exists():
            subprocess.run(["npm", "ci", "--silent"], cwd=package, check=True)
    subprocess.run(["npm", "run", "--silent", "prepare"], cwd=HERE.parent / "clients/typescript", check=True)


def table(title, *columns):
    print(f"\n| {' | '.join((title, *columns))} |\n|---|{'--:|' * len(columns)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


class Report:
    def __init__(self, rig, runs, only):
        self.rig = rig
        self.runs = runs
        self.only = re.compile(only, re.IGNORECASE)
        self.rates = {}
        self.rounds = []

    def chosen(self, cases):
        return {name: case for name, case in cases.items() if self.only.search(name)}

    def medians(self, *cases):
        """Runs the cases in turns, and returns each one's median run."""
        self.rounds = [[case() for case in cases] for _ in range(self.runs)]
        return [
            sorted(runs, key=lambda run: getattr(run, "rate", run))[len(runs) // 2]
            for runs in zip(*self.rounds, strict=True)
        ]

    def peer(self):
        table(
            "Jobs per second",
            "Bridge",
            "node-resque",
            "Ratio",
            "Range",
            "Bridge µs/job",
            "Redis µs/job",
            "Bridge MB",
        )
        for name, pair in self.chosen(beside_peer.cases(self.rig)).items():
            ours, theirs = self.medians(*pair)
            ratios = [a.rate / b.rate for a, b in self.rounds]
            self.rates[name] = (ours.rate, theirs.rate)
            row(
                name,
                f"{ours.rate:,.0f}",
                f"{theirs.rate:,.0f}",
                f"{ours.rate / theirs.rate:.2f}×",
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                *costs(ours),
            )

    def rest(self):
        rig = self.rig

        def empty_handler(*prefix):
            ours, empty = self.medians(
                lambda: submitting.by_grpc(rig, rig.bridge()),
                lambda: submitting.by_empty_grpc_handler(rig, *prefix),
            )
            return f"{ours.rate / empty:.0%} ({ours.rate:,.0f} of {empty:,.0f} a second)"

        def pick_up():
            middle, p99 = map(
                statistics.median,
                zip(*(delivering.pick_up_times(rig) for _ in range(self.runs)), strict=True),
            )
            return f"{middle:.2f} ms median, {p99:.2f} ms p99"

        def idle():
            return f"{self.medians(lambda: delivering.idle_percent(rig))[0]:.2f}% of a core"

        table("Case", "Result")
        cases = {
            "gRPC, one job a call, beside a grpc.aio handler that does nothing": empty_handler,
            "The same, with that handler under `SCHED_BATCH` too": lambda: empty_handler("chrt", "-b", "0"),
            "From `RPUSH` on an idle queue to the target": pick_up,
            "Idle with 50 routes": idle,
        }
        for name, case in self.chosen(cases).items():
            row(name, case())

    def options(self):
        for title, cases in {
            "HTTP, one job a request": options.submitting_cases(self.rig, None),
            "HTTP, 100 a request": options.submitting_cases(self.rig, 100),
            "Signed webhooks": options.delivering_cases(self.rig),
        }.items():
            chosen = {name: case for name, case in cases.items() if self.only.search(f"{title}: {name}")}
            if chosen:
                chosen = {"Plain": cases["Plain"]} | chosen
                table(title, "Jobs per second", "Cost", "Bridge µs/job", "Redis µs/job", "Bridge MB")
                samples = self.medians(*chosen.values())
                for name, sample in zip(chosen, samples, strict=True):
                    row(name, f"{sample.rate:,.0f}", f"{samples[0].rate / sample.rate:,.2f}×", *costs(sample))

    def commands(self):
        table("Command", "Seconds")
        for name, case in self.chosen(commands.cases(self.rig)).items():
            row(name, f"{self.medians(case)[0]:.2f}")


def costs(sample):
    return f"{sample.service_cpu:,.1f}", f"{sample.redis_cpu:,.1f}", f"{sample.peak_mb:.0f}"


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=…", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--warm-up", type=float, help="seconds before each measurement; default: by part")
    parser.add_argument("--seconds", type=float, default=3.0, help="of each measurement")
    parser.add_argument("--chart", type=Path, help="write the cases beside the peer as an SVG")
    arguments = parser.parse_args()
    install()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as exits:
        rig = Rig(Path(folder), exits, arguments.seconds)
        report = Report(rig, arguments.runs, arguments.only)
        for part in arguments.parts or PARTS:
            rig.warm_up = PARTS[part] if arguments.warm_up is None else arguments.warm_up
            getattr(report, part)()
    if arguments.chart:
        arguments.chart.write_text(chart(report.rates))


main()
