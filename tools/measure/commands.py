#!/usr/bin/env python3
"""Measures the commands on large inputs: an import and an export of definitions, and a million lines in and out."""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from broker import MB, judge, note, require, run_trials
from management import Managed, managed

QUEUES = 100_000
BINDINGS = 1_000_000
LINES = 1_000_000


def run(broker: Managed, line: str, source: IO[bytes] | None = None, sink: IO[bytes] | None = None) -> None:
    """Runs a command, and prints what it took."""
    environment = broker.environment() | {"WARREN_URL": f"http://{broker.http}"}

    def clocks() -> tuple[float, float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), broker.cpu_seconds(), usage.ru_utime + usage.ru_stime

    before = clocks()
    ended = subprocess.run([broker.binary, *line.split()], stdin=source, stdout=sink, env=environment, check=False)
    require(ended.returncode == 0, f"warren {line} failed")
    elapsed, served, used = (now - then for now, then in zip(clocks(), before, strict=True))
    note(f"{line}: {elapsed:.2f} s, with {served:.2f} s of CPU in the broker and {used:.2f} s in the command")


def definitions(options: argparse.Namespace) -> None:
    binding = {"vhost": "/", "source": "amq.topic", "destination_type": "queue", "arguments": {}}
    file = {
        "queues": [{"vhost": "/", "name": f"queue.{n}", "durable": True, "arguments": {}} for n in range(QUEUES)],
        "bindings": [
            binding | {"destination": f"queue.{n % QUEUES}", "routing_key": f"key.{n % QUEUES}.{n // QUEUES}"}
            for n in range(BINDINGS)
        ],
    }
    with managed(options.binary) as broker, TemporaryDirectory() as folder:
        given, exported = Path(folder, "in.json"), Path(folder, "out.json")
        given.write_text(json.dumps(file))
        for line in ["definitions import - --dry-run", "definitions import -"]:
            with given.open("rb") as source:
                run(broker, line, source)
        note(
            f"the file has {given.stat().st_size / MB:.0f} MB, and the broker had {broker.memory('VmHWM') / MB:.0f} MB"
        )
        run(broker, "route explain key.7.7 --exchange amq.topic")
        with exported.open("wb") as sink:
            run(broker, "definitions export", sink=sink)
        counts = [len(things) for things in map(json.loads(exported.read_bytes()).get, ["queues", "bindings"])]
        judge(counts == [QUEUES, BINDINGS], f"{counts[0]:,} queues and {counts[1]:,} bindings came back")


def lines(options: argparse.Namespace) -> None:
    with managed(options.binary) as broker, TemporaryDirectory() as folder:
        given, dump, taken = (Path(folder, name) for name in ["in", "dump", "out"])
        given.write_text("".join(f"{n:099}\n" for n in range(LINES)))
        run(broker, "queue declare lines")
        for flags, source_path, flags_out, sink_path in [("", given, "--json", dump), ("--json", dump, "", taken)]:
            with source_path.open("rb") as source, sink_path.open("wb") as sink:
                run(broker, f"publish lines {flags}".strip(), source)
                run(broker, f"consume lines --count {LINES} {flags_out}".strip(), sink=sink)
        judge(taken.read_bytes() == given.read_bytes(), f"{LINES:,} lines of 100 bytes came back as they were")


if __name__ == "__main__":
    run_trials(argparse.ArgumentParser(description=__doc__), {"definitions": definitions, "lines": lines})
