#!/usr/bin/env python3
"""Puts loads with a known limit on a front and a queue node, and checks which bottleneck they name.

It runs in a network namespace of its own, so that its ports are free.
"""

import argparse
import collections
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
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
# The queue node is reached through a relay, and cannot dial the front.
RELAYED = TOPOLOGY.replace('address = "127.0.0.1:7300"', 'address = "127.0.0.1:7400"\nbind = "127.0.0.1:7300"').replace(
    'address = "127.0.0.1:7100"', 'address = "127.0.0.1:7200"\nbind = "127.0.0.1:7100"'
)
RELAY_BYTES_PER_S = 5_000_000
WARM_UP_S = 2
READINGS = 5


@contextlib.contextmanager
def cluster(binary: Path, topology: str) -> Iterator[Target]:
    with tempfile.TemporaryDirectory(prefix="warren-measure-") as folder:
        Path(folder, "topology.toml").write_text(topology)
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
        answer = json.load(reply)
    for node in answer["nodes"]:
        if load := node["load"]:
            stages = " ".join(
                f"{stage['name']} {stage['busy']:.0%}" for stage in load["stages"] if stage["busy"] > 0.01
            )
            note(f"{node['name']}: {load['cpu']:.2f} cores, busiest shard {max(load['shards']):.0%}; {stages}")
    return answer["bottleneck"] or {"node": "", "stage": "none", "reason": ""}


def expect(options: argparse.Namespace, load: str, stages: set[str], topology: str = TOPOLOGY) -> None:
    with cluster(options.binary, topology) as target, target.start_perf(f"{load} --duration 1m"):
        time.sleep(WARM_UP_S)
        bottleneck()
        named = collections.Counter[str]()
        for _ in range(READINGS):
            time.sleep(1)
            found = bottleneck()
            named[found["stage"]] += 1
        note("the last reading: {node} {stage} {reason}".format(**found))
        judge(sum(named[stage] for stage in stages) > READINGS / 2, f"{load}: {dict(named)}")


def trickle(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
            time.sleep(len(data) / RELAY_BYTES_PER_S)


def relay(port: int, to: int) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        while True:
            near, _ = listener.accept()
            try:
                far = socket.create_connection(("127.0.0.1", to))
            except ConnectionRefusedError:
                near.close()
                continue
            for ends in [(near, far), (far, near)]:
                threading.Thread(target=trickle, args=ends, daemon=True).start()


def link(options: argparse.Namespace) -> None:
    for ports in [(7400, 7300), (7401, 7301)]:
        threading.Thread(target=relay, args=ports, daemon=True).start()
    expect(options, "--size 1KiB", {"link"}, RELAYED)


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
