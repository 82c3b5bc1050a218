#!/usr/bin/env python3
"""Times a backlog through a shovel between two Warrens, and through RabbitMQ's plugin between two RabbitMQs."""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from broker import MB, PATIENCE_S, Target, judge, note, require, run_trials
from rivals import Login, RabbitMq, Warren

WINDOW = 1000
POLL_S = 0.01


@dataclass
class Load:
    size: int
    count: int
    persistent: bool


LOADS = {
    "small": Load(100, 300_000, persistent=False),
    "small-persistent": Load(100, 300_000, persistent=True),
    "large": Load(65_536, 10_000, persistent=False),
    "large-persistent": Load(65_536, 10_000, persistent=True),
}

Pair = tuple[Login, Login]
Shovel = Callable[[Path, Pair, str], AbstractContextManager[None]]


@contextlib.contextmanager
def command(binary: Path, pair: Pair, queue: str) -> Iterator[None]:
    """A process of its own, with a connection to each broker."""
    ends = f"--from amqp://{pair[0].amqp} --from-queue {queue} --to amqp://{pair[1].amqp} --to-queue {queue}"
    arguments = [str(binary), "shovel", *ends.split(), f"--window={WINDOW}", "--until-empty"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield
            errors = process.communicate(timeout=PATIENCE_S)[1]
            require(process.returncode == 0, f"warren shovel failed: {errors}")
        finally:
            process.kill()


@contextlib.contextmanager
def parameter(_: Path, pair: Pair, queue: str) -> Iterator[None]:
    """Inside the source's broker. Both kinds of broker are given the same parameter."""
    value = {"src-uri": "amqp://", "src-queue": queue, "src-prefetch-count": WINDOW, "ack-mode": "on-confirm"}
    value |= {"dest-uri": f"amqp://guest:guest@{pair[1].amqp}", "dest-queue": queue}
    pair[0].api("PUT", "parameters", "shovel", "/", queue, body={"value": value})
    yield
    pair[0].api("DELETE", "parameters", "shovel", "/", queue)


def rate(binary: Path, pair: Pair, shovel: Shovel, load: Load) -> float:
    """Messages a second, from the first that is seen at the destination to the last, so without the start."""
    queue = f"shovel-{time.monotonic_ns()}"
    source, destination = (Target(binary, f"amqp://{login.amqp}") for login in pair)
    persistent = "--persistent" if load.persistent else ""
    source.perf(f"--queue {queue} --consumers 0 --count {load.count} --size {load.size} --confirms {persistent}")
    with pair[1].channel("/") as channel:
        channel.queue_declare(queue, durable=True)
        seen: list[tuple[float, int]] = []
        changed, count = time.monotonic(), 0
        with shovel(binary, pair, queue):
            while count < load.count:
                time.sleep(POLL_S)
                before, count = count, channel.queue_declare(queue, passive=True).method.message_count or 0
                if count > before:
                    changed = time.monotonic()
                    seen.append((changed, count))
                require(time.monotonic() - changed < PATIENCE_S, f"the shovel stopped after {count:,} messages")
    require(count == load.count, f"{count:,} messages arrived, of {load.count:,}")
    require(len(seen) > 2, "the backlog moved too quickly to be timed; raise --scale")
    destination.perf(f"--queue {queue} --publishers 0 --count {load.count} --acks 100")
    for login in pair:
        login.api("DELETE", "queues", "/", queue)
    return (count - seen[0][1]) / (changed - seen[0][0])


@contextlib.contextmanager
def warrens(options: argparse.Namespace) -> Iterator[Pair]:
    with contextlib.ExitStack() as stack:

        def start() -> Login:
            broker = Warren(options.binary, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(broker.kill)
            return Login(broker.http, broker.amqp)

        yield start(), start()


@contextlib.contextmanager
def rabbits(options: argparse.Namespace) -> Iterator[Pair]:
    with contextlib.ExitStack() as stack:

        def start(port: int) -> Login:
            login = Login(f"127.0.0.1:{port + 10_000}", f"127.0.0.1:{port}")
            broker = RabbitMq(options.rabbitmq.format(port=port), login)
            stack.callback(broker.kill)
            broker.start()
            return login

        yield start(options.ports[0]), start(options.ports[1])


def compare(options: argparse.Namespace) -> None:
    loads = {name: LOADS[name] for name in options.loads}
    loads = {name: Load(it.size, round(it.count * options.scale), it.persistent) for name, it in loads.items()}

    def median(pair: Pair, shovel: Shovel, load: Load) -> float:
        return statistics.median(rate(options.binary, pair, shovel, load) for _ in range(options.rounds))

    def describe(who: str, name: str, figure: float) -> str:
        return f"{name}, {who}: {figure:,.0f} msg/s, {figure * loads[name].size / MB:,.0f} MB/s"

    theirs = {}
    if options.rabbitmq:
        with rabbits(options) as pair:
            for name, load in loads.items():
                theirs[name] = median(pair, parameter, load)
                note(describe("RabbitMQ's plugin", name, theirs[name]))
    with warrens(options) as pair:
        for name, load in loads.items():
            for who, shovel in [("warren shovel", command), ("a lasting shovel", parameter)]:
                ours = median(pair, shovel, load)
                if name in theirs:
                    judge(ours >= 2 * theirs[name], f"{describe(who, name, ours)}, {ours / theirs[name]:.1f} times")
                else:
                    note(describe(who, name, ours))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rabbitmq",
        metavar="COMMAND",
        help="runs a new RabbitMQ in the foreground, with the shovel plugin, AMQP at {port} and HTTP 10,000 above it;"
        " without it, only Warren is timed",
    )
    parser.add_argument("--ports", nargs=2, type=int, default=[5781, 5782], help="default: %(default)s")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS), help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="the median counts; default: %(default)s")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each backlog; default: %(default)s")
    run_trials(parser, {"compare": compare})
