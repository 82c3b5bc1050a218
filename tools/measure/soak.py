#!/usr/bin/env python3
"""Runs mixed traffic and churn at a steady rate, and checks that memory, descriptors and disk stay flat.

The first quarter of the run is left for warming up. The median of the last quarter may be at most a tenth above that
of the second, plus an allowance for things that come in lumps.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from broker import MB, SAFE, Broker, judge, note, parser_with_split, require, run_trials, serving

GROWTH = 1.1
LOADS = [
    "churn --rate 150",
    f"--rate 1000 --size 1KiB {SAFE} --acks --queues 8 --keys 64 --exchange-type topic",
    f"--rate 100 --size 256 {SAFE} --acks --retry 1s",
    f"--rate 100 --size 256 {SAFE} --acks --queue-type quorum",
    "--rate 100 --size 64 --mode reply --in-flight 100",
]


class Gauge(NamedTuple):
    name: str
    read: Callable[[Broker], float]
    allowance: float


GAUGES = [
    Gauge("memory, MB", lambda broker: broker.memory("RssAnon") / MB, 1),
    Gauge("descriptors", Broker.descriptors, 2),
    Gauge("disk, MB", lambda broker: broker.disk() / MB, 17),  # One segment of the log.
]


def soak(options: argparse.Namespace) -> None:
    seconds = 60 * options.minutes
    samples: list[list[float]] = []
    with serving(options.binary, split=options.split) as broker, contextlib.ExitStack() as stack:
        deadline = time.monotonic() + seconds
        loads = [stack.enter_context(broker.start_perf(f"{load} --duration {seconds} --timeout 1m")) for load in LOADS]
        while time.monotonic() < deadline:
            require(all(load.is_running() for load in loads), "a load has ended early")
            samples.append([gauge.read(broker) for gauge in GAUGES])
            time.sleep(seconds / 600)
        churn, *streams = (load.result() for load in loads)
    note(f"{churn['count']:,} short-lived clients, and {sum(it['received'] for it in streams):,} messages checked")
    for gauge, values in zip(GAUGES, zip(*samples, strict=True), strict=True):
        size = len(values) // 4
        quarters = [statistics.median(values[number * size :][:size]) for number in range(4)]
        figures = ", ".join(f"{median:.1f}" for median in quarters)
        is_flat = quarters[3] <= GROWTH * quarters[1] + gauge.allowance
        judge(is_flat, f"{gauge.name}, median of each quarter: {figures}; at most {max(values):.1f}")


if __name__ == "__main__":
    parser = parser_with_split(__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    run_trials(parser, {"soak": soak})
