#!/usr/bin/env python3
"""Migrates a real RabbitMQ while the migration, Warren and RabbitMQ are each killed once, and checks every message."""

import argparse
import contextlib
import hashlib
import json
import secrets
import subprocess
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pika

from broker import PATIENCE_S, TrialError, judge, note, require, run_trials, wait_until
from rivals import Login, RabbitMq, Warren

KILLS = 3
# A queue whose messages expire sooner than this gets none, since they would not last the trial.
MIN_TTL_MS = 3_600_000
# A classic queue of RabbitMQ has up to this many acks of each priority only in memory, so a kill undoes them.
UNWRITTEN_ACKS = 4096
BATCH = 1000
LISTS = ["users", "vhosts", "permissions", "topic_permissions", "parameters", "policies"]
LISTS += ["queues", "exchanges", "bindings"]


@dataclass
class Queue:
    vhost: str
    name: str
    is_classic: bool
    priorities: int
    room: int
    messages: int = 0

    def message(self, number: int) -> tuple[str, dict[str, Any], bytes]:
        """Its routing key, properties and body, which differ from those of every other message."""
        body = hashlib.shake_128(f"{self.vhost} {self.name} {number}".encode()).digest(number % 256)
        properties: dict[str, Any] = {"delivery_mode": 2, "message_id": str(number), "headers": {"n": number}}
        if self.priorities:
            properties["priority"] = number % self.priorities
        if number % 16 == 0:
            properties["headers"] |= {"flag": True, "nested": {"list": [1, "é", None], "big": 1 << 40}}
            properties |= {"content_type": "x/y", "correlation_id": "c", "timestamp": number, "expiration": "86400000"}
        return f"trial.{number % 7}", properties, body * (1000 if number % 9973 == 0 else 1)


