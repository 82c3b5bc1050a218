"""AMQP 0-9-1 methods and properties, to and from values that JSON can hold.

Strings are Latin-1, so that any bytes pass. In a field table, a plain int is a signed 32-bit integer and a str is a
long string; any other type is spelt with its tag, as in {"@l": 5}.
"""

import struct
from typing import Any

Fields = dict[str, Any]

# Each field is name:type. A type is a struct letter, or s (short string), S (long string), F (table) or ! (bit).
_BIND = "_:H destination:s source:s key:s nowait:! arguments:F"
_CLOSE = "code:H text:s class:H method:H"
_TUNE = "channel_max:H frame_max:I heartbeat:H"
METHODS: dict[str, tuple[int, int, str]] = {
    "connection.start": (10, 10, "major:B minor:B properties:F mechanisms:S locales:S"),
    "connection.start-ok": (10, 11, "properties:F mechanism:s response:S locale:s"),
    "connection.tune": (10, 30, _TUNE),
    "connection.tune-ok": (10, 31, _TUNE),
    "connection.open": (10, 40, "vhost:s _:s _:!"),
    "connection.open-ok": (10, 41, "_:s"),
    "connection.close": (10, 50, _CLOSE),
    "connection.close-ok": (10, 51, ""),
    "channel.open": (20, 10, "_:s"),
    "channel.open-ok": (20, 11, "_:S"),
    "channel.flow": (20, 20, "active:!"),
    "channel.flow-ok": (20, 21, "active:!"),
    "channel.close": (20, 40, _CLOSE),
    "channel.close-ok": (20, 41, ""),
    "exchange.declare": (
        40,
        10,
        "_:H exchange:s type:s passive:! durable:! auto_delete:! internal:! nowait:! arguments:F",
    ),
    "exchange.declare-ok": (40, 11, ""),
    "exchange.delete": (40, 20, "_:H exchange:s if_unused:! nowait:!"),
    "exchange.delete-ok": (40, 21, ""),
    "exchange.bind": (40, 30, _BIND),
    "exchange.bind-ok": (40, 31, ""),
    "exchange.unbind": (40, 40, _BIND),
    "exchange.unbind-ok": (40, 51, ""),
    "queue.declare": (50, 10, "_:H queue:s passive:! durable:! exclusive:! auto_delete:! nowait:! arguments:F"),
    "queue.declare-ok": (50, 11, "queue:s messages:I consumers:I"),
    "queue.bind": (50, 20, "_:H queue:s exchange:s key:s nowait:! arguments:F"),
    "queue.bind-ok": (50, 21, ""),
    "queue.purge": (50, 30, "_:H queue:s nowait:!"),
    "queue.purge-ok": (50, 31, "messages:I"),
    "queue.delete": (50, 40, "_:H queue:s if_unused:! if_empty:! nowait:!"),
    "queue.delete-ok": (50, 41, "messages:I"),
    "queue.unbind": (50, 50, "_:H queue:s exchange:s key:s arguments:F"),
    "queue.unbind-ok": (50, 51, ""),
    "basic.qos": (60, 10, "size:I count:H global:!"),
    "basic.qos-ok": (60, 11, ""),
    "basic.consume": (60, 20, "_:H queue:s consumer:s no_local:! no_ack:! exclusive:! nowait:! arguments:F"),
    "basic.consume-ok": (60, 21, "consumer:s"),
    "basic.cancel": (60, 30, "consumer:s nowait:!"),
    "basic.cancel-ok": (60, 31, "consumer:s"),
    "basic.publish": (60, 40, "_:H exchange:s key:s mandatory:! immediate:!"),
    "basic.return": (60, 50, "code:H text:s exchange:s key:s"),
    "basic.deliver": (60, 60, "consumer:s tag:Q redelivered:! exchange:s key:s"),
    "basic.get": (60, 70, "_:H queue:s no_ack:!"),
    "basic.get-ok": (60, 71, "tag:Q redelivered:! exchange:s key:s messages:I"),
    "basic.get-empty": (60, 72, "_:s"),
    "basic.ack": (60, 80, "tag:Q multiple:!"),
    "basic.reject": (60, 90, "tag:Q requeue:!"),
    "basic.recover": (60, 110, "requeue:!"),
    "basic.recover-ok": (60, 111, ""),
    "basic.nack": (60, 120, "tag:Q multiple:! requeue:!"),
    "confirm.select": (85, 10, "nowait:!"),
    "confirm.select-ok": (85, 11, ""),
    "tx.select": (90, 10, ""),
    "tx.select-ok": (90, 11, ""),
    "tx.commit": (90, 20, ""),
    "tx.commit-ok": (90, 21, ""),
    "tx.rollback": (90, 30, ""),
    "tx.rollback-ok": (90, 31, ""),
}
WITH_CONTENT = {"basic.publish", "basic.return", "basic.deliver", "basic.get-ok"}

