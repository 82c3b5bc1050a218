#!/usr/bin/env python3
"""Checks that throughput stays flat as clients are added, and plots throughput and latency against offered load."""

import argparse
import itertools
import statistics
from pathlib import Path

import plot
from broker import Report, Target, judge, note, parser_with_split, run_trials, serving

FLOOR = 0.9
PIPELINES = [1, 2, 4, 8, 16, 32, 64]
PUBLISHERS = [16, 32, 64, 128, 256, 512, 1000]
IN_FLIGHT_EACH = 1000
OFFERED = [10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000, 5_000_000]
OFFERED += [10_000_000, 20_000_000, 50_000_000, 100_000_000]


def sweep(options: argparse.Namespace, clients: str, counts: list[int], flags: str) -> None:
    """Each round runs every count once, so that a slow spell of the machine falls on all of them alike."""
    rates: dict[int, list[int]] = {count: [] for count in counts}
    with serving(options.binary, split=options.split) as broker:
        for _ in range(options.runs):
            for count, found in rates.items():
                load = flags.format(count=count, each=IN_FLIGHT_EACH, all=IN_FLIGHT_EACH * count)
                report = broker.perf(f"{load} --size {options.size} --duration {options.duration}")
                found.append(report["received_per_second"])
    best = 0.0
    for count, found in rates.items():
        rate = statistics.median(found)
        best = max(best, rate)
        judge(rate >= FLOOR * best, f"{count:5,} {clients}: {rate:12,.0f}/s, {rate / best:4.0%} of the best so far")


def offer(options: argparse.Namespace, name: str, target: Target) -> dict[int, Report]:
    flags = f"--size {options.size} --publishers 4 --duration {options.duration}"
    target.perf(f"{flags} --rate {OFFERED[0]}")  # Warms it up.
    reports = {}
    for rate in OFFERED:
        report = reports[rate] = target.perf(f"{flags} --rate {rate}")
        received, p99 = report["received_per_second"], report["latency_us"]["p99"] / 1e3
        note(f"{name}, offered {rate:10,}/s: delivered {received:10,}/s, p99 {p99:8.2f} ms")
    return reports


def offered_load(options: argparse.Namespace) -> None:
    with serving(options.binary, split=options.split) as broker:
        curves = {"Warren": offer(options, "Warren", broker)}
    for name, url in (peer.split("=", 1) for peer in options.beside):
        curves[name] = offer(options, name, Target(options.binary, url))
    delivered = [report["received_per_second"] for report in curves["Warren"].values()]
    kept = min(rate / best for rate, best in zip(delivered, itertools.accumulate(delivered, max), strict=True))
    judge(kept >= FLOOR, f"as more is offered, Warren delivers at least {kept:.0%} of its best so far")
    if options.plots:
        rates = {name: [(x, it["received_per_second"]) for x, it in curve.items()] for name, curve in curves.items()}
        waits = {name: [(x, it["latency_us"]["p99"]) for x, it in curve.items()] for name, curve in curves.items()}
        across = "Messages offered each second"
        options.plots.mkdir(parents=True, exist_ok=True)
        (options.plots / "throughput.svg").write_text(plot.chart("Delivered each second", across, rates, plot.count))
        (options.plots / "latency.svg").write_text(plot.chart("Latency, 99th percentile", across, waits, plot.micros))


def main() -> None:
    parser = parser_with_split(__doc__)
    parser.add_argument("--runs", type=int, default=15, help="of each count of clients; default: %(default)s")
    parser.add_argument("--duration", default="2s", help="of each run; default: %(default)s")
    parser.add_argument("--size", default="16", help="of each body; default: %(default)s")
    parser.add_argument("--beside", action="append", default=[], metavar="NAME=URL", help="a broker to compare with")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="where to write throughput.svg and latency.svg")
    shared, own = "--publishers {count} --in-flight {all}", "--publishers {count} --in-flight-each {each}"
    pipeline = shared + " --queues {count} --consumers {count}"
    run_trials(
        parser,
        {
            "pipelines": lambda options: sweep(options, "pipelines", PIPELINES, pipeline),
            "publishers": lambda options: sweep(options, "publishers", PUBLISHERS, shared),
            "windows": lambda options: sweep(options, "publishers", PUBLISHERS, own),
            "offered": offered_load,
        },
    )


if __name__ == "__main__":
    main()
