"""One side of the ranking: a broker of either kind, and how work at it is timed."""

import argparse
import contextlib
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from broker import Report, Target, cpu_seconds, spare_address
from rivals import Login, RabbitMq, Warren

VHOST = "ranking"


@dataclass
class Figure:
    """So many messages or operations took this long, and this much of the broker's CPU time."""

    count: int
    seconds: float
    cpu_seconds: float


@dataclass
class Side:
    broker: Warren | RabbitMq
    login: Login
    amqps: str
    folder: Path
    options: argparse.Namespace

    @property
    def url(self) -> str:
        return self.login.url(VHOST)

    def perf(self, flags: str, tls: bool = False) -> Report:
        url, trust = (f"amqps://{self.amqps}/{VHOST}", f"--ca-file {self.folder}/server.pem") if tls else (self.url, "")
        return Target(self.options.binary, url).perf(f"{flags} {trust}")

    @contextlib.contextmanager
    def vhost(self) -> Iterator[None]:
        """An empty one, so that no row meets what another has left."""
        self.login.api("PUT", "vhosts", VHOST, body={})
        self.login.api("PUT", "permissions", VHOST, "guest", body=dict.fromkeys(["configure", "write", "read"], ".*"))
        try:
            yield
        finally:
            self.login.api("DELETE", "vhosts", VHOST)

    def cpu_seconds(self) -> float:
        return family_cpu_seconds(self.broker.process.pid)

    def timed(self, work: Callable[[], int]) -> Figure:
        """Times some work, which says how much it has done."""
        cpu, started = self.cpu_seconds(), time.monotonic()
        count = work()
        return Figure(count, time.monotonic() - started, self.cpu_seconds() - cpu)

    def repeated(self, step: Callable[[], object], each: int = 1) -> Figure:
        """Takes a step of `each` operations once to warm up, and then over and over until the time is up."""

        def work() -> int:
            count, end = 0, time.monotonic() + self.options.seconds
            while time.monotonic() < end:
                step()
                count += each
            return count

        step()
        return self.timed(work)


Row = Callable[[Side], Figure]


def family_cpu_seconds(pid: int) -> float:
    """That of a process and of all that are below it."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += listing.read_text().split()
    total = cpu_seconds(pid)
    for child in children:
        with contextlib.suppress(OSError):
            total += family_cpu_seconds(int(child))
    return total


def make_certificate(folder: Path) -> None:
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.pem"
    names = "-subj /CN=ranking -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(["openssl", *request.split(), *names.split()], cwd=folder, check=True, capture_output=True)


@contextlib.contextmanager
def workplace() -> Iterator[Path]:
    with TemporaryDirectory(prefix="warren-measure-") as folder:
        make_certificate(Path(folder))
        yield Path(folder)


@contextlib.contextmanager
def warren(options: argparse.Namespace) -> Iterator[Side]:
    with workplace() as folder, contextlib.ExitStack() as stack:
        amqps = spare_address()
        tls = f"--amqps {amqps} --tls-certificate {folder}/server.pem --tls-key {folder}/server.key"
        broker = Warren(options.binary, folder / "data", tls)
        stack.callback(broker.kill)
        yield Side(broker, Login(broker.http, broker.amqp), amqps, folder, options)


@contextlib.contextmanager
def rabbitmq(options: argparse.Namespace) -> Iterator[Side]:
    with workplace() as folder, contextlib.ExitStack() as stack:
        login, amqps = Login(f"127.0.0.1:{options.port + 10_000}", f"127.0.0.1:{options.port}"), options.port + 1
        files = f'[{{certfile,"{folder}/server.pem"}},{{keyfile,"{folder}/server.key"}}]'
        tls = f'-rabbit ssl_listeners [{{"127.0.0.1",{amqps}}}] -rabbit ssl_options {files}'
        command = options.rabbitmq.format(port=options.port, folder=folder)
        broker = RabbitMq(f"env RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS={shlex.quote(tls)} {command}", login)
        stack.callback(broker.kill)
        broker.start()
        yield Side(broker, login, f"127.0.0.1:{amqps}", folder, options)
