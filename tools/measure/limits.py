#!/usr/bin/env python3
"""Checks that workers keep moving while a flood holds the broker at its memory limit, or at its disk limit.

It mounts a tmpfs, so it needs root.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from broker import Broker, Trial, judge, parser_with_split, require, run_trials, serving, wait_until

DISK_MIB = 256


@dataclass(frozen=True)
class Work:
    """What a flood publishes. It is twice what fits on the disk, so it can be finished only if space is freed."""

    size: str = "1KiB"
    count: int = 400_000
    delivery: str = "--persistent"
    retry: str | None = None

    def flags(self, queue: str = "work") -> str:
        retry = f"--retry {self.retry}" if self.retry else ""
        return f"--queue {queue} --size {self.size} --count {self.count} {retry}"


def forward(broker: Broker, work: Work) -> None:
    """Each message is published to a second queue, and then acknowledged, on one connection."""
    with broker.start_perf(f"{work.flags('done')} --publishers 0 --acks --duration 10m") as sink:
        report = broker.perf(f"{work.flags()} {work.delivery} --publishers 0 --acks --prefetch 0 --forward done")
        arrived = sink.result()["received"]
    figure = f"{arrived:,} of {work.count:,} messages, at {report['received_per_second']:,}/s"
    judge(arrived == work.count, f"one connection published and acked {figure}")


def retry(broker: Broker, work: Work) -> None:
    """Each message is rejected, waits in a retry queue, comes back, and is acknowledged."""
    report = broker.perf(f"{work.flags()} --publishers 0 --acks")
    done, retried, rate = report["received"], report["retried"], report["received_per_second"]
    figure = f"{retried:,} of {work.count:,} messages were retried and {done:,} acked, at {rate:,}/s"
    judge(done == retried == work.count, figure)


@contextlib.contextmanager
def flood(broker: Broker, work: Work) -> Iterator[Callable[[], bool]]:
    """Gives a way to ask whether it is still going on. In the end, all of it must have been confirmed."""
    flags = f"{work.flags()} {work.delivery} --confirms --consumers 0 --publishers 4 --timeout 1m"
    with broker.start_perf(flags) as publishers:
        yield publishers.is_running
        require(publishers.result()["confirmed"] == work.count, "the flood was not all confirmed")


def at_limit(work: Work, settings: str = "") -> Trial:
    def is_full(broker: Broker) -> bool:
        before = broker.disk()
        time.sleep(0.5)
        return broker.disk() == before > DISK_MIB << 19

    def run(options: argparse.Namespace) -> None:
        with serving(options.binary, settings, DISK_MIB, options.split) as broker, flood(broker, work) as is_running:
            wait_until(lambda: is_full(broker), "the disk is at its limit")
            require(is_running(), "the publishers were not held back")
            (retry if work.retry else forward)(broker, work)

    return run


def at_memory_limit(work: Work) -> Trial:
    """The backlog is transient and a hundred times the budget, and the disk has room to spill only half of it."""
    return at_limit(replace(work, delivery=""), "--memory-budget 4MiB")


if __name__ == "__main__":
    # Small messages double in size when they die, and many are in the retry queue at once.
    growing = Work(size="128", count=2_000_000, retry="1s")
    trials = {
        "memory-forward": at_memory_limit(Work()),
        "memory-retry": at_memory_limit(Work(retry="10ms")),
        "memory-growth": at_memory_limit(growing),
        "disk-forward": at_limit(Work()),
        "disk-retry": at_limit(Work(retry="10ms")),
        "disk-growth": at_limit(growing),
    }
    run_trials(parser_with_split(__doc__), trials)
