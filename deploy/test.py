#!/usr/bin/env python3
"""Builds the image, runs the Compose files, and uses them with pika from the host.

It needs Docker, Compose 2 and pika 1. WARREN_BUILD_IMAGE, WARREN_RUNTIME_IMAGE and WARREN_PROFILE go to the Dockerfile,
and COMPOSE names another Compose command. It rebuilds the image `warren:local`, unless WARREN_SKIP_BUILD is set. Each
test has a project and ports of its own, and removes its containers, network and volumes.
"""

import os
import shlex
import subprocess
import tempfile
import time
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import pika
import pika.exceptions

DEPLOY = Path(__file__).resolve().parent
COMPOSE = shlex.split(os.environ.get("COMPOSE", "docker compose"))
PERSISTENT = pika.BasicProperties(delivery_mode=2)

PATIENCE_S = 120
WINDOW = 200  # Unconfirmed messages that a publisher keeps in flight.
PUBLISHERS = 4  # Each is a flow, so that every router has some.
STEP = 2000  # Confirms that each publisher gets between one fault and the next.


def run(*command: str, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, cwd=DEPLOY)
    if done.returncode != 0:
        raise AssertionError(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


class Project:
    def __init__(self, file: Path, environment: dict[str, str]) -> None:
        self.command = [*COMPOSE, "--project-name", f"warren-test-{os.getpid()}", "--file", str(file)]
        free_ports = {f"WARREN_PORT_{port}": "0" for port in (*range(5672, 5680), *range(15672, 15680))}
        self.environment = free_ports | {"WARREN_DEFAULT_USER": "", "WARREN_DEFAULT_PASS": ""} | environment

    def compose(self, *arguments: str) -> str:
        return run(*self.command, *arguments, **self.environment)

    def up(self) -> None:
        self.compose("up", "--detach", "--wait", "--wait-timeout", str(PATIENCE_S))

    def password(self) -> str:
        return self.compose("run", "--rm", "-T", "setup", "--show-password")

    def inspect(self, service: str, template: str) -> str:
        return run("docker", "inspect", "--format", template, self.compose("ps", "--quiet", service))

    def login(self, service: str, user: str, password: str) -> Any:
        host, port = self.compose("port", service, "5672").rsplit(":", 1)
        assert host == "127.0.0.1", f"{service} is published on {host}"
        return pika.ConnectionParameters(host, int(port), credentials=pika.PlainCredentials(user, password))


@contextmanager
def running(file: Path, **environment: str) -> Iterator[Project]:
    project = Project(file, environment)
    try:
        project.up()
        yield project
    except BaseException:
        print(project.compose("logs", "--tail", "30"))
        raise
    finally:
        project.compose("down", "--volumes", "--timeout", "5")


class Publisher:
    """Keeps a window of numbered messages in flight until it is told to stop. It never reconnects or sends twice."""

    def __init__(self, login: Any, queue: str) -> None:
        self.login, self.queue = login, queue
        self.sent = 0
        self.unconfirmed: set[int] = set()
        self.stop = Event()
        self.progress = Event()
        self.failure: str | None = None

    @property
    def confirmed(self) -> int:
        return self.sent - len(self.unconfirmed)

    def run(self) -> None:
        self.connection = pika.SelectConnection(
            self.login,
            on_open_callback=self.opened,
            on_open_error_callback=self.ended,
            on_close_callback=self.ended,
        )
        self.connection.ioloop.start()

    def opened(self, connection: Any) -> None:
        connection.channel(on_open_callback=self.start)

    def start(self, channel: Any) -> None:
        self.channel = channel
        channel.add_on_close_callback(self.ended)
        channel.confirm_delivery(self.settle, callback=lambda _: self.fill())

    def fill(self) -> None:
        while len(self.unconfirmed) < WINDOW and not self.stop.is_set():
            self.sent += 1
            self.unconfirmed.add(self.sent)
            self.channel.basic_publish("", self.queue, b"%d" % self.sent, PERSISTENT)
        if not self.unconfirmed:
            self.connection.close()

    def settle(self, frame: Any) -> None:
        tag = frame.method.delivery_tag
        if frame.method.NAME != "Basic.Ack":
            self.failure = f"message {tag} was nacked"
        self.unconfirmed -= {it for it in self.unconfirmed if it <= tag} if frame.method.multiple else {tag}
        self.progress.set()
        self.fill()

    def ended(self, _: Any, reason: BaseException) -> None:
        if not self.stop.is_set() or self.unconfirmed:
            self.failure = f"closed: {reason!r}"
        self.progress.set()
        self.connection.ioloop.stop()

    def advance_to(self, goal: int) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while self.confirmed < goal and not self.failure:
            assert self.progress.wait(deadline - time.monotonic()), f"{self.queue} stalled at {self.confirmed}"
            self.progress.clear()
        assert not self.failure, f"{self.queue}: {self.failure}"


def drain(channel: Any, queue: str) -> list[bytes]:
    """Everything that the queue holds, in order."""
    count = channel.queue_declare(queue, passive=True).method.message_count
    bodies: list[bytes] = []
    deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE_S)
    while len(bodies) < count:
        method, _, body = next(deliveries)
        assert method, f"{queue} gave only {len(bodies)} of {count} messages"
        bodies.append(body)
    channel.cancel()
    return bodies


