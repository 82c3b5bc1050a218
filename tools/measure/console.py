#!/usr/bin/env python3
"""Measures how long the console's pages take, and how large they are, on a broker with very many queues."""

import argparse
import re
import statistics
import time
import urllib.request
from urllib.parse import urlencode

from broker import SAFE, judge, require, run_trials
from management import QUEUES, managed

PAGES = [
    "",
    "console/map",
    "console/node?name=warren",
    "console/queues",
    "console/queues?page=1000&sort=name",
    "console/queues?sort=messages_ready&order=desc",
    "console/queues?search=777",
    "console/queue?vhost=%2F&name=perf-777",
    "console/queue/messages?vhost=%2F&name=perf-777",
    "console/exchanges",
    "console/exchange?vhost=%2F&name=&key=perf-777",
    "console/exchange?vhost=%2F&name=perf",
    "console/exchange?vhost=%2F&name=perf&key=777",
    "console/bindings",
    "console/bindings?sort=destination&order=desc",
    "console/binding/new",
    "console/vhosts",
]


def pages(options: argparse.Namespace) -> None:
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({}))

    def load(path: str, form: dict[str, str] | None = None) -> tuple[str, float]:
        started = time.monotonic()
        with browser.open(f"http://{broker.http}/{path}", urlencode(form).encode() if form else None) as page:
            return page.read().decode(), 1000 * (time.monotonic() - started)

    with managed(options.binary) as broker:
        broker.perf(f"definitions --queues {QUEUES} --bindings {QUEUES}")
        broker.perf(f"--queue perf --queues {QUEUES} --count {QUEUES // 2} {SAFE} --consumers 0")
        token = re.findall(r'name="token" value="([^"]+)"', load("console/login")[0])[0]
        load("console/login", {"token": token, "user": "guest", "password": "guest"})
        for path in PAGES:
            texts, times = zip(*(load(path) for _ in range(9)), strict=True)
            require("Log out" in texts[-1], f"/{path} is not a page for a user who has logged in")
            median = statistics.median(times)
            judge(median < 100, f"/{path}: {median:.1f} ms, at worst {max(times):.1f} ms, {len(texts[-1]) // 1000} KB")


if __name__ == "__main__":
    run_trials(argparse.ArgumentParser(description=__doc__), {"pages": pages})
