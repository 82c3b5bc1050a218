"""Sends the same requests to the management APIs of two brokers, and prints where their replies differ.

It compares each status, each kind of error, and the fields that KEDA, Terraform, Flower and rabbitmqadmin read.
It logs in as $WARREN_USER with $WARREN_PASSWORD, or as guest.
"""

import argparse
import base64
import json
import os
import sys
import time
from http.client import HTTPConnection

from script import PASSWORD, SCRIPT, USER, Step


def pick(value: object, steps: list[str]) -> list[object]:
    """Whatever lies at the end of a path, in every item of any array on the way. Null counts as absent."""
    if not steps:
        return [value]
    if isinstance(value, list):
        return [found for item in value for found in pick(item, steps)]
    return pick(value[steps[0]], steps[1:]) if isinstance(value, dict) and steps[0] in value else [None]


def kind(value: object) -> str:
    return "float" if type(value) is int else type(value).__name__


def ask(address: str, step: Step) -> dict[str, object]:
    """What matters of a broker's reply."""
    administrator = f"{os.environ.get('WARREN_USER', 'guest')}:{os.environ.get('WARREN_PASSWORD', 'guest')}"
    login = base64.b64encode((f"{USER}:{PASSWORD}" if step.as_user else administrator).encode()).decode()
    connection = HTTPConnection(address, timeout=30)
    headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
    connection.request(step.method, f"/api/{step.path}", None if step.body is None else json.dumps(step.body), headers)
    response = connection.getresponse()
    body = json.loads(response.read() or "{}")
    connection.close()
    if location := response.getheader("Location"):
        body = {"@location": location}
    equal = step.equal.split() + (["error"] if response.status >= 400 else [])
    return {
        "HTTP status": response.status,
        **{field: pick(body, field.split(".")) for field in equal},
        **{f"type of {field}": {kind(it) for it in pick(body, field.split("."))} for field in step.alike.split()},
    }


def compare(reference: str, candidate: str, step: Step, patience: float) -> list[str]:
    """A read is repeated while the replies differ, since RabbitMQ's figures are some seconds old."""
    deadline = time.monotonic() + patience
    while True:
        expected, found = ask(reference, step), ask(candidate, step)
        differences = [f"{key}: {it} / {found.get(key)}" for key, it in expected.items() if it != found.get(key)]
        if not differences or step.method != "GET" or time.monotonic() > deadline:
            return differences
        time.sleep(0.5)


def main() -> int:
    parser = argparse.ArgumentParser(prog="http-differential", description=__doc__)
    parser.add_argument("reference", help="the HOST:PORT of a management API")
    parser.add_argument("candidate", help="that of another broker, which should behave the same")
    parser.add_argument("--patience", type=float, default=12, help="seconds to await agreement (default: %(default)s)")
    options = parser.parse_args()
    differing = 0
    try:
        for step in SCRIPT:
            if differences := compare(options.reference, options.candidate, step, options.patience):
                differing += 1
                print(f"{step.method} {step.path}", *differences, sep="\n  ", flush=True)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"{len(SCRIPT)} requests: {differing} differ")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
