"""A cluster with each node on a host of its own."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from network import Network, run

# How long anything may take before the cluster is said not to recover.
PATIENCE_SECONDS = 60
AMQP_PORT = 5672
HTTP_PORT = 15672


class Stuck(Exception):
    """The cluster did not do what it had to."""


def until(what: str, condition: Callable[[], object], interval: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Stuck(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(interval)


@dataclass(frozen=True)
class Node:
    name: str
    roles: str
    site: str = "main"


class Cluster:
    def __init__(self, binary: Path, folder: Path, nodes: Sequence[Node], cluster_keys: str = "") -> None:
        self.binary, self.folder, self.nodes = binary, folder, nodes
        self.password = secrets.token_hex(16)
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.network = Network(folder)
        self.topology = folder / "topology.toml"
        text = '[cluster]\nsecret_file = "cluster.secret"\n' + cluster_keys
        for node in nodes:
            self.network.add_host(node.name, node.site)
            text += f'\n[nodes.{node.name}]\nroles = {node.roles.split()}\nsite = "{node.site}"\n'
            text += f'address = "{node.name}:7100"\nhttp = "0.0.0.0:{HTTP_PORT}"\n'
            text += f'amqp = "0.0.0.0:{AMQP_PORT}"\n' * ("front" in node.roles)
            text += f'data = "data/{node.name}"\n' * ("queue" in node.roles)
        self.topology.write_text(text)
        (folder / "cluster.secret").write_text(secrets.token_hex(32))

    def having(self, role: str = "") -> list[str]:
        return [node.name for node in self.nodes if role in node.roles]

    def url(self, front: str) -> str:
        return f"amqp://tester:{self.password}@{front}:{AMQP_PORT}/%2f"

    def data(self, node: str) -> Path:
        return self.folder / "data" / node

    def log(self, node: str) -> Path:
        return self.folder / f"{node}.log"

    def start(self, node: str, wrapper: Sequence[str] = ()) -> None:
        command = ["ip", "netns", "exec", node, *wrapper, str(self.binary), "node", node, "--topology"]
        environment = {**os.environ, "WARREN_DEFAULT_USER": "tester", "WARREN_DEFAULT_PASS": self.password}
        with self.log(node).open("ab") as log:
            self.running[node] = subprocess.Popen([*command, self.topology], stdout=log, stderr=log, env=environment)

    def start_all(self) -> None:
        for node in self.having():
            if node not in self.running:
                self.start(node)
        for front in self.having("front"):
            self.wait(f"{front} to be ready", partial(self.is_ready, front))

    def is_ready(self, front: str) -> bool:
        return bool(run(f"ss -N {front} -Hltn sport = {AMQP_PORT}"))

    def require_alive(self) -> None:
        for node, process in self.running.items():
            if process.poll() is not None:
                raise Stuck(f"{node} stopped by itself, with status {process.returncode}")

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        def holds() -> object:
            self.require_alive()
            return condition()

        until(what, holds)

    def panics(self) -> list[str]:
        lines = ((node, line) for node in self.having() for line in self.log(node).read_text().splitlines())
        return [f"{node}: {line}" for node, line in lines if "panicked at" in line]

    def kill(self, *nodes: str) -> None:
        self.require_alive()
        for node in nodes:
            self.running[node].kill()
        for node in nodes:
            self.running.pop(node).wait()

    def terminate(self, node: str) -> None:
        process = self.running.pop(node)
        process.terminate()
        until(f"{node} to stop", lambda: process.poll() is not None)
        if process.returncode:
            raise Stuck(f"{node} answered SIGTERM with status {process.returncode}")

    def pause(self, node: str) -> None:
        self.running[node].send_signal(signal.SIGSTOP)

    def resume(self, node: str) -> None:
        self.running[node].send_signal(signal.SIGCONT)

    def wipe(self, node: str) -> None:
        shutil.rmtree(self.data(node))

    def start_admin(self, command: str) -> subprocess.Popen[str]:
        words = [str(self.binary), *command.split(), "--topology", str(self.topology)]
        with self.log("admin").open("a") as log:
            print(f"$ warren {command}", file=log, flush=True)
            return subprocess.Popen(words, stdout=log, stderr=log, text=True)

    def order(self, command: str) -> None:
        if self.start_admin(command).wait():
            raise Stuck(f"`warren {command}` failed: {self.log('admin').read_text().splitlines()[-1]}")

    def await_whole(self) -> None:
        """Waits until every replica and voter is up to date, so that any one node may be lost."""
        status = self.start_admin("cluster status --wait")
        try:
            self.wait("the cluster to be whole", lambda: status.poll() is not None)
        finally:
            status.kill()
        if status.wait():
            raise Stuck("`warren cluster status --wait` failed")

    def start_perf(self, front: str, flags: str) -> subprocess.Popen[str]:
        command = [str(self.binary), "perf", "--json", "--timeout", f"{PATIENCE_SECONDS}s", *flags.split()]
        environment = {**os.environ, "AMQP_URL": self.url(front)}
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def report_of(perf: subprocess.Popen[str]) -> Any:
    output = perf.communicate()[0]
    if perf.returncode:
        raise Stuck(f"`warren perf` failed: {output.strip()}")
    return json.loads(output)
