#!/usr/bin/env python3
"""Measures the latency of a client that sends 100 messages a second, beside each kind of bad neighbour."""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator

from broker import SAFE, Broker, Trial, judge, note, parser_with_split, require, run_trials, serving

P99_BOUND_MS = 5
QUIET = "--rate 100 --size 256 --duration 10m"

Neighbour = Callable[[Broker, float], None]


@contextlib.contextmanager
def quiet_client(broker: Broker, beside: str) -> Iterator[None]:
    """Starts just before the block, and is judged when that ends."""
    broker.perf("--count 1")  # Opens the partition, which is not what is measured.
    with broker.start_perf(QUIET) as client:
        time.sleep(0.1)
        yield
        report = client.stop()
    p50, p99, most = (report["latency_us"][name] / 1e3 for name in ["p50", "p99", "max"])
    figures = f"p50 {p50:.2f} ms, p99 {p99:.2f} ms, max {most:.2f} ms, of {report['received']} messages"
    judge(p99 < P99_BOUND_MS, f"{beside}: {figures}")


def alone(broker: Broker, seconds: float) -> None:
    with quiet_client(broker, "alone"):
        time.sleep(seconds)


def traffic(flags: str) -> Neighbour:
    def neighbour(broker: Broker, seconds: float) -> None:
        with quiet_client(broker, f"beside {flags}"):
            report = broker.perf(f"{flags} --duration {seconds}")
        note(f"the neighbour published {report['published_per_second']:,}/s")

    return neighbour


def stalled(broker: Broker, seconds: float) -> None:
    flood = "--queue stalled --consumers 0 --size 64"
    broker.perf(f"{flood} --count 1")
    with broker.start_perf("connections --count 4 --consume stalled --stall --hold 10m") as consumers:
        consumers.report()
        traffic(flood)(broker, seconds)
        require(consumers.is_running(), "the stalled consumers did not stay")


def bursts(broker: Broker, seconds: float) -> None:
    rates, deadline = [], time.monotonic() + seconds
    with quiet_client(broker, "beside crowds of 1,000 publishers that all begin to flood at once"):
        while time.monotonic() < deadline:
            report = broker.perf("--size 16 --publishers 1000 --in-flight-each 1000 --count 3000000")
            rates.append(report["received_per_second"])
    note(f"they moved {min(rates):,}/s or more, in {len(rates)} bursts")


def drain(broker: Broker, _: float) -> None:
    backlog = "--queue backlog --size 64"
    broker.perf(f"{backlog} --consumers 0 --count 15000000 --persistent")
    with quiet_client(broker, "beside the drain of 15 million messages from disk"):
        report = broker.perf(f"{backlog} --publishers 0 --acks 100")
    note(f"the backlog drained at {report['received_per_second']:,}/s")


def storm(broker: Broker, seconds: float) -> None:
    """Storms follow each other, so the client also sees each crowd hang up at once."""
    rates, deadline = [], time.monotonic() + seconds
    with quiet_client(broker, "beside storms of 10,000 connections"):
        while time.monotonic() < deadline:
            rates.append(broker.perf("connections --count 10000 --at-once 10000 --timeout 30s")["per_second"])
    note(f"every connection was let in, at {min(rates):,}/s or more, in {len(rates)} storms")


def deletion(what: str) -> Neighbour:
    def neighbour(broker: Broker, _: float) -> None:
        broker.perf("definitions --queues 1 --bindings 100000")
        with quiet_client(broker, f"beside --delete {what}, with 100,000 bindings"):
            report = broker.perf(f"definitions --queues 1 --delete {what}")
            time.sleep(3)  # Routers forget the bindings once no front can need them.
        note(f"the deletion took {report['seconds']:.2f} s")

    return neighbour


NEIGHBOURS: dict[str, Neighbour] = {
    "alone": alone,
    "flood": traffic("--size 16"),
    "floods": traffic("--size 256 --publishers 16 --queues 16 --consumers 16"),
    "bursts": bursts,
    "durable": traffic(f"--size 1KiB {SAFE} --acks 100"),
    "huge": traffic("--size 16MiB"),
    "stalled": stalled,
    "drain": drain,
    "storm": storm,
    "delete-queue": deletion("queues"),
    "delete-exchange": deletion("exchange"),
}


def trial(neighbour: Neighbour) -> Trial:
    def run(options: argparse.Namespace) -> None:
        with serving(options.binary, split=options.split) as broker:
            neighbour(broker, options.seconds)

    return run


def main() -> None:
    parser = parser_with_split(__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="beside each endless neighbour; default: %(default)s")
    run_trials(parser, {name: trial(neighbour) for name, neighbour in NEIGHBOURS.items()})


if __name__ == "__main__":
    main()
