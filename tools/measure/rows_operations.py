"""The ranking's rows for an operator's work: the HTTP API, the commands, an import and a restart."""

import os
import shlex
import subprocess
import time

from broker import SAFE, require
from definitions import definitions
from rivals import Warren
from side import VHOST, Figure, Row, Side

QUEUES = 200
Call = tuple[str, list[str], object]


def declare(side: Side) -> None:
    side.perf(f"definitions --queues {QUEUES} --bindings {QUEUES}")


def http(*calls: Call) -> Row:
    """Each call comes on a connection of its own, as from a script."""

    def row(side: Side) -> Figure:
        declare(side)
        return side.repeated(lambda: [side.login.api(verb, *path, body=body) for verb, path, body in calls], len(calls))

    return row


def command(ours: str, theirs: str) -> Row:
    def row(side: Side) -> Figure:
        options = side.options
        if isinstance(side.broker, Warren):
            line = [options.binary, *ours.split()]
        else:
            line = [*shlex.split(options.rabbitmqctl.format(port=options.port, folder=side.folder)), *theirs.split()]
        environment = os.environ | {"WARREN_URL": f"http://{side.login.http}"}

        def run() -> None:
            ended = subprocess.run(line, stdout=subprocess.DEVNULL, env=environment, check=False)
            require(ended.returncode == 0, f"{line} failed")

        declare(side)
        return side.repeated(run)

    return row


def imports(side: Side) -> Figure:
    def work() -> int:
        side.login.api("POST", "definitions", body=file)
        return sum(map(len, file.values()))

    file = definitions(QUEUES, VHOST)
    return side.timed(work)


def restart(side: Side) -> Figure:
    """From a start after `kill -9` until each queue has delivered."""
    flags = f"--queue q --queues {QUEUES} --size 1KiB"
    side.perf(f"{flags} --consumers 0 --count {100 * QUEUES} {SAFE}")
    side.broker.kill()
    started = time.monotonic()
    side.broker.start()
    side.perf(f"{flags} --publishers 0 --count {QUEUES} --mode get")
    return Figure(1, time.monotonic() - started, side.cpu_seconds())


MESSAGE = {"properties": {}, "routing_key": "perf-0", "payload": "x" * 256, "payload_encoding": "string"}
TAKE = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}

ROWS: dict[str, Row] = {
    "http-overview": http(("GET", ["overview"], None)),
    "http-queue": http(("GET", ["queues", VHOST, "perf-0"], None)),
    "http-queues": http(("GET", ["queues", VHOST], None)),
    "http-export": http(("GET", ["definitions"], None)),
    "http-declare": http(("PUT", ["queues", VHOST, "q"], {"durable": True}), ("DELETE", ["queues", VHOST, "q"], None)),
    "http-messages": http(
        ("POST", ["exchanges", VHOST, "amq.default", "publish"], MESSAGE),
        ("POST", ["queues", VHOST, "perf-0", "get"], TAKE),
    ),
    "cli-status": command("status", "status"),
    "cli-queues": command(f"queue list --vhost {VHOST}", f"list_queues --vhost {VHOST}"),
    "cli-purge": command(f"queue purge perf-0 --vhost {VHOST}", f"purge_queue perf-0 --vhost {VHOST}"),
    "import": imports,
    "restart": restart,
}
