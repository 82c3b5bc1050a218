#!/usr/bin/env python3
"""Measures the HTTP API: pages of a long list of queues, the memory of the whole list, and what polling costs."""

import argparse
import contextlib
import json
import statistics
import threading
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from broker import MB, SAFE, Broker, judge, note, require, run_trials, spare_address

QUEUES = 100_000
PAGES = ["page=1", "page=500", "page=500&sort=name", "page=1&sort=messages&sort_reverse=true", "page=1&name=777"]
POLLED = ["/api/overview", "/api/queues?page=1", "/api/connections", "/api/nodes", "/metrics"]


class Managed(Broker):
    """A broker whose HTTP port is known."""

    def start(self) -> None:
        self.http = spare_address()
        super().start()

    def get(self, path: str) -> tuple[bytes, float]:
        """The body, and the milliseconds that it took."""
        with contextlib.closing(HTTPConnection(self.http)) as connection:
            started = time.monotonic()
            connection.request("GET", path, headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="})  # guest:guest
            response = connection.getresponse()
            body = response.read()
        require(response.status == 200, f"{path} gave {response.status}")
        return body, 1000 * (time.monotonic() - started)


@contextlib.contextmanager
def managed(binary: Path) -> Iterator[Managed]:
    with TemporaryDirectory(prefix="warren-measure-") as folder:
        broker = Managed(binary, Path(folder), "")
        try:
            yield broker
        finally:
            broker.kill()


def pages(options: argparse.Namespace) -> None:
    with managed(options.binary) as broker:
        broker.perf(f"definitions --queues {QUEUES} --bindings {QUEUES}")
        broker.perf(f"--queue perf --queues {QUEUES} --count {QUEUES // 2} {SAFE} --consumers 0")
        for path in [*(f"/api/queues?{page}" for page in PAGES), "/api/overview"]:
            times = [broker.get(path)[1] for _ in range(9)]
            median = statistics.median(times)
            judge(median < 100, f"{path}: {median:.1f} ms, and at worst {max(times):.1f} ms")
        before = broker.memory()
        Path(f"/proc/{broker.process.pid}/clear_refs").write_text("5")  # Starts the peak again.
        body, taken = broker.get("/api/queues")
        require(len(json.loads(body)) >= QUEUES, "the whole list is short")
        growth = broker.memory("VmHWM") - before
        judge(
            growth < len(body) / 4, f"all: {len(body) / MB:.0f} MB in {taken:,.0f} ms, with {growth / MB:.1f} MB more"
        )


def polling(options: argparse.Namespace) -> None:
    def rate(paths: list[str]) -> int:
        def poll() -> None:
            while not done.wait(1):
                polled.extend(broker.get(path) for path in paths)

        done, polled = threading.Event(), list[tuple[bytes, float]]()
        poller = threading.Thread(target=poll)
        poller.start()
        try:
            found: int = broker.perf(f"--duration {options.duration}s")["received_per_second"]
        finally:
            done.set()
            poller.join()
        require(len(polled) >= len(paths) * (options.duration - 1), "the polls did not keep up")
        return found

    with managed(options.binary) as broker:
        runs = [(rate([]), rate(POLLED)) for _ in range(options.runs)]
    alone, polled = (statistics.median(rates) for rates in zip(*runs, strict=True))
    note(f"{alone:,.0f}/s alone, {polled:,.0f}/s while polled each second")
    judge(polled > 0.95 * alone, f"polling costs {1 - polled / alone:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="pairs of runs for polling (default: %(default)s)")
    parser.add_argument("--duration", type=int, default=5, help="seconds in each (default: %(default)s)")
    run_trials(parser, {"pages": pages, "polling": polling})
