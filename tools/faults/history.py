"""What clients saw, and the checker that judges it. It does no I/O and reads no clock."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# For this long after a consumer has subscribed again, its queue may still deliver to the connection that it lost.
OVERLAP_SECONDS = 5.0


class Id(NamedTuple):
    """A message: the channel that published it, and its place there."""

    channel: int
    number: int


class Published(NamedTuple):
    time: float
    message: Id
    queue: str


class Confirmed(NamedTuple):
    time: float
    message: Id


class Delivered(NamedTuple):
    """`message` is None if the body is not one that any publisher writes."""

    time: float
    message: Id | None
    queue: str
    marked: bool


class Resubscribed(NamedTuple):
    time: float
    queue: str


class Disconnected(NamedTuple):
    """`channel` is a publisher's, whose unconfirmed messages may or may not have arrived."""

    time: float
    front: str
    channel: int | None
    cause: str


class FrontKilled(NamedTuple):
    time: float
    front: str


class FrontBack(NamedTuple):
    time: float
    front: str


class Trouble(NamedTuple):
    """Wrong in itself: a nack, a return, a cancel, a closed channel, a panic, or a wait that never ended."""

    time: float
    kind: str
    text: str


Event = Published | Confirmed | Delivered | Resubscribed | Disconnected | FrontKilled | FrontBack | Trouble


@dataclass(frozen=True)
class Violation:
    kind: str
    text: str


class Checker:
    """Each queue must have one consumer at a time, and be drained by the end.

    The queues in `read_once` are not consumed while faults go on. So even a marked repeat there is a message that was
    enqueued twice, which elsewhere cannot be told from a redelivery.
    """

    def __init__(self, read_once: Iterable[str] = ()) -> None:
        self.read_once = set(read_once)
        self.published: dict[Id, Published] = {}
        self.confirmed: set[Id] = set()
        self.delivered: set[Id] = set()
        self.highest: dict[tuple[str, int], int] = defaultdict(int)
        self.resubscribed: dict[str, float] = {}
        self.dead_fronts: set[str] = set()
        self.broken_channels: set[int | None] = set()
        self.repeats = 0
        self.violations: list[Violation] = []

    def check(self, history: Iterable[Event]) -> list[Violation]:
        for event in history:
            self.take(event)
        for message, published in self.published.items():
            if message in self.confirmed and message not in self.delivered:
                self.flag("lost", f"{message} was confirmed, and {published.queue} never delivered it")
            if message not in self.confirmed and message.channel not in self.broken_channels:
                self.flag("unconfirmed", f"{message} for {published.queue} was never confirmed")
        return self.violations

    def flag(self, kind: str, text: str) -> None:
        self.violations.append(Violation(kind, text))

    def take(self, event: Event) -> None:
        match event:
            case Published():
                self.published[event.message] = event
            case Confirmed():
                if event.message in self.confirmed or event.message not in self.published:
                    self.flag("client error", f"{event.time:.3f}: a confirm for {event.message}, which awaited none")
                self.confirmed.add(event.message)
            case Delivered():
                self.take_delivery(event)
            case Resubscribed():
                self.resubscribed[event.queue] = event.time
            case Disconnected():
                self.broken_channels.add(event.channel)
                if event.front not in self.dead_fronts:
                    self.flag("client error", f"{event.time:.3f}: {event.front} dropped a client: {event.cause}")
            case FrontKilled():
                self.dead_fronts.add(event.front)
            case FrontBack():
                self.dead_fronts.discard(event.front)
            case Trouble():
                self.flag(event.kind, f"{event.time:.3f}: {event.text}")

    def take_delivery(self, event: Delivered) -> None:
        time, message, queue, marked = event
        published = self.published.get(message) if message else None
        if not message or not published or published.queue != queue:
            self.flag("invented", f"{time:.3f}: {queue} delivered {message or 'a body'} that was never sent to it")
            return
        highest = self.highest[queue, message.channel]
        # What a lost connection was sent comes back when the queue hears of the loss, perhaps behind later messages.
        may_be_late = marked and published.time < self.resubscribed.get(queue, float("-inf")) + OVERLAP_SECONDS
        if message in self.delivered:
            self.repeats += 1
            if not marked:
                self.flag("duplicated", f"{time:.3f}: {queue} repeated {message} without `redelivered`")
            elif queue in self.read_once:
                self.flag("duplicated", f"{time:.3f}: {queue} held {message} twice")
        elif message.number < highest and not may_be_late:
            self.flag("reordered", f"{time:.3f}: {queue} delivered {message} after number {highest}")
        self.delivered.add(message)
        self.highest[queue, message.channel] = max(highest, message.number)


def longest_pauses(history: Iterable[Event], starts: Sequence[float]) -> list[float]:
    """For each period, from one start to the next, the longest that a confirm which came in it had been awaited."""
    sent: dict[Id, float] = {}
    longest = [0.0] * len(starts)
    for event in history:
        if isinstance(event, Published):
            sent[event.message] = event.time
        elif isinstance(event, Confirmed) and (period := bisect(starts, event.time) - 1) >= 0:
            longest[period] = max(longest[period], event.time - sent.pop(event.message, event.time))
    return longest
