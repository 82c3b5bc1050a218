#!/usr/bin/env python3
"""Measures what idle things cost: a broker, its connections and its queues; and a restart with many definitions."""

import argparse
import subprocess
import time

from broker import MB, SAFE, Broker, judge, note, parser_with_split, require, run_trials, serving

CONNECTIONS = 15_000
QUEUES = 100_000
BINDINGS = 1_000_000
# Long enough for buffers to be given back, and for the allocator to return them to the system.
SETTLE_S = 3
IDLE_S = 5


def judge_growth(broker: Broker, before: list[int], count: int, bound: int, things: str) -> None:
    """The bound is for a process, since each has a machine or a container to fit."""
    time.sleep(SETTLE_S)
    costs = [(now - then) / count for now, then in zip(broker.memories(), before, strict=True)]
    judge(max(costs) <= bound, f"{count:,} {things}: {' + '.join(f'{cost:,.0f}' for cost in costs)} bytes each")


def warm_up(broker: Broker) -> None:
    """Opens a partition, with its threads, and pages in the code that carries messages."""
    broker.perf(f"--count 100 {SAFE} --acks --timeout 1m")


def judge_idle_cpu(broker: Broker, state: str) -> None:
    before = broker.cpu_seconds()
    time.sleep(IDLE_S)
    share = (broker.cpu_seconds() - before) / IDLE_S
    judge(share < 0.01, f"{state}: {share:.1%} of a core")


def idle(options: argparse.Namespace) -> None:
    with serving(options.binary, split=options.split) as broker:
        warm_up(broker)
        judge_idle_cpu(broker, "idle")
        for resident, heap in zip(broker.memories(), broker.memories("RssAnon"), strict=True):
            judge(resident < 20 * MB, f"idle: {resident / MB:.1f} MB resident, of which {heap / MB:.1f} MB is not code")


def connections(options: argparse.Namespace) -> None:
    with serving(options.binary, split=options.split) as broker:
        warm_up(broker)
        before = broker.memories()
        with broker.start_perf(f"connections --count {CONNECTIONS} --hold 10m") as crowd:
            note(f"opened at {crowd.report()['per_second']:,}/s")
            judge_growth(broker, before, CONNECTIONS, 8000, "idle connections")
            require(crowd.is_running(), "the connections did not stay open")


def queues(options: argparse.Namespace) -> None:
    with serving(options.binary, split=options.split) as broker:
        warm_up(broker)
        before = broker.memories()
        note(f"declared at {broker.perf(f'definitions --queues {QUEUES} --bindings {QUEUES}')['per_second']:,}/s")
        judge_growth(broker, before, QUEUES, 4000, "queues, each with a binding")
        broker.perf(f"--queue perf --queues {QUEUES} --count {QUEUES} {SAFE} --consumers 0")
        judge_growth(broker, before, QUEUES, 4000, "queues, each with a persistent message too")
        time.sleep(SETTLE_S)  # The last checkpoint follows the last write by five seconds.
        judge_idle_cpu(broker, "idle with those queues")

        rate = broker.perf(f"definitions --queues {QUEUES} --bindings {BINDINGS}")["per_second"]
        note(f"{BINDINGS:,} bindings, made at {rate:,}/s: {broker.memory() / MB:,.0f} MB resident in all")
        broker.kill()
        started = time.monotonic()
        broker.start()
        broker.perf(f"--queue perf-{QUEUES - 1} --count 1 {SAFE} --acks --timeout 1m")
        seconds = time.monotonic() - started
        judge(seconds < 5, f"restart after kill -9, until a message is confirmed and delivered: {seconds:.2f} s")
        time.sleep(SETTLE_S)
        note(f"after the restart: {broker.memory() / MB:,.0f} MB resident")
        # This declares nothing, and the timed client has taken the message of the last queue.
        kept = broker.perf(f"--queue perf --queues {QUEUES} --publishers 0 --acks --timeout 1m")["received"]
        judge(kept == QUEUES - 1, f"every queue is still there, and the others' {kept:,} messages")
        publish = [str(options.binary), "publish", "--exchange", "perf", f"key-{BINDINGS - 1}"]
        routed = subprocess.run(publish, input=b"m", env=broker.environment(), check=False)
        judge(routed.returncode == 0, "the last binding still routes")


def growth(options: argparse.Namespace) -> None:
    """A quadratic step would cost ten times as much, for each thing, at ten times the size."""
    steps = {
        "declaring queues": "definitions --queues {0}",
        "deleting queues": "definitions --queues {0} --delete queues",
        "binding one queue": "definitions --queues 1 --bindings {0}",
        "unbinding it": "definitions --queues 1 --bindings {0} --delete bindings",
        "consumers of one queue, come and gone": "connections --count 1 --consume perf-0 --consumers {0}",
        "channels of 50 connections, come and gone": "connections --count 50 --channels {1}",
    }
    costs: dict[str, list[float]] = {name: [] for name in steps}
    for size in [QUEUES // 10, QUEUES]:
        with serving(options.binary, split=options.split) as broker:
            for name, flags in steps.items():
                before = broker.cpu_seconds()
                broker.perf(flags.format(size, size // 50))
                warm_up(broker)  # Waits behind whatever the step has left to do.
                costs[name].append(1e6 * (broker.cpu_seconds() - before) / size)
    for name, (few, many) in costs.items():
        judge(many < 3 * few, f"{name}: {few:.0f} µs of CPU each for {QUEUES // 10:,}, and {many:.0f} for {QUEUES:,}")


if __name__ == "__main__":
    trials = {"idle": idle, "connections": connections, "queues": queues, "growth": growth}
    run_trials(parser_with_split(__doc__), trials)
