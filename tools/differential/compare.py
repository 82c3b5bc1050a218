"""Runs a script on two brokers in step, and shrinks one that tells them apart."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from script import Step
from session import Session, View

_PAUSE_SECONDS = 0.01


@dataclass(frozen=True)
class Difference:
    """A script whose last step looks different on the two brokers, and the parts of their views that differ."""

    script: list[Step]
    views: tuple[View, View]

    def __str__(self) -> str:
        lines = [str(step) for step in self.script]
        for key in sorted(self.views[0].keys() | self.views[1].keys()):
            lines.append(f"# {key}")
            for name, view in zip(("reference", "candidate"), self.views, strict=True):
                lines.append(f"#   {name}: {json.dumps(view.get(key), sort_keys=True)}")
        return "\n".join(lines)


def compare(urls: Sequence[str], script: list[Step], patience_seconds: float, care: int = 1) -> Difference | None:
    """The first difference, if any.

    A broker does some things in its own time, so a step is over once both look the same and have not changed for
    `care` further looks. They differ if they do not come to agree within `patience_seconds`.
    """
    with closing(Session(urls[0])) as reference, closing(Session(urls[1])) as candidate:
        for count, step in enumerate(script, 1):
            reference.perform(step)
            candidate.perform(step)
            views, steady, waited = (reference.look(), candidate.look()), 0, 0.0
            while steady < care:
                if views[0] != views[1] or steady > 0:
                    time.sleep(_PAUSE_SECONDS)
                started, before, views = time.monotonic(), views, (reference.look(), candidate.look())
                steady = steady + 1 if views[0] == views[1] and views == before else 0
                waited += time.monotonic() - started + _PAUSE_SECONDS
                if views[0] != views[1] and views == before and waited > patience_seconds:
                    return Difference(script[:count], (_apart(*views), _apart(*reversed(views))))
    return None


def _apart(view: View, other: View) -> View:
    return {key: seen for key, seen in view.items() if seen != other.get(key)}


def shrink(difference: Difference, run: Callable[[list[Step]], Difference | None]) -> Difference:
    """Leaves out steps, in ever smaller groups, as long as the same method still shows a difference."""
    method, size = difference.script[-1].method, len(difference.script)
    while size > 1:
        size = (size + 1) // 2
        end = len(difference.script) - 1
        while end > 0:
            start = max(end - size, 0)
            found = run(difference.script[:start] + difference.script[end:])
            if found and found.script[-1].method == method:
                difference = found
            end = min(start, len(difference.script) - 1)
    return difference
