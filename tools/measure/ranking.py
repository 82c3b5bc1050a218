#!/usr/bin/env python3
"""Ranks Warren beside RabbitMQ on many inputs, worst first: by speed, and by the broker's CPU time for each message."""

import argparse
import contextlib
import fnmatch
import math
import os
import statistics
import sys
from dataclasses import dataclass

import rows_generated
import rows_libraries
import rows_operations
from broker import TrialError, judge, note, run_trials
from side import Figure, Row, Side, rabbitmq, warren

# The restart comes last, since it leaves a broker cold.
ROWS = rows_generated.ROWS | rows_libraries.ROWS | rows_operations.ROWS
WARM_UP = ["acks-each", "persistent-4KiB"]
LEAST_SPEED = 1
MOST_CPU = 0.5


@dataclass
class Result:
    """Warren's figure and then RabbitMQ's, for each of operations a second and CPU microseconds for one."""

    name: str
    rates: list[float]
    costs: list[float]

    @property
    def speed(self) -> float:
        return self.rates[0] / self.rates[1]

    @property
    def cpu(self) -> float:
        return self.costs[0] / self.costs[1]

    def margin(self) -> float:
        """How many times the nearer bound is met."""
        return min(MOST_CPU / self.cpu, math.inf if math.isnan(self.speed) else self.speed / LEAST_SPEED)

    def __str__(self) -> str:
        figures = [*self.rates, self.speed, *self.costs, self.cpu]
        return f"{self.name:<31}" + "".join(f"{spell(figure):>13}" for figure in figures)


HEADINGS = ["Warren, /s", "RabbitMQ, /s", "speed", "Warren, µs", "RabbitMQ, µs", "CPU"]


def spell(figure: float) -> str:
    return "-" if math.isnan(figure) else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def run(row: Row, side: Side) -> Figure:
    os.sync()  # What the last run has left unwritten would slow the syncs of this one.
    with side.vhost():
        return row(side)


def compare(name: str, sides: list[Side], runs: int) -> Result:
    """The brokers take turns, so that a slow spell of the machine falls on both."""
    figures = list(zip(*([run(ROWS[name], side) for side in sides] for _ in range(runs)), strict=True))
    rates = [statistics.median(it.count / it.seconds for it in own) for own in figures]
    costs = [statistics.median(1e6 * it.cpu_seconds / it.count for it in own) for own in figures]
    return Result(name, rates, costs)


def rank(options: argparse.Namespace) -> None:
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in options.rows)]
    results = []
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(start(options)) for start in (warren, rabbitmq)]
        for name in WARM_UP:
            compare(name, sides, 1)
        for name in names:
            try:
                results.append(compare(name, sides, options.runs))
                print(results[-1], file=sys.stderr, flush=True)
            except TrialError as error:
                judge(False, f"{name}: {error}")
    note(f"{'':<31}" + "".join(f"{heading:>13}" for heading in HEADINGS))
    for result in sorted(results, key=Result.margin):
        judge(result.margin() >= 1, str(result))


def pattern(text: str) -> str:
    if not fnmatch.filter(ROWS, text):
        raise argparse.ArgumentTypeError(f"{text} matches none of {', '.join(ROWS)}")
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rabbitmq",
        required=True,
        metavar="COMMAND",
        help="runs a RabbitMQ in the foreground, with its data in {folder}, AMQP at {port} and HTTP 10,000 above it",
    )
    parser.add_argument(
        "--rabbitmqctl", default="rabbitmqctl", metavar="COMMAND", help="reaches it; may use {folder} and {port} too"
    )
    parser.add_argument("--port", type=int, default=5781, help="the next is for TLS; default: %(default)s")
    parser.add_argument("--rows", nargs="+", type=pattern, default=["*"], help="such as 'tls-*'; default: all")
    parser.add_argument("--runs", type=int, default=1, help="the median counts; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1, help="of each run; default: %(default)s")
    run_trials(parser, {"rank": rank})