def publish_one(login: Any, queue: str) -> None:
    with pika.BlockingConnection(login) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(queue, durable=True)
        channel.basic_publish("", queue, b"kept", PERSISTENT)


def contents(login: Any, queue: str) -> list[bytes]:
    with pika.BlockingConnection(login) as connection:
        return drain(connection.channel(), queue)


def to_compose(topology: str) -> bytes:
    warren = ["docker", "run", "--rm", "--interactive", "--network", "none", "warren:local"]
    return subprocess.check_output([*warren, "topology", "compose", "/dev/stdin"], input=topology.encode())


def setUpModule() -> None:
    if not os.environ.get("WARREN_SKIP_BUILD"):
        subprocess.run([*COMPOSE, "build"], cwd=DEPLOY, check=True)


class Containers(unittest.TestCase):
    def test_one_process_keeps_its_user_and_messages_when_its_container_is_replaced(self) -> None:
        password = "a $pass 'word'"
        with running(DEPLOY / "single/compose.yaml", WARREN_DEFAULT_USER="ada", WARREN_DEFAULT_PASS=password) as one:
            self.assertEqual(one.inspect("warren", "{{.Config.User}}"), "65532:65532")
            with self.assertRaisesRegex(pika.exceptions.ProbableAuthenticationError, "403"):
                pika.BlockingConnection(one.login("warren", "guest", "guest"))
            publish_one(one.login("warren", "ada", password), "orders")
            one.compose("down")
            one.up()
            self.assertEqual(contents(one.login("warren", "ada", password), "orders"), [b"kept"])

    def test_clients_do_not_notice_the_loss_of_a_router(self) -> None:
        with running(DEPLOY / "compose.yaml") as cluster:
            password = cluster.password()
            self.assertNotIn(password, cluster.compose("logs"))
            self.assertEqual(cluster.inspect("router-1", "{{.HostConfig.ReadonlyRootfs}}"), "true")
            self.assertEqual(cluster.inspect("router-1", "{{range .Mounts}}{{.RW}}{{end}}"), "false")
            first, second = (cluster.login(front, "warren", password) for front in ("front-1", "front-2"))
            publishers = [Publisher(first, f"orders-{number}") for number in range(PUBLISHERS)]
            # Its heartbeats are off because nothing reads it during the load.
            second.heartbeat = 0
            with pika.BlockingConnection(second) as consumer:
                channel = consumer.channel()
                for publisher in publishers:
                    channel.queue_declare(publisher.queue, durable=True)
                self.kill_each_router_under_load(cluster, publishers)
                for publisher in publishers:
                    self.assertIsNone(publisher.failure)
                    bodies = drain(channel, publisher.queue)
                    wrong = next((at for at, body in enumerate(bodies, 1) if body != b"%d" % at), None)
                    self.assertIsNone(wrong, f"{publisher.queue} has a gap, a duplicate or a swap")
                    self.assertEqual(len(bodies), publisher.sent)
            print(f"\n{sum(publisher.sent for publisher in publishers)} messages came once and in order")

    def kill_each_router_under_load(self, cluster: Project, publishers: list[Publisher]) -> None:
        """Whichever router a flow began on, one of the two kills hits it."""

        def advance() -> None:
            for publisher, goal in [(publisher, publisher.confirmed + STEP) for publisher in publishers]:
                publisher.advance_to(goal)

        with ThreadPoolExecutor(PUBLISHERS) as threads:
            loads = [threads.submit(publisher.run) for publisher in publishers]
            try:
                for router in ("router-1", "router-2"):
                    advance()
                    cluster.compose("kill", "--signal", "SIGKILL", router)
                    advance()
                    cluster.compose("up", "--detach", "--wait", "--no-deps", router)
                advance()
            finally:
                for publisher in publishers:
                    publisher.stop.set()
            for load in loads:
                load.result()

    def test_a_topology_of_many_machines_runs_as_its_compose_file_and_takes_a_new_node(self) -> None:
        topology = (DEPLOY / "topologies/two-sites.toml").read_text()
        newcomer = '[nodes.Rome_1]\nroles = ["front"]\naddress = "rome.example:7100"\nsite = "Città $HOME"\n'
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "compose.yaml")
            file.write_bytes(to_compose(topology))
            with running(file) as sites:
                password = sites.password()
                publish_one(sites.login("paris-front", "warren", password), "oslo.orders")
                started = sites.inspect("oslo-front", "{{.State.StartedAt}}")

                file.write_bytes(to_compose(topology + newcomer))
                sites.up()
                publish_one(sites.login("rome-1", "warren", password), "oslo.orders")
                self.assertEqual(sites.inspect("oslo-front", "{{.State.StartedAt}}"), started)
                self.assertEqual(contents(sites.login("oslo-front", "warren", password), "oslo.orders"), [b"kept"] * 2)


if __name__ == "__main__":
    unittest.main(verbosity=2, warnings="ignore")  # pika 1 warns of what pika 2 will remove.
