#!/usr/bin/env python3
"""Checks that workers keep moving while a flood holds the broker at its memory limit, or at its disk limit.

It mounts a tmpfs, so it needs root.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator

from broker import Broker, Trial, judge, parser_with_split, require, run_trials, serving, wait_until

DISK_MIB = 256
# Twice what fits on that disk, so the work can finish only if it frees space as it goes.
COUNT = 400_000
WORK = "--queue work --size 1KiB"

Worker = Callable[[Broker, str], None]


def forward(broker: Broker, delivery: str) -> None:
    """Each message is published to a second queue, and then acknowledged, on one connection."""
    with broker.start_perf(f"--queue done --size 1KiB --publishers 0 --acks --count {COUNT} --duration 10m") as sink:
        report = broker.perf(f"{WORK} {delivery} --publishers 0 --count {COUNT} --acks --prefetch 0 --forward done")
        arrived = sink.result()["received"]
    rate = report["received_per_second"]
    judge(arrived == COUNT, f"one connection published and acked {arrived:,} of {COUNT:,} messages, at {rate:,}/s")


def retry(broker: Broker, _: str) -> None:
    """Each message is rejected, waits in a retry queue, comes back, and is acknowledged."""
    report = broker.perf(f"{WORK} --publishers 0 --count {COUNT} --acks --retry 10ms")
    done, retried, rate = report["received"], report["retried"], report["received_per_second"]
    judge(done == retried == COUNT, f"{retried:,} of {COUNT:,} messages were retried and {done:,} acked, at {rate:,}/s")


@contextlib.contextmanager
def flood(broker: Broker, flags: str) -> Iterator[Callable[[], bool]]:
    """Gives a way to ask whether it is still going on. In the end, all of it must have been confirmed."""
    with broker.start_perf(f"{WORK} {flags} --consumers 0 --count {COUNT} --publishers 4 --timeout 1m") as publishers:
        yield publishers.is_running
        require(publishers.result()["confirmed"] == COUNT, "the flood was not all confirmed")


def at_limit(worker: Worker, queue: str, settings: str, delivery: str) -> Trial:
    def is_full(broker: Broker) -> bool:
        before = broker.disk()
        time.sleep(0.5)
        return broker.disk() == before > DISK_MIB << 19

    def run(options: argparse.Namespace) -> None:
        serve = serving(options.binary, settings, DISK_MIB, options.split)
        with serve as broker, flood(broker, f"{queue} {delivery} --confirms") as is_running:
            wait_until(lambda: is_full(broker), "the disk is at its limit")
            require(is_running(), "the publishers were not held back")
            worker(broker, delivery)

    return run


def at_memory_limit(worker: Worker, queue: str) -> Trial:
    """The backlog is transient and a hundred times the budget, and the disk has room to spill only half of it."""
    return at_limit(worker, queue, "--memory-budget 4MiB", "")


def at_disk_limit(worker: Worker, queue: str) -> Trial:
    return at_limit(worker, queue, "", "--persistent")


if __name__ == "__main__":
    trials = {
        "memory-forward": at_memory_limit(forward, ""),
        "memory-retry": at_memory_limit(retry, "--retry 10ms"),
        "disk-forward": at_disk_limit(forward, ""),
        "disk-retry": at_disk_limit(retry, "--retry 10ms"),
    }
    run_trials(parser_with_split(__doc__), trials)
