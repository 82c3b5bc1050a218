#!/usr/bin/env python3
"""Measures storage at scale: memory under a backlog, restart time, and how disk space comes back.

Each trial starts its own `warren serve` on a free port, prints what it measured, and fails if a bound is broken.
"""

import argparse
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from broker import MB, MIB, SAFE, Broker, Trial, judge, note, require, run_trials, serving

HEAP_BOUND = 64 * MB
IDLE_DISK_BOUND = 100 * MIB
BACKLOG = "--queue backlog --size 1KiB"


@contextlib.contextmanager
def watching_heap(broker: Broker) -> Iterator[list[int]]:
    """Gives a list to which samples are added."""
    samples, ended = [broker.memory("RssAnon")], threading.Event()

    def watch() -> None:
        while not ended.wait(0.02):
            samples.append(broker.memory("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        ended.set()


def drop_cache(folder: Path) -> None:
    for path in folder.glob("**/*.*"):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def backlog(broker: Broker, count: int, shape: str, publishing: str) -> None:
    with watching_heap(broker) as heap:
        filled = broker.perf(f"--queue backlog {shape} {publishing} --consumers 0 --count {count}")
        fill_heap, disk = max(heap), broker.disk("partitions")
        drained = broker.perf(f"--queue backlog {shape} --acks 100 --publishers 0")
    judge(
        drained["received"] >= count and max(heap) <= HEAP_BOUND,
        f"{count:,} messages, {shape} {publishing}: heap at most {fill_heap / MB:.0f} MB filling and "
        f"{max(heap) / MB:.0f} MB overall, {disk / 1e9:.1f} GB on disk, "
        f"filled at {filled['published_per_second']:,}/s, drained at {drained['received_per_second']:,}/s",
    )


def restart(broker: Broker) -> None:
    broker.perf(f"{BACKLOG} {SAFE} --consumers 0 --count 10000000")
    broker.kill()
    disk = broker.disk("partitions")
    drop_cache(broker.data)
    started = time.monotonic()
    broker.start()
    broker.perf(f"{BACKLOG} --publishers 0 --count 1 --acks --prefetch 1")
    seconds = time.monotonic() - started
    judge(seconds <= 2, f"after kill -9 with {disk / 1e9:.1f} GB, cache cold: first message after {seconds:.2f} s")
    rate = broker.perf(f"{BACKLOG} --publishers 0 --acks 100")["received_per_second"]
    time.sleep(30)
    disk = broker.disk("partitions")
    judge(disk <= IDLE_DISK_BOUND, f"drained from a cold cache at {rate:,}/s; {disk / MIB:.0f} MiB on disk 30 s later")


def many_queues(broker: Broker) -> None:
    shape = f"{BACKLOG} --queues 1000 --exchange-type direct"
    for cache in ["warm", "cold"]:
        broker.perf(f"{shape} {SAFE} --consumers 0 --count 1000000")
        if cache == "cold":
            drop_cache(broker.data)
        before = broker.cpu_seconds()
        report = broker.perf(f"{shape} --publishers 0 --acks 100")
        rate, cost = report["received_per_second"], 1e6 * (broker.cpu_seconds() - before) / report["received"]
        note(f"1,000 interleaved queues, cache {cache}: drained at {rate:,}/s, for {cost:.1f} µs of CPU each")


def unacked(broker: Broker) -> None:
    count = 5_000_000
    with broker.start_perf(f"{BACKLOG} {SAFE} --count {count} --acks --leave-unacked 1 --hold 10m") as perf:
        live = 1024 * perf.report()["left_unacked"]
        time.sleep(30)
        disk = broker.disk("partitions")
    figures = f"{live / MIB:.0f} MiB live, {disk / MIB:.0f} MiB on disk 30 s later"
    judge(disk <= 2 * live + IDLE_DISK_BOUND, f"1% of {count:,} unacked: {figures}")


def full_disk(broker: Broker) -> None:
    count, taken = 400_000, 0
    with broker.start_perf(f"{BACKLOG} {SAFE} --consumers 0 --count {count} --timeout 2m") as publisher:
        time.sleep(3)
        require(publisher.is_running(), "the publisher was not held back")
        with contextlib.suppress(OSError), (broker.data / "filler").open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        require(os.statvfs(broker.data).f_bavail == 0, "the disk is not full")
        while taken < count:
            taken += broker.perf(f"{BACKLOG} --publishers 0 --acks 100")["received"]
            require(publisher.process.poll() in (None, 0), "the publisher gave up")
        confirmed = publisher.result()["confirmed"]
    judge(confirmed == taken == count, f"with 0 bytes free: {confirmed:,} confirmed and {taken:,} consumed")


def trial(measure: Callable[[Broker], None], disk_mib: int | None = None) -> Trial:
    def run(options: argparse.Namespace) -> None:
        with serving(options.binary, disk_mib=disk_mib) as broker:
            measure(broker)

    return run


def backlog_trial(count: int, shape: str, publishing: str = "") -> Trial:
    return trial(lambda broker: backlog(broker, count, shape, publishing))


TRIALS = {
    "20m": backlog_trial(20_000_000, "--size 256", SAFE),
    "100m": backlog_trial(100_000_000, "--size 16", SAFE),
    "transient": backlog_trial(100_000_000, "--size 16"),
    "priorities": backlog_trial(20_000_000, "--size 16 --priorities 10", SAFE),
    "ttl": backlog_trial(20_000_000, "--size 16 --queue-arg x-message-ttl=3600000", SAFE),
    "fanout": backlog_trial(5_000_000, "--size 256 --queues 16 --exchange-type fanout"),
    "interleaved": backlog_trial(20_000_000, "--size 16 --queues 1000 --exchange-type direct", SAFE),
    "restart": trial(restart),
    "queues": trial(many_queues),
    "unacked": trial(unacked),
    "full": trial(full_disk, disk_mib=128),
}

if __name__ == "__main__":
    run_trials(argparse.ArgumentParser(description=__doc__, epilog="`full` mounts a tmpfs, so it needs root."), TRIALS)
