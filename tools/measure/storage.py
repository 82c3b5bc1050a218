#!/usr/bin/env python3
"""Measures storage at scale: memory under a backlog, restart time, and how disk space comes back.

Each trial starts its own `warren serve` on a free port, prints what it measured, and fails if a bound is broken.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MIB = 1 << 20
HEAP_BOUND = 64_000_000
IDLE_DISK_BOUND = 100 * MIB
DURABLE = "--size 1KiB --persistent --confirms"


class Broker:
    """One process, with the most heap that it has been seen to use."""

    def __init__(self, binary: Path, data: Path) -> None:
        self.binary, self.data, self.peak_heap = binary, data, 0
        self.start()

    def start(self) -> None:
        command = [str(self.binary), "serve", "--amqp", "127.0.0.1:0", "--data", str(self.data)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.url = self.process.stdout.readline().split()[-1]
        threading.Thread(target=self.watch_heap, args=[self.process], daemon=True).start()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def watch_heap(self, process: "subprocess.Popen[str]") -> None:
        with contextlib.suppress(OSError, IndexError):
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                self.peak_heap = max(self.peak_heap, 1024 * int(status.split("RssAnon:")[1].split()[0]))
                time.sleep(0.02)

    def disk(self) -> int:
        files = (self.data / "partitions").glob("*/*")
        return sum(512 * file.stat().st_blocks for file in files)

    def start_perf(self, flags: str) -> "subprocess.Popen[str]":
        command = [str(self.binary), "perf", "--json", "--url", self.url, "--queue", "backlog", *flags.split()]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def perf(self, flags: str) -> Any:
        return result(self.start_perf(flags))


def result(perf: "subprocess.Popen[str]") -> Any:
    output = perf.communicate()[0]
    require(perf.returncode == 0, f"warren perf failed: {output}")
    return json.loads(output)


def require(holds: bool, failure: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {failure}")


def drop_cache(folder: Path) -> None:
    for path in folder.glob("**/*.*"):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def backlog(broker: Broker, count: int, shape: str, publishing: str, take: str = "--acks 100") -> None:
    filled = broker.perf(f"{shape} {publishing} --consumers 0 --count {count}")
    fill_heap, disk = broker.peak_heap, broker.disk()
    drained = broker.perf(f"{shape} {take} --publishers 0")
    print(
        f"{count:,} messages, {shape} {publishing}: heap at most {fill_heap / 1e6:.0f} MB filling and "
        f"{broker.peak_heap / 1e6:.0f} MB overall, {disk / 1e9:.1f} GB on disk, "
        f"filled at {filled['published_per_second']:,.0f}/s, drained at {drained['received_per_second']:,.0f}/s"
    )
    require(drained["received"] >= count and broker.peak_heap <= HEAP_BOUND, "the heap is over its bound")


def restart(broker: Broker) -> None:
    broker.perf(f"{DURABLE} --consumers 0 --count 10000000")
    broker.kill()
    disk = broker.disk()
    drop_cache(broker.data)
    started = time.monotonic()
    broker.start()
    broker.perf("--size 1KiB --publishers 0 --count 1 --acks --prefetch 1")
    seconds = time.monotonic() - started
    print(f"restart after kill -9 with {disk / 1e9:.1f} GB, cache cold: first message after {seconds:.2f} s")
    rate = broker.perf("--size 1KiB --publishers 0 --acks 100")["received_per_second"]
    time.sleep(30)
    print(f"drained from a cold cache at {rate:,.0f}/s; {broker.disk() / MIB:.0f} MiB on disk 30 s later")
    require(seconds <= 2 and broker.disk() <= IDLE_DISK_BOUND, "over a bound")


def many_queues(broker: Broker) -> None:
    shape = "--size 1KiB --queues 1000 --exchange-type direct"
    for cache in ["warm", "cold"]:
        broker.perf(f"{shape} --persistent --confirms --consumers 0 --count 2000000")
        if cache == "cold":
            drop_cache(broker.data)
        rate = broker.perf(f"{shape} --publishers 0 --acks 100")["received_per_second"]
        print(f"1,000 interleaved queues, cache {cache}: drained at {rate:,.0f}/s")


def unacked(broker: Broker) -> None:
    count = 5_000_000
    perf = broker.start_perf(f"{DURABLE} --count {count} --acks --leave-unacked 1 --hold 31s")
    disk = 0
    while perf.poll() is None:
        time.sleep(0.2)
        with contextlib.suppress(FileNotFoundError):
            disk = broker.disk() if perf.poll() is None else disk
    live = 1024 * result(perf)["left_unacked"]
    print(f"1% of {count:,} unacked: {live / MIB:.0f} MiB live, {disk / MIB:.0f} MiB on disk 30 s later")
    require(disk <= 2 * live + IDLE_DISK_BOUND, "over the bound")


def full_disk(broker: Broker) -> None:
    count = 400_000
    publisher = broker.start_perf(f"{DURABLE} --consumers 0 --count {count} --timeout 2m")
    time.sleep(3)
    require(publisher.poll() is None, "the publisher was not held back")
    filler = broker.data / "filler"
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass
    require(os.statvfs(broker.data).f_bavail == 0, "the disk is not full")
    taken = 0
    while taken < count:
        taken += broker.perf("--size 1KiB --publishers 0 --acks 100")["received"]
        require(publisher.poll() in (None, 0), "the publisher gave up")
    confirmed = result(publisher)["confirmed"]
    print(f"a 128 MiB file system with 0 bytes free: {confirmed:,} confirmed and {taken:,} consumed")
    require(confirmed == taken == count, "messages were nacked or repeated")


@contextlib.contextmanager
def small_file_system(folder: Path) -> Iterator[None]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "warren", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


SAFE = "--persistent --confirms"
TRIALS: dict[str, Callable[[Broker], None]] = {
    "20m": lambda broker: backlog(broker, 20_000_000, "--size 256", SAFE),
    "100m": lambda broker: backlog(broker, 100_000_000, "--size 16", SAFE),
    "transient": lambda broker: backlog(broker, 100_000_000, "--size 16", ""),
    "priorities": lambda broker: backlog(broker, 20_000_000, "--size 16 --priorities 10", SAFE),
    "ttl": lambda broker: backlog(broker, 20_000_000, "--size 16 --queue-arg x-message-ttl=3600000", SAFE),
    "fanout": lambda broker: backlog(broker, 5_000_000, "--size 256 --queues 16 --exchange-type fanout", ""),
    "interleaved": lambda broker: backlog(broker, 20_000_000, "--size 16 --queues 1000 --exchange-type direct", SAFE),
    "restart": restart,
    "queues": many_queues,
    "unacked": unacked,
    "full": full_disk,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="`full` mounts a tmpfs, so it needs root.")
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"any of {', '.join(TRIALS)}; default: all")
    parser.add_argument("--binary", type=Path, default=Path("target/release/warren"))
    options = parser.parse_args()
    if unknown := set(options.trials) - set(TRIALS):
        parser.error(f"unknown trial: {', '.join(unknown)}")
    for name in options.trials or TRIALS:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            if name == "full":
                stack.enter_context(small_file_system(Path(folder)))
            broker = Broker(options.binary, Path(folder))
            stack.callback(broker.kill)
            print(f"{name}: ", end="", flush=True)
            TRIALS[name](broker)


if __name__ == "__main__":
    main()
