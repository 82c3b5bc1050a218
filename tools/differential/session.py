"""One run of a script on one broker, and what it let a client see.

Only what AMQP leaves open is taken out of that: the names that a broker makes up, the time of a death, the order of
a table's fields, how confirms are grouped, and the order between different consumers' deliveries.
So is one deliberate difference: RabbitMQ counts whoever holds a message of a quorum queue as its consumer.
"""

import json
import re
import secrets
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from client import Connection, Event
from codec import METHODS, Fields
from script import Step

View = dict[str, Any]

_PROBE_CHANNEL = 60
_MONITOR = -1
"""A connection of its own, for looking at queues that are not exclusive."""
_MADE_UP = re.compile(r"(amq\.gen-|amq\.ctag-|amq\.rabbitmq\.reply-to\.)[\w+/=.-]+")


@dataclass
class _Held:
    """A delivery that may be settled."""

    tag: int
    step: int


class _Channel:
    def __init__(self) -> None:
        self.held: list[_Held] = []
        self.confirmed: set[int] = set()
        self.no_ack: set[str] = set()


class Session:
    def __init__(self, url: str) -> None:
        self._url = url
        self._prefix = f"differential-{secrets.token_hex(4)}-"
        self._connections: dict[int, Connection] = {}
        self._channels: defaultdict[tuple[int, int], _Channel] = defaultdict(_Channel)
        self._queues: dict[str, int] = {}
        """The queues that may exist, and a connection that can look at each."""
        self._quorum_queues: set[str] = set()
        self._uncounted: set[str] = set()
        """The quorum queues that may have had a get or a cancel, whose consumers are not compared."""
        self._exchanges: set[str] = set()
        self._aliases: dict[str, str] = {}
        self._reply_to = "amq.rabbitmq.reply-to.nobody"
        self._steps = 0
        self._last: Step | None = None

    def perform(self, step: Step) -> None:
        """Takes a step. What follows from it shows in `look`, until the next."""
        self._remember_step()
        self._steps, self._last = self._steps + 1, step
        if step.channel not in self._connection(step.connection).channels:
            self._channels.pop((step.connection, step.channel), None)
        connection = self._open(step.connection, step.channel)
        channel = self._channels[step.connection, step.channel]
        fields: Fields = json.loads(json.dumps(step.fields).replace("$", self._prefix))
        if "nth" in fields:
            if not channel.held:
                return
            fields["tag"] = self._take_tag(channel, fields["nth"], fields.get("multiple", False))
        if fields.get("reply"):
            fields["key"] = self._reply_to
        self._note(step, fields, channel)

        number = 0 if step.method.startswith("connection.") else step.channel
        if fields.get("nowait") or step.method + "-ok" not in METHODS:
            connection.send(number, step.method, fields)
        elif reply := connection.call(number, step.method, fields):
            connection.events[number].append(reply)
            if reply.method == "queue.declare-ok":
                self._queues[reply.fields["queue"]] = step.connection
                reply.fields = {"queue": reply.fields["queue"], **self._counts(reply)}

    def look(self) -> View:
        """Everything that has come since the last step, by channel, and the size of each queue now."""
        if self._last:
            self._flush(self._last.connection, self._last.channel)
        view: View = {f"queue {name}": counts for name in list(self._queues) if (counts := self._probe(name))}
        for number, connection in self._connections.items():
            for channel in sorted(connection.channels - {_PROBE_CHANNEL}):
                self._flush(number, channel)
            for channel, events in connection.events.items():
                if events and channel != _PROBE_CHANNEL:
                    view |= _sort_out(f"{number}.{channel}", events, self._channels[number, channel].confirmed)
        text = _MADE_UP.sub(self._alias, json.dumps(view).replace(self._prefix, "$"))
        return dict(json.loads(text, object_hook=_without_death_time))

    def close(self) -> None:
        """Deletes what the script declared."""
        for connection in self._connections.values():
            if connection.is_open:
                connection.call(0, "connection.close", {})
        for kind, names in (("queue", list(self._queues)), ("exchange", list(self._exchanges))):
            for name in names:
                self._open(_MONITOR, _PROBE_CHANNEL).call(_PROBE_CHANNEL, f"{kind}.delete", {kind: name})
        self._connection(_MONITOR).call(0, "connection.close", {})

    def _connection(self, number: int) -> Connection:
        if number not in self._connections or not self._connections[number].is_open:
            self._connections[number] = Connection(self._url)
        return self._connections[number]

    def _open(self, number: int, channel: int) -> Connection:
        connection = self._connection(number)
        if channel not in connection.channels:
            connection.call(channel, "channel.open", {})
        return connection

    def _flush(self, number: int, channel: int) -> None:
        """Makes a round trip that changes nothing."""
        if channel in self._connections[number].channels:
            self._connections[number].call(channel, "basic.cancel", {"consumer": "no such consumer"})

    def _probe(self, name: str) -> Fields | None:
        number = self._queues[name]
        number = number if self._connections[number].is_open else _MONITOR
        connection = self._open(number, _PROBE_CHANNEL)
        if reply := connection.call(_PROBE_CHANNEL, "queue.declare", {"queue": name, "passive": True}):
            return self._counts(reply)
        refusal = connection.events[_PROBE_CHANNEL][-1].fields if connection.events[_PROBE_CHANNEL] else {}
        if refusal.get("code") == 404:
            del self._queues[name]
            return None
        return {"refused": refusal.get("code")}

    def _counts(self, declared: Event) -> Fields:
        names = ["messages"] if declared.fields["queue"] in self._uncounted else ["messages", "consumers"]
        return {name: declared.fields[name] for name in names}

    def _note(self, step: Step, fields: Fields, channel: _Channel) -> None:
        if step.method == "exchange.declare" and fields["exchange"].startswith(self._prefix):
            self._exchanges.add(fields["exchange"])
        elif step.method == "queue.declare" and fields.get("queue", "").startswith(self._prefix):
            self._queues.setdefault(fields["queue"], step.connection)
            if fields.get("arguments", {}).get("x-queue-type") == "quorum":
                self._quorum_queues.add(fields["queue"])
        elif step.method in ("basic.get", "basic.cancel"):
            self._uncounted |= self._quorum_queues & {fields["queue"]} if fields.get("queue") else self._quorum_queues
        elif step.method == "basic.consume" and fields.get("no_ack"):
            channel.no_ack.add(fields["consumer"])
        elif step.method == "basic.recover":
            channel.held.clear()

    def _remember_step(self) -> None:
        for number, connection in self._connections.items():
            for channel_number, events in connection.events.items():
                channel = self._channels[number, channel_number]
                for event in sorted(events, key=lambda event: event.fields.get("consumer", "")):
                    self._remember(event, channel)
                channel.confirmed |= _confirms(events, channel.confirmed).keys()
            connection.events.clear()

    def _remember(self, event: Event, channel: _Channel) -> None:
        got = event.method == "basic.get-ok" and self._last and not self._last.fields.get("no_ack")
        if got or (event.method == "basic.deliver" and event.fields["consumer"] not in channel.no_ack):
            channel.held.append(_Held(event.fields["tag"], self._steps))
        if (reply_to := event.fields.get("properties", {}).get("reply_to", "")).startswith("amq.rabbitmq.reply-to."):
            self._reply_to = reply_to

    @staticmethod
    def _take_tag(channel: _Channel, nth: int, multiple: bool) -> int:
        chosen = channel.held[nth % len(channel.held)]
        # Brokers may number one step's deliveries differently, so settling many takes in all of that step.
        taken = [held for held in channel.held if held is chosen or (multiple and held.step <= chosen.step)]
        channel.held = [held for held in channel.held if held not in taken]
        return max(held.tag for held in taken)

    def _alias(self, name: re.Match[str]) -> str:
        return self._aliases.setdefault(name[0], f"{name[1]}<{len(self._aliases)}>")


