"""The ranking's rows whose clients are pika, lapin and Celery, used as applications use them."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pika

from broker import PATIENCE_S, SAFE, require
from celery_app import application
from side import VHOST, Figure, Row, Side

BODY = bytes(256)
PERSISTENT = pika.BasicProperties(delivery_mode=2, content_type="text/plain", headers={"origin": "ranking"})
BACKLOG = 8000


def pika_publishes(confirms: bool, properties: pika.BasicProperties | None) -> Row:
    def row(side: Side) -> Figure:
        with side.login.channel(VHOST) as channel:
            channel.queue_declare("q", durable=True)
            if confirms:
                channel.confirm_delivery()
            return side.repeated(lambda: channel.basic_publish("", "q", BODY, properties))

    return row


def pika_works(prefetch: int) -> Row:
    def row(side: Side) -> Figure:
        def work() -> int:
            deliveries = channel.consume("q")
            for _ in range(BACKLOG):
                method = next(deliveries)[0]
                assert method and method.delivery_tag
                channel.basic_ack(method.delivery_tag)
            return BACKLOG

        side.perf(f"--queue q --consumers 0 --count {BACKLOG} --size {len(BODY)} {SAFE}")
        with side.login.channel(VHOST) as channel:
            channel.basic_qos(prefetch_count=prefetch)
            return side.timed(work)

    return row


def pika_visits(side: Side) -> Figure:
    """A connection for each message, as a script or a web request makes it."""

    def visit() -> None:
        with side.login.channel(VHOST) as channel:
            channel.queue_declare("q", durable=True)
            channel.basic_publish("", "q", BODY, PERSISTENT)

    return side.repeated(visit)


def pika_subscribes(side: Side) -> Figure:
    """A queue of one's own is declared, bound and deleted."""

    def subscribe() -> None:
        channel.queue_declare("own", exclusive=True)
        channel.queue_bind("own", "amq.topic", "news.#")
        channel.queue_delete("own")

    with side.login.channel(VHOST) as channel:
        return side.repeated(subscribe)


def lapin(window: int) -> Row:
    def row(side: Side) -> Figure:
        program = side.options.binary.parent / "examples/lapin_load"
        require(program.is_file(), f"there is no {program}: run `cargo build --release --example lapin_load`")
        cpu, command = side.cpu_seconds(), [program, side.url, str(side.options.seconds), str(window)]
        ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        require(ended.returncode == 0, "lapin_load failed")
        report = json.loads(ended.stdout)
        return Figure(report["count"], report["seconds"], side.cpu_seconds() - cpu)

    return row


def celery(at_once: int) -> Row:
    """Tasks are sent to a worker, which acks late, and their results are awaited."""

    def row(side: Side) -> Figure:
        def call() -> None:
            results = [app.send_task("add", (number, 1)) for number in range(at_once)]
            sums = [result.get(timeout=PATIENCE_S) for result in results]
            require(sums == list(range(1, at_once + 1)), "a task gave a wrong result")

        command = [sys.executable, *f"-m celery -q -A celery_app -b {side.url} worker -P solo -l error".split()]
        command += ["--without-mingle"]
        with contextlib.ExitStack() as stack:
            worker = stack.enter_context(subprocess.Popen(command, cwd=Path(__file__).parent))
            stack.callback(worker.kill)
            app = stack.enter_context(application(side.url))
            return side.repeated(call, at_once)

    return row


ROWS: dict[str, Row] = {
    "pika-publishes": pika_publishes(confirms=False, properties=PERSISTENT),
    "pika-confirms": pika_publishes(confirms=True, properties=None),
    "pika-confirms-persistent": pika_publishes(confirms=True, properties=PERSISTENT),
    "pika-prefetch-1": pika_works(1),
    "pika-prefetch-100": pika_works(100),
    "pika-connections": pika_visits,
    "pika-own-queues": pika_subscribes,
    "lapin-window-1": lapin(1),
    "lapin-window-100": lapin(100),
    "celery-1": celery(1),
    "celery-100": celery(100),
}