_NAMES = {(class_id, method_id): name for name, (class_id, method_id, _) in METHODS.items()}
_PROPERTIES = (
    "content_type:s content_encoding:s headers:F delivery_mode:B priority:B correlation_id:s reply_to:s "
    "expiration:s message_id:s timestamp:Q type:s user_id:s app_id:s cluster_id:s"
)
_TAG_TYPES = dict(zip("tbBsuIilfdTSxFA", "?bBhHiIqfdQSSFA", strict=True))
_PLAIN_TAGS: dict[type, str] = {bool: "t", int: "I", float: "d", str: "S", dict: "F", list: "A"}
_DEFAULTS: Fields = {"s": "", "S": "", "F": {}}


def _layout(fields: str) -> list[tuple[str, str]]:
    return [(field[:-2], field[-1]) for field in fields.split()]


def _encode(kind: str, value: Any) -> bytes:
    match kind:
        case "s":
            return bytes([len(value)]) + str(value).encode("latin-1")
        case "S":
            content = str(value).encode("latin-1")
        case "F":
            content = b"".join(_encode("s", name) + _encode_tagged(item) for name, item in value.items())
        case "A":
            content = b"".join(map(_encode_tagged, value))
        case _:
            return struct.pack(">" + kind, value)
    return struct.pack(">I", len(content)) + content


def _encode_tagged(value: Any) -> bytes:
    if value is None:
        return b"V"
    tag = _PLAIN_TAGS[type(value)]
    if tag == "F" and len(value) == 1 and (name := next(iter(value))).startswith("@"):
        tag, value = name[1:], value[name]
    return tag.encode() + _encode(_TAG_TYPES[tag], value)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def read(self, kind: str) -> Any:
        if kind not in "sSFA":
            return struct.unpack(">" + kind, self.take(struct.calcsize(">" + kind)))[0]
        inner = _Reader(self.take(self.read("B" if kind == "s" else "I")))
        if kind in "sS":
            return inner.rest.decode("latin-1")
        items = []
        while inner.rest:
            items.append((inner.read("s"), inner.tagged()) if kind == "F" else inner.tagged())
        return dict(items) if kind == "F" else items

    def tagged(self) -> Any:
        tag = self.take(1).decode("latin-1")
        if tag == "V":
            return None
        value = self.read(_TAG_TYPES[tag])
        return value if tag in _PLAIN_TAGS.values() else {"@" + tag: value}


def encode_method(method: str, fields: Fields) -> bytes:
    """A method frame's payload. Fields that are left out are zero or empty."""
    class_id, method_id, layout = METHODS[method]
    out, bit = bytearray(struct.pack(">HH", class_id, method_id)), 0
    for name, kind in _layout(layout):
        value = fields.get(name, _DEFAULTS.get(kind, 0))
        if kind != "!":
            out += _encode(kind, value)
        elif bit == 0:
            out.append(bool(value))
        else:
            out[-1] |= bool(value) << bit
        bit = bit + 1 if kind == "!" else 0
    return bytes(out)


def decode_method(payload: bytes) -> tuple[str, Fields]:
    reader = _Reader(payload)
    method = _NAMES[reader.read("H"), reader.read("H")]
    fields: Fields = {}
    bits = bit = 0
    for name, kind in _layout(METHODS[method][2]):
        if kind == "!" and bit == 0:
            bits = reader.read("B")
        fields[name] = bool(bits >> bit & 1) if kind == "!" else reader.read(kind)
        bit = bit + 1 if kind == "!" else 0
    fields.pop("_", None)
    return method, fields


def encode_header(body_size: int, properties: Fields) -> bytes:
    present = [(bit, name, kind) for bit, (name, kind) in enumerate(_layout(_PROPERTIES)) if name in properties]
    flags = sum(0x8000 >> bit for bit, _, _ in present)
    values = b"".join(_encode(kind, properties[name]) for _, name, kind in present)
    return struct.pack(">HHQH", 60, 0, body_size, flags) + values


def decode_header(payload: bytes) -> tuple[int, Fields]:
    body_size, flags = struct.unpack_from(">QH", payload, 4)
    reader, layout = _Reader(payload[14:]), enumerate(_layout(_PROPERTIES))
    return body_size, {name: reader.read(kind) for bit, (name, kind) in layout if flags & 0x8000 >> bit}
