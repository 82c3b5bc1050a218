#!/usr/bin/env python3
"""Checks that workers keep moving while a flood holds the broker at its memory limit, or at its disk limit.

The `disk` trials mount a tmpfs, so they need root.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator

from broker import SAFE, Broker, Trial, judge, require, run_trials, serving, wait_until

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


def at_memory_limit(worker: Worker, queue: str) -> Trial:
    """The backlog is transient, and a hundred times the budget."""

    def run(options: argparse.Namespace) -> None:
        with serving(options.binary, "--memory-budget 4MiB") as broker, flood(broker, f"{queue} --confirms"):
            wait_until(lambda: any(broker.data.glob("partitions/*/*.spill")), "the backlog spills")
            worker(broker, "")

    return run


def at_disk_limit(worker: Worker, queue: str) -> Trial:
    def is_full(broker: Broker) -> bool:
        before = broker.disk()
        time.sleep(0.5)
        return broker.disk() == before > DISK_MIB << 19

    def run(options: argparse.Namespace) -> None:
        with serving(options.binary, disk_mib=DISK_MIB) as broker, flood(broker, f"{queue} {SAFE}") as is_running:
            wait_until(lambda: is_full(broker), "the disk is at its limit")
            require(is_running(), "the publishers were not held back")
            worker(broker, "--persistent")

    return run


if __name__ == "__main__":
    trials = {
        "memory-forward": at_memory_limit(forward, ""),
        "memory-retry": at_memory_limit(retry, "--retry 10ms"),
        "disk-forward": at_disk_limit(forward, ""),
        "disk-retry": at_disk_limit(retry, "--retry 10ms"),
    }
    run_trials(argparse.ArgumentParser(description=__doc__), trials)
