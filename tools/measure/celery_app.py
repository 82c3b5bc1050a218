"""The Celery application of the ranking. Its worker is told the broker on the command line."""

from typing import Any

from celery import Celery


def add(first: int, second: int) -> int:
    return first + second


def application(url: str | None = None) -> Any:
    made = Celery("ranking", broker=url, backend="rpc://")
    made.conf.task_acks_late = True
    made.task(name="add")(add)
    return made


app = application()
