"""Multicast and UDP between hosts on one switch: what the sender pays, and what is made of loss."""

import re
import statistics
import urllib.request
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel

from cluster import HTTP_PORT, Cluster, Node
from history import Violation

RECEIVERS = [f"receiver-{number}" for number in range(1, 9)]
MOST_FOR_EIGHT = 1.1
RUNS = 3
LOSS_PERCENT = 2
TRANSPORTS = {
    "repaired": 'via = "multicast"\ngroup = "239.255.0.1:7400"',
    "best-effort": 'via = "multicast"\ngroup = "239.255.0.2:7400"\nmode = "best-effort"',
    "udp": 'via = "udp"',
}


class Bench:
    """A sender, and a queue on each receiver. Queues are read through another front, so the sender only sends."""

    def __init__(self, binary: Path, folder: Path) -> None:
        nodes = [Node("sender", "front router"), Node("reader", "front router"), Node("keeper", "queue catalog")]
        tables = [f'[[transport]]\nexchange = "{name}"\n{keys}\n' for name, keys in TRANSPORTS.items()]
        tables += [f'[[placement]]\nqueues = "{name}"\nnodes = ["{name}"]\n' for name in RECEIVERS]
        nodes += [Node(name, "queue") for name in RECEIVERS]
        self.cluster = Cluster(binary, folder, nodes, "replicas = 1\n" + "".join(tables))
        self.cluster.network.send_real_packets()
        self.cluster.start_all()
        self.cluster.await_whole()
        self.reader, self.sender = self.channel("reader"), self.channel("sender")
        for name in RECEIVERS:
            self.reader.queue_declare(name, durable=True)
        for name in TRANSPORTS:
            self.reader.exchange_declare(name, "fanout")

    def channel(self, front: str) -> BlockingChannel:
        return pika.BlockingConnection(pika.URLParameters(self.cluster.url(front) + "?heartbeat=0")).channel()

    def intake(self, node: str) -> dict[str, int]:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{node}:{HTTP_PORT}/metrics"
        ) as reply:
            counts = re.findall(r'warren_datagram_(\w+)_total\{[^}]*peer="sender"[^}]*\} (\d+)', reply.read().decode())
        return {name: int(count) for name, count in counts}

    def send(self, exchange: str, receivers: Sequence[str], count: int, size: Callable[[int], int]) -> dict[str, int]:
        """Waits until each receiver has every message or has counted it as missed, and gives those counts."""

        def accounted(node: str) -> int:
            intake = self.intake(node)
            return intake["messages_received"] + intake["messages_missed"]

        def has_accounted(node: str, total: int) -> bool:
            return accounted(node) >= total

        for name in receivers:
            self.reader.queue_bind(name, exchange)
        before = {name: (accounted(name), self.intake(name)["messages_missed"]) for name in receivers}
        for number in range(count):
            self.sender.basic_publish(exchange, "", str(number).ljust(size(number)).encode())
        for name, (total, _) in before.items():
            self.cluster.wait(f"{name} to account for all", partial(has_accounted, name, total + count))
        return {name: self.intake(name)["messages_missed"] - missed for name, (_, missed) in before.items()}

    def drain(self, queue: str) -> list[int]:
        numbers = []
        for _, _, body in self.reader.consume(queue, auto_ack=True, inactivity_timeout=0.3):
            if body is None:
                break
            numbers.append(int(body))
        self.reader.cancel()
        return numbers

    def cost(self, receivers: Sequence[str], size: int) -> float:
        count, before = 30_000, self.cluster.network.sent_bytes("sender")
        self.send("repaired", receivers, count, lambda _: size)
        cost = (self.cluster.network.sent_bytes("sender") - before) / count
        for name in receivers:
            self.reader.queue_unbind(name, "repaired")
            self.reader.queue_purge(name)
        return cost


def datagrams(binary: Path, folder: Path) -> list[Violation]:
    """Counts a sender's bytes for one and for eight multicast receivers, and then drops 2% of all datagrams."""
    bench, violations = Bench(binary, folder), []
    for size in [16, 256, 4096]:
        # How many messages share a datagram's header varies from run to run, and with small ones that counts.
        runs = [(bench.cost(RECEIVERS[:1], size), bench.cost(RECEIVERS, size)) for _ in range(RUNS)]
        one, eight = (statistics.median(costs) for costs in zip(*runs, strict=True))
        print(f"{size:5} byte bodies: {one:.1f} bytes a message for one receiver, {eight:.1f} for eight")
        if eight > MOST_FOR_EIGHT * one:
            violations.append(Violation("copies", f"eight receivers cost {eight / one:.2f} times one"))

    bench.cluster.network.lose_datagrams(["sender", *RECEIVERS], LOSS_PERCENT)
    count = 10_000
    for exchange in TRANSPORTS:
        missed = bench.send(exchange, RECEIVERS, count, lambda number: 5000 if number % 50 == 0 else 200)
        print(
            f"{exchange:>11}: each receiver reports {min(missed.values())} to {max(missed.values())} of {count} missed"
        )
        for name in RECEIVERS:
            got = bench.drain(name)
            if got != sorted(set(got)) or len(got) + missed[name] != count:
                violations.append(Violation("account", f"{name} got {len(got)}, and reported {missed[name]} missed"))
            if (missed[name] > 0) != (exchange == "best-effort"):
                violations.append(Violation("loss", f"{name} missed {missed[name]} by {exchange}"))
    print(f"{sum(bench.intake(name)['repairs'] for name in RECEIVERS)} datagrams were repaired")
    return violations
