#!/usr/bin/env python3
"""Puts loads with a known limit on a front and a queue node, and checks which bottleneck they name.

It runs in a network namespace of its own, where `tc` can slow the link between the two.
"""

import argparse
import collections
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from broker import SAFE, Target, judge, note, ready_url, run_trials

TOPOLOGY = """
[cluster]
secret_file = "cluster.secret"
[nodes.front]
roles = ["front", "router"]
address = "127.0.0.1:7100"
amqp = "127.0.0.1:5672"
http = "127.0.0.1:15672"
[nodes.store]
roles = ["queue", "catalog"]
address = "127.0.0.1:7300"
data = "store"
"""
# What the front sends to the queue node, whichever of them has dialled.
SLOW_LINK = [
    "qdisc add dev lo root handle 1: prio bands 4",
    "qdisc add dev lo parent 1:4 tbf rate 40mbit burst 128k latency 50ms",
    "filter add dev lo parent 1: protocol ip u32 match ip dport 7300 0xffff flowid 1:4",
    "filter add dev lo parent 1: protocol ip u32 match ip sport 7100 0xffff flowid 1:4",
]
WARM_UP_S = 2
READINGS = 5


@contextlib.contextmanager
def cluster(binary: Path) -> Iterator[Target]:
    with tempfile.TemporaryDirectory(prefix="warren-measure-") as folder:
        Path(folder, "topology.toml").write_text(TOPOLOGY)
        command = [str(binary), "cluster", "up", "--log", "error", "--topology", "topology.toml"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield Target(binary, ready_url(process))
            finally:
                process.terminate()


def bottleneck() -> dict[str, str]:
    login = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}  # guest:guest
    request = urllib.request.Request("http://127.0.0.1:15672/api/warren/stages", headers=login)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)["bottleneck"] or {"node": "", "stage": "none", "reason": ""}


def expect(options: argparse.Namespace, load: str, stages: set[str]) -> None:
    with cluster(options.binary) as target, target.start_perf(f"{load} --duration 1m"):
        time.sleep(WARM_UP_S)
        bottleneck()
        named = collections.Counter[str]()
        for _ in range(READINGS):
            time.sleep(1)
            found = bottleneck()
            named[found["stage"]] += 1
        note("the last reading: {node} {stage} {reason}".format(**found))
        judge(sum(named[stage] for stage in stages) > READINGS / 2, f"{load}: {dict(named)}")


def link(options: argparse.Namespace) -> None:
    for arguments in SLOW_LINK:
        subprocess.run(["tc", *arguments.split()], check=True)
    try:
        expect(options, "--size 1KiB", {"link"})
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)


if __name__ == "__main__":
    if "WARREN_MEASURE_ISOLATED" not in os.environ:
        os.environ["WARREN_MEASURE_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--net", "--map-root-user", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    trials = {
        "light": lambda options: expect(options, "--rate 2000", {"none"}),
        "flood": lambda options: expect(options, "--publishers 4", {"decode", "route", "link", "queue", "deliver"}),
        "disk": lambda options: expect(options, f"{SAFE} 4 --publishers 8", {"disk"}),
        "consumer": lambda options: expect(
            options, "--rate 2000 --acks --prefetch 10 --leave-unacked 100", {"deliver"}
        ),
        "link": link,
    }
    run_trials(argparse.ArgumentParser(description=__doc__), trials)
