"""Scripts: what is done to each broker, as text that can be edited and run again."""

import json
from dataclasses import dataclass, field

from codec import Fields


@dataclass(frozen=True)
class Step:
    """One method on a channel, which is opened first if need be.

    In its fields, `$` stands for a prefix that is new in each run. In place of a `tag`, an ack, nack or reject may have
    `nth`: the place of a delivery among the channel's unsettled ones, modulo their number. A publish may have
    `reply: true` in place of a key, to answer the latest message with a direct reply-to name.
    """

    connection: int
    channel: int
    method: str
    fields: Fields = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.connection}.{self.channel} {self.method} {json.dumps(self.fields)}"


def parse(text: str) -> list[Step]:
    """Reads steps, one on each line. Blank lines and those that start with `#` are skipped."""
    steps = []
    for line in text.splitlines():
        if line.strip() and not line.startswith("#"):
            place, method, fields = line.split(maxsplit=2)
            connection, channel = map(int, place.split("."))
            steps.append(Step(connection, channel, method, json.loads(fields)))
    return steps
