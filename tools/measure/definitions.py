#!/usr/bin/env python3
"""Imports a million bindings, changes the policy of their queues and deletes their vhost, beside a quiet client."""

import argparse
import contextlib
import json
import time
from http.client import HTTPConnection
from typing import Any

from broker import MB, note, require, run_trials
from fairness import quiet_client
from management import Managed, managed


def definitions(queues: int, vhost: str) -> dict[str, list[dict[str, Any]]]:
    names = [f"queue-{number}" for number in range(queues)]
    route = {"vhost": vhost, "source": "amq.direct", "destination_type": "queue", "arguments": {}}
    return {
        "vhosts": [{"name": vhost}],
        "queues": [{"vhost": vhost, "name": name, "durable": True} for name in names],
        "bindings": [
            route | {"destination": name, "routing_key": f"{name}.{key}"} for name in names for key in range(10)
        ],
    }


def request(broker: Managed, method: str, path: str, body: object) -> None:
    text = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"}  # guest:guest
    with quiet_client(broker, f"beside {method} {path}"), contextlib.closing(HTTPConnection(broker.http)) as connection:
        started, cpu_before = time.monotonic(), broker.cpu_seconds()
        connection.request(method, path, text, headers)
        response = connection.getresponse()
        require(response.status < 300, f"{path} gave {response.status}: {response.read()[:500]!r}")
        seconds, cpu = time.monotonic() - started, broker.cpu_seconds() - cpu_before
        time.sleep(1)  # The shards may still be catching up.
    note(f"it took {seconds:.2f} s, and {cpu:.2f} s of CPU; the peak so far is {broker.memory('VmHWM') / MB:,.0f} MB")


def changes(options: argparse.Namespace) -> None:
    with managed(options.binary) as broker:
        request(broker, "POST", "/api/definitions", definitions(options.queues, "big"))
        policy = {"pattern": "^queue-[0-9]+$", "definition": {"max-length": 1000, "message-ttl": 60_000}}
        request(broker, "PUT", "/api/policies/big/all", policy)
        last = json.loads(broker.get(f"/api/queues/big/queue-{options.queues - 1}")[0])
        require(last["policy"] == "all", "the last queue lacks the policy")
        request(broker, "PUT", "/api/policies/big/one", policy | {"pattern": "^queue-7$", "priority": 1})
        request(broker, "DELETE", "/api/vhosts/big", None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=int, default=100_000, help="each with ten bindings (default: %(default)s)")
    run_trials(parser, {"changes": changes})
