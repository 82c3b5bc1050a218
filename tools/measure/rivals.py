"""A Warren and a RabbitMQ that can be killed and started again, and a login that works at either."""

import base64
import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pika
from pika.adapters.blocking_connection import BlockingChannel

from broker import PATIENCE_S, Broker, require, spare_address, wait_until


@dataclass
class Login:
    """At either broker."""

    http: str
    amqp: str
    user: str = "guest"
    password: str = "guest"

    def api(self, method: str, *parts: str, body: object = None) -> Any:
        path = "/api/" + "/".join(quote(part, safe="") for part in parts)
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        with contextlib.closing(HTTPConnection(self.http, timeout=PATIENCE_S)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        require(response.status < 300, f"{method} {path} gave {response.status}: {text[:500]!r}")
        return json.loads(text or "null")

    def answers(self) -> bool:
        with contextlib.suppress(OSError, HTTPException), contextlib.closing(HTTPConnection(self.http)) as connection:
            connection.request("GET", "/api/overview")
            return connection.getresponse().status == 401
        return False

    def takes_clients(self) -> bool:
        host, _, port = self.amqp.rpartition(":")
        with contextlib.suppress(OSError), socket.create_connection((host, int(port))):
            return True
        return False

    def url(self, vhost: str) -> str:
        return f"amqp://{self.user}:{self.password}@{self.amqp}/{quote(vhost, safe='')}"

    @contextlib.contextmanager
    def channel(self, vhost: str) -> Iterator[BlockingChannel]:
        with pika.BlockingConnection(pika.URLParameters(f"{self.url(vhost)}?heartbeat=0")) as connection:
            yield connection.channel()


class RabbitMq:
    def __init__(self, command: str, login: Login) -> None:
        require(not login.answers(), f"a broker is at {login.http} already, and the trial needs one of its own")
        self.command, self.login = shlex.split(command), login

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, start_new_session=True)
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), "RabbitMQ has started")
        require(self.process.poll() is None, "RabbitMQ did not start")

    def is_ready(self) -> bool:
        return self.login.takes_clients() and self.login.answers()

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Warren(Broker):
    """It comes back at the same ports."""

    def __init__(self, binary: Path, data: Path, flags: str = "") -> None:
        self.http, self.amqp = spare_address(), spare_address()
        super().__init__(binary, data, flags)