def deal(source: Login, total: int) -> list[Queue]:
    """Shares the messages out. A queue with a length limit is filled to a quarter, which leaves room for duplicates."""
    wait_until(lambda: all("messages" in it for it in source.api("GET", "queues")), "the queues are listed in full")
    queues = []
    for listed in source.api("GET", "queues"):
        settings = dict(listed["effective_policy_definition"])
        settings |= {key.removeprefix("x-"): value for key, value in listed["arguments"].items()}
        if settings.get("message-ttl", MIN_TTL_MS) >= MIN_TTL_MS and "expires" not in settings:
            room, is_classic = max(1, settings.get("max-length", 4 * total) // 4), listed["type"] == "classic"
            queues.append(Queue(listed["vhost"], listed["name"], is_classic, settings.get("max-priority", 0), room))
    queues.sort(key=lambda queue: queue.room)
    for position, queue in enumerate(queues):
        queue.messages = min(queue.room, total // (len(queues) - position))
        total -= queue.messages
    require(total == 0, "the queues have no room for so many messages")
    return queues


def fill(source: Login, queue: Queue) -> None:
    with source.channel(queue.vhost) as channel:
        channel.tx_select()
        for number in range(queue.messages):
            key, properties, body = queue.message(number)
            # A blind copy takes it to the queue whatever its key is, and leaves no trace in it.
            properties["headers"]["BCC"] = [queue.name]
            channel.basic_publish("", key, body, pika.BasicProperties(**properties))
            if number % BATCH == BATCH - 1:
                channel.tx_commit()
        channel.tx_commit()


def check(target: Login, queue: Queue, window: int) -> int:
    """Reads a queue to its end, and gives the number of duplicates."""
    max_duplicates = KILLS * window + queue.is_classic * UNWRITTEN_ACKS * max(1, queue.priorities)
    copies, wrong, overtaken = Counter[int](), 0, 0
    latest: dict[int | None, int] = {}
    with target.channel(queue.vhost) as channel:
        left = channel.queue_declare(queue.name, passive=True).method.message_count or 0
        channel.basic_qos(prefetch_count=4 * BATCH)
        deliveries = channel.consume(queue.name, inactivity_timeout=PATIENCE_S)
        for _ in range(left):
            delivery, properties, body = next(deliveries)
            require(delivery is not None, f"{queue.name} has stopped delivering")
            assert delivery and properties and properties.headers
            # A quorum queue adds this when it delivers a message again.
            properties.headers.pop("x-delivery-count", None)
            number = int(properties.message_id or -1)
            given = {name: value for name, value in vars(properties).items() if value is not None}
            wrong += not 0 <= number < queue.messages or (delivery.routing_key, given, body) != queue.message(number)
            if number not in copies:
                overtaken += number < latest.get(properties.priority, 0)
                latest[properties.priority] = max(number, latest.get(properties.priority, 0))
            copies[number] += 1
            if (delivery.delivery_tag or 0) % BATCH == 0:
                channel.basic_ack(delivery.delivery_tag or 0, multiple=True)
    lost, duplicates = sum(number not in copies for number in range(queue.messages)), copies.total() - len(copies)
    judge(
        lost == wrong == 0 and duplicates <= max_duplicates,
        f"{queue.name}: {queue.messages:,} messages, {lost} lost, {wrong} changed, {overtaken} out of order, "
        f"{duplicates:,} duplicates (at most {max_duplicates:,})",
    )
    return duplicates


class Migration:
    """One `warren migrate --go`."""

    def __init__(self, options: argparse.Namespace, source: Login, target: Login, out: IO[bytes]) -> None:
        flags = f"--go --json --window {options.window} --from http://{source.http} --url http://{target.http}"
        login = {"WARREN_FROM_USER": source.user, "WARREN_FROM_PASSWORD": source.password}
        command = [options.binary, "migrate", *flags.split(), "--timeout", str(5 * PATIENCE_S)]
        self.out, self.target = out, target
        self.process = subprocess.Popen(command, stdout=out, env=login)

    def arrived(self) -> int:
        # Warren gives no count while it is opening a log.
        with contextlib.suppress(TrialError):
            return int(self.target.api("GET", "overview")["queue_totals"]["messages"])
        return 0

    def await_arrivals(self, wanted: float, total: int, victim: str) -> None:
        while (arrived := self.arrived()) < wanted:
            require(self.process.poll() is None, f"the migration ended with {self.process.returncode} at {arrived:,}")
            time.sleep(0.01)
        require(arrived < total, f"the migration was over before {victim} could be killed: use more messages")
        note(f"killing {victim} at {arrived:,} messages")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def report(self) -> Any:
        code = self.process.wait()
        self.out.seek(0)
        text = self.out.read().decode()
        require(code == 0, f"the migration ended with {code}: {text}")
        return json.loads(text)


def prepare(source: Login, definitions: Path) -> Login:
    """Loads the definitions, and gives the login of an administrator who can read every vhost."""
    require(not source.api("GET", "queues"), "RabbitMQ has queues already: give it an empty data folder")
    admin = Login(source.http, source.amqp, "migration-trial", secrets.token_hex())
    source.api("PUT", "users", admin.user, body={"password": admin.password, "tags": "administrator"})
    admin.api("POST", "definitions", body=json.loads(definitions.read_bytes()))
    everything = dict.fromkeys(["configure", "write", "read"], ".*")
    for vhost in admin.api("GET", "vhosts"):
        admin.api("PUT", "permissions", vhost["name"], admin.user, body=everything)
    return admin


def compare_definitions(source: Login, target: Login) -> None:
    theirs, ours = source.api("GET", "definitions"), target.api("GET", "definitions")
    # Warren keeps its own `guest`.
    wanted = [(name, it) for name in LISTS for it in theirs[name] if (name, it.get("name")) != ("users", "guest")]
    missing = [thing for name, thing in wanted if thing not in ours[name]]
    judge(not missing, f"{len(wanted) - len(missing)} of {len(wanted)} definitions are the same {missing or ''}")


def kills(options: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:

        def migrate() -> Migration:
            migration = Migration(options, source, target, stack.enter_context(tempfile.TemporaryFile()))
            stack.callback(migration.kill)
            return migration

        rabbit = RabbitMq(options.rabbitmq, Login(options.rabbitmq_http, options.rabbitmq_amqp))
        stack.callback(rabbit.kill)
        rabbit.start()
        source, total = prepare(rabbit.login, options.definitions), options.messages
        queues = deal(source, total)
        for queue in queues:
            fill(source, queue)
        note(f"RabbitMQ has {total:,} messages in {len(queues)} queues")
        warren = Warren(
            options.binary, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warren-measure-")))
        )
        stack.callback(warren.kill)
        target, started = Login(warren.http, warren.amqp), time.monotonic()

        migration = migrate()
        migration.await_arrivals(0.2 * total, total, "the migration")
        migration.kill()
        migration = migrate()
        migration.await_arrivals(0.45 * total, total, "Warren")
        warren.kill()
        warren.start()
        migration.await_arrivals(0.7 * total, total, "RabbitMQ")
        rabbit.kill()
        rabbit.start()
        migration.report()
        note(f"the migration took {time.monotonic() - started:.0f} s, with the restarts")

        again = migrate().report()
        judge(not again["queues"] and not again["definitions"], "one more run finds nothing to do")
        for queue in queues:
            with source.channel(queue.vhost) as channel:
                left = next(channel.consume(queue.name, inactivity_timeout=0.5))[0]
                require(left is None, f"RabbitMQ still has messages in {queue.name}")
        compare_definitions(source, target)
        rabbit.kill()
        # RabbitMQ's user, with the password that it had there.
        carried = Login(warren.http, warren.amqp, source.user, source.password)
        duplicates = sum(check(carried, queue, options.window) for queue in queues)
        note(f"{duplicates:,} duplicates in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--definitions", type=Path, required=True, metavar="FILE", help="an export to load into it")
    parser.add_argument(
        "--rabbitmq",
        required=True,
        metavar="COMMAND",
        help="runs an empty RabbitMQ in the foreground, with its management plugin, and on the same data each time",
    )
    parser.add_argument("--rabbitmq-amqp", default="127.0.0.1:5672", metavar="ADDRESS", help="default: %(default)s")
    parser.add_argument("--rabbitmq-http", default="127.0.0.1:15672", metavar="ADDRESS", help="default: %(default)s")
    parser.add_argument("--messages", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--window", type=int, default=1000, help="of the migration (default: %(default)s)")
    warnings.simplefilter("ignore", DeprecationWarning)  # pika's, of its blocking connection
    run_trials(parser, {"kills": kills})
