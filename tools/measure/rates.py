#!/usr/bin/env python3
"""Runs `warren perf` workloads against brokers that are already running, in turn, and prints a table of medians.

With `--cpu`, it also gives the CPU time that each named process spent for each message, on the first broker.
"""

import argparse
import json
import statistics
import subprocess

from broker import cpu_seconds

WORKLOADS = {
    "small": "--size 16",
    "acked": "--size 256 --acks --prefetch 200",
    "durable": "--size 1KiB --persistent --confirms --acks 100",
    "large": "--size 64KiB --in-flight 64",
    "one-at-a-time": "--size 16 --in-flight 1",
    "topic": "--size 64 --exchange-type topic --keys 2000 --queues 8",
    "headers": "--size 64 --exchange-type headers --keys 100 --queues 4 --in-flight 5000",
    "priorities": "--size 64 --priorities 10",
    "ttl": "--size 64 --ttl 1ms --in-flight 5000",
    "transactions": "--size 64 --transaction 100",
    "get": "--size 64 --mode get",
    "reply": "--size 64 --mode reply",
    "reply-100": "--size 64 --mode reply --in-flight 100",
}


def measure(command: list[str], pids: list[int]) -> list[float]:
    """The rate, and then each process's nanoseconds for each message."""
    before = [cpu_seconds(pid) for pid in pids]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    spent = [cpu_seconds(pid) - earlier for pid, earlier in zip(pids, before, strict=True)]
    return [report["received_per_second"], *(1e9 * seconds / report["received"] for seconds in spent)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brokers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--cpu", nargs="+", default=[], metavar="NAME=PID")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--duration", default="2s")
    parser.add_argument("--binary", default="target/release/warren")
    options = parser.parse_args()
    brokers = dict(item.split("=", 1) for item in options.brokers)
    processes = {name: int(pid) for name, pid in (item.split("=", 1) for item in options.cpu)}

    first, *others = brokers
    print("| Workload |", " | ".join([f"{first}, /s", *(f"{name}, ns" for name in processes), *others]), "|")
    for workload in options.only:
        perf = [options.binary, "perf", "--json", "--duration", options.duration, *WORKLOADS[workload].split()]
        runs: dict[str, list[list[float]]] = {name: [] for name in brokers}
        for _ in range(options.runs):
            for name, url in brokers.items():
                runs[name].append(measure([*perf, "--url", url], list(processes.values()) if name == first else []))
        medians = [statistics.median(column) for rows in runs.values() for column in zip(*rows, strict=True)]
        print(f"| {workload} |", " | ".join(f"{figure:,.0f}" for figure in medians), "|", flush=True)


if __name__ == "__main__":
    main()
