#!/usr/bin/env python3
"""Measures what permission checks cost a message, and what a storm of wrong passwords costs a node."""

import argparse
import base64
import contextlib
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from broker import MB, judge, note, require, run_trials, wait_until
from management import Managed, managed

# The pattern for queues and exchanges, and that for keys such as `perf.17.made.here`.
PATTERNS = {
    "none": (".*", None),
    "a prefix": (r"^(perf|orders)-.*", r"^(perf|orders)\..*"),
    "lookahead": (r"^(?!amq\.).*", r"^(?!secret\.)\w+\.\d+\..*here$"),
}
GUESSERS = 200


def call(broker: Managed, method: str, path: str, body: object = None, login: str = "guest:guest") -> tuple[int, Any]:
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    with contextlib.closing(HTTPConnection(broker.http)) as connection:
        connection.request(method, f"/api/{path}", json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def put(broker: Managed, path: str, body: object) -> None:
    status, reply = call(broker, "PUT", path, body)
    require(status < 300, f"{path} gave {reply}")


def permissions(options: argparse.Namespace) -> None:
    """The patterns take turns within one run, so that a slow spell of the machine falls on all of them alike."""

    def exchanges() -> list[str]:
        return [it["name"] for it in call(broker, "GET", "exchanges")[1] if it["name"].startswith("perf-")]

    def reading() -> tuple[int, int]:
        threads = Path(f"/proc/{broker.process.pid}/task").glob("*/comm")
        shards = [comm.parent for comm in threads if comm.read_text().startswith("shard")]
        published = call(broker, "GET", "overview")[1].get("message_stats", {}).get("publish", 0)
        return sum(int((shard / "schedstat").read_text().split()[0]) for shard in shards), published

    costs: dict[str, list[float]] = {name: [] for name in PATTERNS}
    flags = f"--exchange-type topic --keys {options.keys} --size 16 --duration 1h"
    with managed(options.binary) as broker, broker.start_perf(flags) as perf:
        wait_until(lambda: bool(exchanges()) and reading()[1] > 0, "messages flow")
        for name, (names, keys) in options.rounds * list(PATTERNS.items()):
            put(broker, "permissions/%2F/guest", dict.fromkeys(["configure", "write", "read"], names))
            call(broker, "DELETE", "topic-permissions/%2F/guest")
            if keys:
                put(broker, "topic-permissions/%2F/guest", {"exchange": exchanges()[0], "write": keys, "read": ".*"})
            time.sleep(0.2)  # Each key is matched once after a change.
            before = reading()
            time.sleep(0.4)
            nanoseconds, messages = (now - then for now, then in zip(reading(), before, strict=True))
            require(perf.is_running() and messages > 0, "the messages stopped")
            costs[name].append(nanoseconds / messages)
    plain = costs.pop("none")
    note(f"with no patterns: {statistics.median(plain):.1f} ns of CPU for each message, over {options.keys:,} keys")
    for name, found in costs.items():
        extra = statistics.median(cost / base for cost, base in zip(found, plain, strict=True)) - 1
        judge(extra < 0.05, f"with {name}: {extra:+.1%}")


def logins(options: argparse.Namespace) -> None:
    with managed(options.binary) as broker, ThreadPoolExecutor(GUESSERS) as pool:
        before = broker.memory("RssAnon")
        put(broker, "users/ada", {"password": "right", "tags": "management"})
        guesses = [pool.submit(call, broker, "GET", "whoami", None, f"user-{n}:wrong") for n in range(GUESSERS)]
        require(all(guess.result()[0] == 401 for guess in guesses), "a guess was not refused")
        for which in ["first", "second"]:
            started = time.monotonic()
            require(call(broker, "GET", "whoami", login="ada:right")[0] == 200, "the right password was refused")
            note(f"the {which} login with a password takes {1000 * (time.monotonic() - started):.1f} ms")
        peak, growth = broker.memory("VmHWM"), broker.memory("RssAnon") - before
    judge(peak < 128 * MB, f"{GUESSERS} guesses at once: {peak / MB:.0f} MB at the peak")
    judge(growth < 10 * MB, f"afterwards: {growth / MB:+.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="of all the patterns (default: %(default)s)")
    parser.add_argument("--keys", type=int, default=1000, help="that messages take in turn (default: %(default)s)")
    run_trials(parser, {"permissions": permissions, "logins": logins})
