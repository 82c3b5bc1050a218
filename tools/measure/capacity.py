#!/usr/bin/env python3
"""Measures what idle things cost: a broker, its connections and its queues; and a restart with many definitions."""

import argparse
import time

from broker import MB, SAFE, Broker, judge, note, run_trials, serving

CONNECTIONS = 15_000
QUEUES = 100_000
BINDINGS = 1_000_000
# Long enough for buffers to be given back, and for the allocator to return them to the system.
SETTLE_S = 3
IDLE_S = 5


def settled_memory(broker: Broker) -> int:
    time.sleep(SETTLE_S)
    return broker.memory()


def warm_up(broker: Broker) -> None:
    """Opens a partition, with its threads, and pages in the code that carries messages."""
    broker.perf(f"--count 100 {SAFE} --acks --timeout 1m")


def judge_idle_cpu(broker: Broker, state: str) -> None:
    before = broker.cpu_seconds()
    time.sleep(IDLE_S)
    share = (broker.cpu_seconds() - before) / IDLE_S
    judge(share < 0.01, f"{state}: {share:.1%} of a core")


def idle(options: argparse.Namespace) -> None:
    with serving(options.binary) as broker:
        warm_up(broker)
        judge_idle_cpu(broker, "idle")
        resident, heap = broker.memory(), broker.memory("RssAnon")
        judge(resident < 20 * MB, f"idle: {resident / MB:.1f} MB resident, of which {heap / MB:.1f} MB is not code")


def connections(options: argparse.Namespace) -> None:
    with serving(options.binary) as broker:
        warm_up(broker)
        before = broker.memory()
        with broker.start_perf(f"connections --count {CONNECTIONS} --hold 10m") as crowd:
            note(f"opened at {crowd.report()['per_second']:,}/s")
            each = (settled_memory(broker) - before) / CONNECTIONS
            judge(each <= 8000 and crowd.is_running(), f"{CONNECTIONS:,} idle connections: {each:,.0f} bytes each")


def queues(options: argparse.Namespace) -> None:
    def judge_memory(state: str) -> None:
        each = (settled_memory(broker) - before) / QUEUES
        judge(each <= 4000, f"{QUEUES:,} queues, {state}: {each:,.0f} bytes each")

    with serving(options.binary) as broker:
        warm_up(broker)
        before = broker.memory()
        note(f"declared at {broker.perf(f'definitions --queues {QUEUES} --bindings {QUEUES}')['per_second']:,}/s")
        judge_memory("each with a binding")
        broker.perf(f"--queue perf --queues {QUEUES} --count {QUEUES} {SAFE} --consumers 0")
        judge_memory("each with a persistent message too")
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
        note(f"after the restart: {settled_memory(broker) / MB:,.0f} MB resident")


def growth(options: argparse.Namespace) -> None:
    """A quadratic step would cost ten times as much, for each thing, at ten times the size."""
    steps = {
        "declaring queues": "definitions --queues {0}",
        "deleting queues": "definitions --queues {0} --delete queues",
        "binding one queue": "definitions --queues 1 --bindings {0}",
        "consumers of one queue": "connections --count 1 --consume perf-0 --consumers {0}",
    }
    costs: dict[str, list[float]] = {name: [] for name in steps}
    for size in [QUEUES // 10, QUEUES]:
        with serving(options.binary) as broker:
            for name, flags in steps.items():
                before = broker.cpu_seconds()
                broker.perf(flags.format(size))
                warm_up(broker)  # Waits behind whatever the step has left to do.
                costs[name].append(1e6 * (broker.cpu_seconds() - before) / size)
    for name, (few, many) in costs.items():
        judge(many < 3 * few, f"{name}: {few:.0f} µs of CPU each for {QUEUES // 10:,}, and {many:.0f} for {QUEUES:,}")


if __name__ == "__main__":
    trials = {"idle": idle, "connections": connections, "queues": queues, "growth": growth}
    run_trials(argparse.ArgumentParser(description=__doc__), trials)
