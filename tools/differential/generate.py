"""Random scripts. The same seed always gives the same one.

A few names are used over and over, so that steps meet. The generator remembers roughly what it has declared, so that
most steps succeed, and avoids what AMQP lets a broker decide: it gives consumers of one queue different priorities,
lets times to live be zero or long, and has a channel with a shared prefetch consume from one queue, with acks.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from codec import Fields
from script import Step

T = TypeVar("T")

QUEUES = ["$q0", "$q1", "$q2", "$q3"]
EXCHANGES = ["$x0", "$x1", "$x2"]
PLACES = [(0, 1), (0, 2), (1, 1)]
REPLY_TO = "amq.rabbitmq.reply-to"

_KEYS = ["", "a", "b", "a.b", "a.b.c", "a..c", *QUEUES[:2]]
_PATTERNS = [*_KEYS[:4], "#", "#", "*", "a.*", "a.#", "#.c", "*.#.*", "$q0"]
_VALUES = [1, {"@l": 1}, {"@B": 1}, 2, 1.0, {"@f": 1.0}, "1", {"@x": "1"}, True, None, [1], {"k": 1}, {"@T": 1}]
_ODD_VALUES = [-1, 0, 256, {"@l": 2**40}, {"@s": 1}, 1.5, "", "text", "5", True, None, [], {"k": 1}, {"@x": "a"}]
_QUEUE_ARGUMENTS = [
    "x-message-ttl",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-single-active-consumer",
    "x-queue-type",
    "x-queue-mode",
    "x-queue-version",
    "x-max-age",
    "x-unknown",
]


def generate(seed: int, length: int) -> list[Step]:
    generator = _Generator(seed)
    steps = list(generator.opening())
    while len(steps) < length:
        steps += generator.next_steps()
    return steps[:length]


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.mistakes = self.pick(0.0, 0.03, 0.15)
        self.quorum_share = self.pick(0.0, 0.0, 0.5)
        self.shared_prefetch = self.quorum_share == 0 and self.chance(0.2)
        self.place = PLACES[0]
        self.queues: dict[str, Fields] = {}
        self.owners: dict[str, int] = {}
        self.exchanges: dict[str, Fields] = {}
        self.bindings: list[Step] = []
        self.consumers: list[Step] = []
        self.modes: dict[tuple[int, int], str] = {}
        self.uncommitted: set[tuple[int, int]] = set()
        self.messages = 0
        actions: dict[Callable[[], Iterator[Step]], float] = {
            self.declare_queue: 3,
            self.declare_exchange: 2,
            self.bind: 4,
            self.unbind: 1.5,
            self.remove: 2.5,
            self.publish: 22,
            self.get: 9,
            self.consume: 4,
            self.cancel: 2,
            self.settle: 14,
            self.qos: 2,
            self.change_mode: 2,
            self.close: 1.5,
            self.call_by_direct_reply: 0.4,
            self.use_server_named_queue: 0.4,
        }
        self.actions = list(actions)
        self.weights = [weight * self.pick(0.3, 1, 1, 2) for weight in actions.values()]

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def slip(self) -> bool:
        """Whether to make a mistake."""
        return self.chance(self.mistakes)

    def flags(self, **chances: float) -> Fields:
        return {name: True for name, chance in chances.items() if self.chance(chance)}

    def some(self, chance: float, choices: dict[str, list[Any]]) -> Fields:
        return {name: self.pick(*values) for name, values in choices.items() if self.chance(chance)}

    def step(self, method: str, fields: Fields) -> Step:
        if method == "basic.publish" and self.modes.get(self.place) == "tx.select":
            self.uncommitted.add(self.place)
        elif method in ("tx.commit", "tx.rollback"):
            self.uncommitted.discard(self.place)
        return Step(*self.place, method, fields)

    def queue(self) -> str:
        usable = [name for name in self.queues if self.owners.get(name, self.place[0]) == self.place[0]]
        return self.pick(*QUEUES, "") if self.slip() or not usable else self.pick(*usable)

    def exchange(self) -> str:
        return self.pick(*EXCHANGES, "") if self.slip() or not self.exchanges else self.pick(*self.exchanges)

    def opening(self) -> Iterator[Step]:
        for action in [self.declare_exchange] * 3 + [self.declare_queue] * 4 + [self.bind] * 5:
            yield from action()

    def next_steps(self) -> Iterator[Step]:
        if self.chance(0.4):
            self.place = self.pick(*PLACES)
        action = self.random.choices(self.actions, self.weights)[0]
        if action not in (self.publish, self.get, self.settle, self.qos):
            # Warren routes a transaction as it commits, so none stays open while definitions may change.
            yield from (Step(*place, "tx.commit") for place in sorted(self.uncommitted))
            self.uncommitted.clear()
        yield from action()

    def declare_queue(self) -> Iterator[Step]:
        name = self.pick(*[name for name in QUEUES if name not in self.queues] or QUEUES)
        fields = self.queues.get(name) or self.new_queue(name)
        if self.slip():
            fields = self.pick(self.new_queue(name), fields | self.flags(exclusive=0.5, auto_delete=0.5))
        elif self.slip():
            odd = {self.pick(*_QUEUE_ARGUMENTS): self.pick(*_ODD_VALUES)}
            fields = fields | {"arguments": fields["arguments"] | odd}
        elif self.slip():
            name, fields = self.pick(("amq.$q", fields), (name, {"passive": True}))
        elif name not in self.queues:
            self.queues[name] = fields
            if fields.get("exclusive"):
                self.owners[name] = self.place[0]
        yield self.step("queue.declare", {"queue": name, **fields, **self.flags(nowait=0.05)})

    def new_queue(self, name: str) -> Fields:
        arguments = self.some(0.2, {"x-max-length": [0, 1, 2, 3], "x-overflow": ["drop-head", "reject-publish"]})
        arguments |= self.some(0.08, {"x-max-length-bytes": [4, 10], "x-single-active-consumer": [True]})
        arguments |= self.some(0.06, {"x-message-ttl": [0, 600_000], "x-expires": [600_000]})
        # With no room at all, a message may be too old and too many at once, and either is a reason to die.
        if arguments.get("x-max-length") != 0 and self.chance(0.5):
            arguments["x-dead-letter-exchange"] = self.pick("", *EXCHANGES)
            keys = _KEYS if arguments["x-dead-letter-exchange"] else QUEUES
            arguments |= self.some(0.6, {"x-dead-letter-routing-key": [*keys]})
        if self.quorum_share and name == QUEUES[-1]:
            return {"durable": True, "arguments": {}}
        if self.chance(self.quorum_share):
            if "x-dead-letter-exchange" in arguments:
                # RabbitMQ would carry the delivery count on into another quorum queue, so they end in a plain one.
                arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": QUEUES[-1]}
            arguments |= self.some(0.5, {"x-delivery-limit": [0, 1, 2]})
            return {"durable": True, "arguments": arguments | {"x-queue-type": "quorum"}}
        arguments |= self.some(0.15, {"x-max-priority": [1, 5], "x-overflow": ["reject-publish-dlx"]})
        return {**self.flags(durable=0.6, exclusive=0.1, auto_delete=0.12), "arguments": arguments}

    def declare_exchange(self) -> Iterator[Step]:
        name = self.pick(*[name for name in EXCHANGES if name not in self.exchanges] or EXCHANGES)
        new = {
            "type": self.pick("direct", "fanout", "topic", "headers"),
            **self.flags(durable=0.5, auto_delete=0.15, internal=0.05),
            "arguments": self.some(0.3, {"alternate-exchange": [*EXCHANGES]}),
        }
        fields = self.exchanges.get(name, new)
        if self.slip():
            odd = {"arguments": {"alternate-exchange": self.pick(*_ODD_VALUES)}}
            fields = fields | self.pick(new, odd, {"type": "no-such-type"}, {"passive": True})
        elif self.slip():
            name = self.pick("", "amq.direct", "amq.$x")
        else:
            self.exchanges[name] = fields
        yield self.step("exchange.declare", {"exchange": name, **fields, **self.flags(nowait=0.05)})

    def bind(self) -> Iterator[Step]:
        source = self.exchange()
        fields: Fields = {"key": self.pick(*_PATTERNS)}
        if self.exchanges.get(source, {}).get("type") == "headers":
            modes = _ODD_VALUES if self.slip() else ["all", "any", "all-with-x", "any-with-x"]
            fields["arguments"] = self.headers() | self.some(0.8, {"x-match": [*modes]})
        if self.chance(0.2):
            self.bindings.append(
                self.step("exchange.bind", {"source": source, "destination": self.exchange(), **fields})
            )
        else:
            self.bindings.append(self.step("queue.bind", {"exchange": source, "queue": self.queue(), **fields}))
        yield self.bindings[-1]

    def headers(self) -> Fields:
        return self.some(0.4, {"h": _VALUES, "i": [1, 2, None], "x-j": [1, 2]})

    def unbind(self) -> Iterator[Step]:
        if self.bindings:
            bind = self.pick(*self.bindings)
            yield self.step(bind.method.replace("bind", "unbind"), bind.fields | ({"key": "z"} if self.slip() else {}))

    def remove(self) -> Iterator[Step]:
        match self.pick("purge", "queue", "exchange"):
            case "purge":
                yield self.step("queue.purge", {"queue": self.queue(), **self.flags(nowait=0.1)})
            case "queue":
                name, conditions = self.queue(), self.flags(if_unused=0.2, if_empty=0.2)
                yield self.step("queue.delete", {"queue": name, **conditions})
                if not conditions:
                    self.queues.pop(name, None)
                    self.owners.pop(name, None)
            case _:
                name, conditions = self.exchange(), self.flags(if_unused=0.3)
                yield self.step("exchange.delete", {"exchange": name, **conditions})
                if not conditions:
                    self.exchanges.pop(name, None)

    def publish(self) -> Iterator[Step]:
        exchange = "" if self.chance(0.5) else self.exchange()
        keys = _KEYS if exchange else QUEUES
        for _ in range(self.pick(1, 1, 2, 3)):
            properties = self.some(0.3, {"delivery_mode": [1, 2, 2], "priority": [0, 1, 4, 5, 9]})
            properties |= self.some(0.06, {"expiration": ["0", "600000"], "user_id": ["guest"], "timestamp": [7]})
            properties |= self.some(0.04, {"message_id": ["m"], "reply_to": ["r"], "content_type": ["", "\xff"]})
            if properties.get("expiration") == "0":
                # RabbitMQ is late to expire a message that its priority takes to the head.
                properties.pop("priority", None)
            if self.chance(0.5):
                copies = [[self.pick(*keys), self.pick(1, *keys)], []]
                properties["headers"] = self.headers() | self.some(0.2, {"CC": copies, "BCC": copies[:1]})
            if self.slip() and self.chance(0.3):
                properties |= self.pick(
                    {"expiration": self.pick("", "-1", "soon", "1.5", "99999999999999")},
                    {"user_id": "nobody"},
                    {"reply_to": REPLY_TO},
                    {"headers": {self.pick("CC", "BCC"): self.pick(*_ODD_VALUES)}},
                )
            self.messages += 1
            fields = {"exchange": exchange, "key": self.pick(*keys), **self.flags(mandatory=0.3)}
            yield self.step("basic.publish", {**fields, "properties": properties, "body": f"m{self.messages}"})
        if self.modes.get(self.place) == "tx.select" and self.chance(0.6):
            yield self.step(self.pick("tx.commit", "tx.commit", "tx.rollback"), {})

    def get(self) -> Iterator[Step]:
        yield self.step("basic.get", {"queue": self.queue(), **self.flags(no_ack=0.25)})

    def consume(self) -> Iterator[Step]:
        queue = QUEUES[PLACES.index(self.place)] if self.shared_prefetch else self.queue()
        number = len(self.consumers)
        fields: Fields = {
            "queue": queue,
            "consumer": f"c{number}",
            **self.flags(no_ack=0 if self.shared_prefetch else 0.2, exclusive=0.07, nowait=0.05),
        }
        if self.slip():
            fields["arguments"] = {"x-priority": self.pick("high", 1.5, True)}
        elif not queue or any(other.fields["queue"] == queue for other in self.consumers):
            fields["arguments"] = {"x-priority": self.pick(-1, 1) * (number + 1)}
        self.consumers.append(self.step("basic.consume", fields))
        yield from [self.consumers[-1]] * (2 if self.slip() else 1)

    def cancel(self) -> Iterator[Step]:
        if self.consumers:
            consume = self.pick(*self.consumers)
            self.place = (consume.connection, consume.channel)
            yield self.step("basic.cancel", {"consumer": consume.fields["consumer"], **self.flags(nowait=0.1)})

    def settle(self) -> Iterator[Step]:
        which = {"tag": self.pick(0, 999)} if self.slip() else {"nth": self.random.randrange(4)}
        yield self.pick(
            self.step("basic.ack", which | self.flags(multiple=0.3)),
            self.step("basic.nack", which | self.flags(multiple=0.3, requeue=0.5)),
            self.step("basic.reject", which | self.flags(requeue=0.4)),
        )
        if self.chance(0.05):
            yield self.step("basic.recover", {"requeue": not self.slip()})
        if self.modes.get(self.place) == "tx.select" and self.chance(0.6):
            yield self.step(self.pick("tx.commit", "tx.rollback"), {})

    def qos(self) -> Iterator[Step]:
        shared = {"global": True} if self.shared_prefetch and self.chance(0.7) else {}
        yield self.step("basic.qos", {"count": self.pick(0, 1, 1, 2), **shared, **self.flags(size=self.mistakes)})

    def change_mode(self) -> Iterator[Step]:
        if self.slip():
            yield self.step(self.pick("confirm.select", "tx.select", "tx.commit", "tx.rollback", "channel.flow"), {})
        else:
            yield self.step(
                self.modes.setdefault(self.place, self.pick("confirm.select", "confirm.select", "tx.select")), {}
            )

    def close(self) -> Iterator[Step]:
        self.modes.pop(self.place, None)
        yield self.step("connection.close" if self.chance(0.2) else "channel.close", {"code": 200})

    def call_by_direct_reply(self) -> Iterator[Step]:
        queue = self.queue()
        yield self.step("basic.consume", {"queue": REPLY_TO, "consumer": "replies", "no_ack": not self.slip()})
        yield self.step("basic.publish", {"key": queue, "properties": {"reply_to": REPLY_TO}, "body": "request"})
        self.place = self.pick(*PLACES)
        yield self.step("basic.get", {"queue": queue})
        yield self.step("basic.publish", {"reply": True, "body": "reply", **self.flags(mandatory=0.5)})

    def use_server_named_queue(self) -> Iterator[Step]:
        yield self.step("queue.declare", {"exclusive": True})
        yield self.step("queue.bind", {"exchange": self.exchange(), "key": self.pick("#", "a", "")})
        yield from self.publish()
        yield self.step("basic.get", {})
