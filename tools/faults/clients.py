"""Publishers and consumers that record what they see. They are pika's, on one thread of their own."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel
from pika.connection import Connection
from pika.spec import Basic

from cluster import PATIENCE_SECONDS, Cluster
from history import Confirmed, Delivered, Disconnected, Event, Id, Published, Resubscribed, Trouble

TICK_SECONDS = 0.01
# A publisher sends no more while this many messages await their confirms.
UNCONFIRMED_LIMIT = 2000
PREFETCH = 1000
# A consumer leaves this many deliveries unacknowledged, so that some tags have to outlive every fault.
HELD = 5
# A drain gives up, and leaves the rest to the checker, when nothing has come for this long.
DRAIN_SILENCE_SECONDS = 10
PERSISTENT = pika.BasicProperties(delivery_mode=2)

Body = Callable[[Id], bytes]


def short_body(message: Id) -> bytes:
    return b"%d %d " % message


def varied_body(message: Id) -> bytes:
    """Up to 1 KiB or so, now and then some hundred times more, and different throughout for each message."""
    return short_body(message) * (20_000 if message.number % 499 == 0 else 1 + message.number**2 % 127)


class Clients:
    """The controlling thread's handle on them all."""

    def __init__(self, cluster: Cluster, body: Body) -> None:
        self.cluster, self.body = cluster, body
        self.history: list[Event] = []
        self.loop = IOLoop()
        self.publishers: list[Publisher] = []
        self.consumers: list[Consumer] = []
        self.channels = itertools.count(1)
        self.sent_at: dict[Id, float] = {}
        self.delivered: set[Id] = set()
        self.owed: set[Id] = set()
        self.last_delivery = 0.0
        self.began = time.monotonic()
        self.thread = threading.Thread(target=self.loop.start, daemon=True)
        self.thread.start()

    def now(self) -> float:
        return time.monotonic() - self.began

    def declare(self, queues: Sequence[str]) -> None:
        with pika.BlockingConnection(pika.URLParameters(self.cluster.url(self.cluster.having("front")[0]))) as link:
            channel = link.channel()
            for queue in queues:
                channel.queue_declare(queue, durable=True)

    def publish(self, front: str, queues: Sequence[str], rate: float) -> "Publisher":
        self.publishers.append(Publisher(self, front, queues, rate))
        return self.publishers[-1]

    def consume(self, front: str, queue: str, rate: float = float("inf")) -> None:
        self.consumers.append(Consumer(self, front, queue, rate))

    def await_confirms(self) -> None:
        """Waits until every publisher has had a new message confirmed by every queue."""
        start = self.now()
        self.cluster.wait("confirms", lambda: all(min(it.proven.values()) > start for it in self.publishers))

    def await_flow(self) -> None:
        """Also waits until every consumer has got a new message."""
        start = self.now()
        self.await_confirms()
        self.cluster.wait("deliveries", lambda: all(consumer.proven > start for consumer in self.consumers))

    def drain(self, front: str, unread: Sequence[str] = ()) -> None:
        """Stops publishing, and takes all that is left, also from the queues that have had no consumer."""
        for publisher in self.publishers:
            publisher.rate = 0
        self.cluster.wait("the last confirms", lambda: not any(publisher.unconfirmed for publisher in self.publishers))
        for consumer in self.consumers:
            consumer.rate = float("inf")
        for queue in unread:
            self.consume(front, queue)
        self.last_delivery = self.now()
        # The last short silence is for what should not come at all.
        while self.now() - self.last_delivery < (DRAIN_SILENCE_SECONDS if self.owed else 1):
            time.sleep(0.1)

    def stop(self) -> None:
        self.loop.add_callback_threadsafe(self.loop.stop)
        self.thread.join(PATIENCE_SECONDS)


