"""A blocking AMQP connection that sends whatever it is told to, and keeps whatever comes back."""

import socket
import struct
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from codec import WITH_CONTENT, Fields, decode_header, decode_method, encode_header, encode_method

REPLY_TIMEOUT_SECONDS = 20
"""A broker that is silent for this long has hung."""

_METHOD, _HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_FRAME_MAX = 8192
_CAPABILITIES = {"consumer_cancel_notify": True, "basic.nack": True, "publisher_confirms": True}


@dataclass
class Event:
    """A method from the broker. A message's properties and body are among its fields."""

    method: str
    fields: Fields


class Connection:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._socket = socket.create_connection((parts.hostname, parts.port or 5672), REPLY_TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self.is_open = True
        self.channels: set[int] = set()
        self.events: defaultdict[int, list[Event]] = defaultdict(list)
        """What came on each channel, unless `call` returned it."""

        login = f"\0{unquote(parts.username or 'guest')}\0{unquote(parts.password or 'guest')}"
        start = {
            "properties": {"capabilities": _CAPABILITIES},
            "mechanism": "PLAIN",
            "response": login,
            "locale": "en_US",
        }
        self._socket.sendall(b"AMQP\0\0\x09\x01")
        self._await(0, {"connection.start"})
        self.send(0, "connection.start-ok", start)
        self._await(0, {"connection.tune"})
        self.send(0, "connection.tune-ok", {"channel_max": 64, "frame_max": _FRAME_MAX})
        if not self.call(0, "connection.open", {"vhost": unquote(parts.path[1:]) or "/"}):
            raise ConnectionError(f"{parts.hostname}:{parts.port} refused the login or the vhost: {self.events[0]}")

    def send(self, channel: int, method: str, fields: Fields) -> None:
        frames = [(_METHOD, encode_method(method, fields))]
        if method in WITH_CONTENT:
            body, size = fields.get("body", "").encode("latin-1"), _FRAME_MAX - 8
            frames.append((_HEADER, encode_header(len(body), fields.get("properties", {}))))
            frames += [(_BODY, body[start : start + size]) for start in range(0, len(body), size)]
        data = b"".join(
            struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce" for kind, payload in frames
        )
        try:
            self._socket.sendall(data)
        except OSError as error:
            self._lose(error)

    def call(self, channel: int, method: str, fields: Fields) -> Event | None:
        """Sends a method and returns its reply, or None if the channel or the connection closes first."""
        if method == "channel.open":
            self.channels.add(channel)
        self.send(channel, method, fields)
        reply = self._await(channel, {method + "-ok", method + "-empty"})
        if method == "channel.close":
            self.channels.discard(channel)
        elif method == "connection.close":
            self._shut()
        return reply

    def _await(self, channel: int, wanted: set[str]) -> Event | None:
        while self.is_open and (channel == 0 or channel in self.channels):
            try:
                source, event = self._read_event()
            except OSError as error:
                self._lose(error)
                break
            if source == channel and event.method in wanted:
                return event
            self.events[source].append(event)
            if event.method == "channel.close":
                self.channels.discard(source)
                self.send(source, "channel.close-ok", {})
            elif event.method == "connection.close":
                self.send(0, "connection.close-ok", {})
                self._shut()
        return None

    def _read_event(self) -> tuple[int, Event]:
        channel, payload = self._read_frame()
        method, fields = decode_method(payload)
        if method in WITH_CONTENT:
            size, fields["properties"] = decode_header(self._read_frame()[1])
            body = b""
            while len(body) < size:
                body += self._read_frame()[1]
            fields["body"] = body.decode("latin-1")
        return channel, Event(method, fields)

    def _read_frame(self) -> tuple[int, bytes]:
        while True:
            kind, channel, size = struct.unpack(">BHI", self._read(7))
            payload = self._read(size + 1)[:-1]
            if kind != _HEARTBEAT:
                return channel, payload

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data

    def _lose(self, error: OSError) -> None:
        if self.is_open:
            self.events[0].append(Event("no reply" if isinstance(error, TimeoutError) else "connection lost", {}))
            self._shut()

    def _shut(self) -> None:
        self.is_open = False
        self.channels.clear()
        self._input.close()
        self._socket.close()