def _confirms(events: list[Event], before: set[int]) -> dict[int, str]:
    verdicts: dict[int, str] = {}
    for event in events:
        if event.method in ("basic.ack", "basic.nack"):
            last = event.fields["tag"]
            for tag in range(1, last) if event.fields["multiple"] else ():
                if tag not in before:
                    verdicts.setdefault(tag, event.method)
            verdicts[last] = "confirmed twice" if last in before or last in verdicts else event.method
    return verdicts


def _sort_out(place: str, events: list[Event], confirmed: set[int]) -> View:
    """A channel's events, as sequences whose order means something."""
    view: defaultdict[str, list[Any]] = defaultdict(list)
    for event in events:
        fields = dict(event.fields)
        if event.method == "basic.deliver":
            view[f"{place} delivery tags"].append(fields.pop("tag"))
        if event.method in ("basic.deliver", "basic.cancel"):
            view[f"{place} consumer {fields.pop('consumer')}"].append([event.method, fields])
        elif event.method in ("basic.ack", "basic.nack"):
            # A return must come before its confirm, so the first confirm keeps its place among the replies.
            view[place] += [] if "confirms" in view[place] else ["confirms"]
        else:
            view[place].append([event.method, fields])
    if verdicts := _confirms(events, confirmed):
        view[f"{place} confirms"] = sorted(verdicts.items())
    return view


def _without_death_time(table: Fields) -> Fields:
    if {"time", "reason", "queue"} <= table.keys():
        table["time"] = dict.fromkeys(table["time"], "<time>")
    return table