class Client:
    """One connection with one channel. When it is lost, the client goes on through the next front."""

    def __init__(self, clients: Clients, front: str, rate: float) -> None:
        self.clients, self.front, self.rate = clients, front, rate
        self.channel: Channel | None = None
        self.publishing_as: int | None = None
        self.allowance, self.last_tick = 0.0, clients.now()
        clients.loop.add_callback_threadsafe(self.connect)
        clients.loop.add_callback_threadsafe(self.tick)

    def record(self, event: Event) -> None:
        self.clients.history.append(event)

    def complain(self, text: str) -> None:
        self.record(Trouble(self.clients.now(), "client error", f"{self.front}: {text}"))

    def connect(self) -> None:
        pika.SelectConnection(
            pika.URLParameters(self.clients.cluster.url(self.front)),
            on_open_callback=self.on_open,
            on_open_error_callback=self.on_lost,
            on_close_callback=self.on_lost,
            custom_ioloop=self.clients.loop,
        )

    def on_open(self, connection: Connection) -> None:
        connection.channel(on_open_callback=self.on_channel)

    def on_lost(self, _connection: object, cause: BaseException) -> None:
        self.record(Disconnected(self.clients.now(), self.front, self.publishing_as, repr(cause)))
        self.channel = None
        fronts = self.clients.cluster.having("front")
        self.front = fronts[(fronts.index(self.front) + 1) % len(fronts)]
        self.clients.loop.call_later(TICK_SECONDS, self.connect)

    def on_channel(self, channel: Channel) -> None:
        channel.add_on_close_callback(self.on_channel_closed)
        self.begin(channel)
        self.channel = channel

    def on_channel_closed(self, _channel: Channel, cause: Exception) -> None:
        self.channel = None
        if isinstance(cause, pika.exceptions.ChannelClosedByBroker):
            self.complain(repr(cause))

    def tick(self) -> None:
        now = self.clients.now()
        self.allowance = min(self.allowance % 1 + self.rate * (now - self.last_tick + 1e-9), UNCONFIRMED_LIMIT)
        self.last_tick = now
        if self.channel and self.channel.is_open:
            self.work(self.channel, int(self.allowance))
        self.clients.loop.call_later(TICK_SECONDS, self.tick)

    def begin(self, channel: Channel) -> None:
        raise NotImplementedError

    def work(self, channel: Channel, allowance: int) -> None:
        raise NotImplementedError


class Publisher(Client):
    """Sends `rate` messages a second to its queues in turn, whether or not earlier ones have been confirmed."""

    def __init__(self, clients: Clients, front: str, queues: Sequence[str], rate: float) -> None:
        self.queues = queues
        self.count = 0
        self.unconfirmed: dict[int, Published] = {}
        # For each queue, when the newest of its confirmed messages was sent.
        self.proven = dict.fromkeys(queues, 0.0)
        super().__init__(clients, front, rate)

    def begin(self, channel: Channel) -> None:
        self.publishing_as, self.count, self.unconfirmed = next(self.clients.channels), 0, {}
        channel.add_on_return_callback(lambda _channel, method, *_: self.complain(f"a return: {method}"))
        channel.confirm_delivery(self.on_verdict)

    def work(self, channel: Channel, allowance: int) -> None:
        assert self.publishing_as
        for _ in range(min(allowance, UNCONFIRMED_LIMIT - len(self.unconfirmed))):
            self.count += 1
            message, queue = Id(self.publishing_as, self.count), self.queues[self.count % len(self.queues)]
            self.unconfirmed[self.count] = published = Published(self.clients.now(), message, queue)
            self.record(published)
            self.clients.sent_at[message] = published.time
            channel.basic_publish("", queue, self.clients.body(message), PERSISTENT, mandatory=True)

    def on_verdict(self, frame: Any) -> None:
        verdict, tag = frame.method, frame.method.delivery_tag
        numbers = list(itertools.takewhile(lambda it: it < tag, self.unconfirmed)) if verdict.multiple else []
        for number in [*numbers, tag]:
            published = self.unconfirmed.pop(number, None)
            if not published or not isinstance(verdict, Basic.Ack):
                self.complain(f"{verdict.NAME} for {published or 'a message that awaited no verdict'}")
                continue
            self.record(Confirmed(self.clients.now(), published.message))
            self.proven[published.queue] = max(self.proven[published.queue], published.time)
            if published.message not in self.clients.delivered:
                self.clients.owed.add(published.message)


class Consumer(Client):
    """Acknowledges up to `rate` messages a second."""

    def __init__(self, clients: Clients, front: str, queue: str, rate: float) -> None:
        self.queue = queue
        self.tags: deque[int] | None = None
        # When the newest message that it has got was sent.
        self.proven = 0.0
        super().__init__(clients, front, rate)

    def begin(self, channel: Channel) -> None:
        if self.tags is not None:
            self.record(Resubscribed(self.clients.now(), self.queue))
        self.tags = deque()
        channel.add_on_cancel_callback(lambda _: self.complain(f"the consumer of {self.queue} was cancelled"))
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(self.queue, self.on_delivery)

    def work(self, channel: Channel, allowance: int) -> None:
        assert self.tags is not None
        if due := [self.tags.popleft() for _ in range(min(allowance, len(self.tags) - HELD))]:
            channel.basic_ack(due[-1], multiple=True)

    def on_delivery(self, _channel: Channel, method: Any, _properties: object, body: bytes) -> None:
        assert self.tags is not None
        clients, message = self.clients, self.identify(body)
        clients.last_delivery = clients.now()
        self.record(Delivered(clients.last_delivery, message, self.queue, method.redelivered))
        self.tags.append(method.delivery_tag)
        if message:
            self.proven = max(self.proven, clients.sent_at.get(message, 0))
            clients.delivered.add(message)
            clients.owed.discard(message)

    def identify(self, body: bytes) -> Id | None:
        try:
            channel, number, _ = body.split(b" ", 2)
            message = Id(int(channel), int(number))
        except ValueError:
            return None
        return message if body == self.clients.body(message) else None
