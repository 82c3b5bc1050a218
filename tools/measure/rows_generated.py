"""The ranking's rows whose client is `warren perf`."""

import math

from broker import SAFE
from side import Figure, Row, Side

# What is in flight when the time is up has yet to arrive, so these keep a slow broker's run short.
FLOOD = "--size 256 --in-flight 10000"
TRICKLE = "--size 256 --in-flight 1000"
QUORUM = f"--queue-type quorum {SAFE}"
# Each size, with how many may be in flight.
SIZES = {"0": 10_000, "100": 10_000, "4KiB": 4000, "16KiB": 1000, "128KiB": 128, "1MiB": 16, "4MiB": 8, "16MiB": 2}


def stream(flags: str, tls: bool = False) -> Row:
    """A stream of messages, less what it costs to connect and declare. A paced one has no speed of its own."""

    def row(side: Side) -> Figure:
        def run(limit: str) -> Figure:
            cpu = side.cpu_seconds()
            report = side.perf(f"{flags} --queue q {limit}", tls)
            return Figure(report["received"], report["seconds"], side.cpu_seconds() - cpu)

        run("--count 1")  # It declares the queues.
        bare, full = run("--count 1"), run(f"--duration {side.options.seconds}")
        seconds = math.nan if "--rate" in flags else full.seconds
        return Figure(full.count - bare.count, seconds, full.cpu_seconds - bare.cpu_seconds)

    return row


def drill(flags: str, tls: bool = False) -> Row:
    def row(side: Side) -> Figure:
        return side.timed(lambda: int(side.perf(flags, tls)["count"]))

    return row


def backlog(size: str, count: int) -> Row:
    """A queue is filled, and only then drained."""

    def row(side: Side) -> Figure:
        def work() -> int:
            side.perf(f"--queue q --size {size} --consumers 0 --count {count} {SAFE}")
            return int(side.perf(f"--queue q --size {size} --publishers 0 --acks --prefetch 100")["received"])

        return side.timed(work)

    return row


ROWS: dict[str, Row] = {
    **{f"body-{size}": stream(f"--size {size} --in-flight {most}") for size, most in SIZES.items()},
    **{f"persistent-{size}": stream(f"--size {size} --in-flight {most} {SAFE} --acks") for size, most in SIZES.items()},
    "backlog-1KiB": backlog("1KiB", 30_000),
    "backlog-1MiB": backlog("1MiB", 400),
    **{f"prefetch-{count}": stream(f"{TRICKLE} --acks --prefetch {count}") for count in (1, 2, 10, 100)},
    "prefetch-1-persistent": stream(f"{TRICKLE} {SAFE} --acks --prefetch 1"),
    "acks-each": stream(f"{FLOOD} --acks"),
    "acks-shuffled": stream(f"{FLOOD} --acks --shuffle-acks 500"),
    "acks-shuffled-persistent": stream(f"{FLOOD} {SAFE} --acks --prefetch 10000 --shuffle-acks 5000"),
    "get": stream(f"{TRICKLE} --mode get --acks"),
    "consumers-200": stream(f"{FLOOD} --consumers 200 --acks --prefetch 10"),
    "consumers-200-prefetch-1": stream(f"{TRICKLE} --consumers 200 --acks --prefetch 1"),
    "queues-500": stream(f"{FLOOD} --queues 500 --acks"),
    "queues-500-persistent": stream(f"{FLOOD} --queues 500 {SAFE} --acks"),
    "channels-500": stream(f"{FLOOD} --queues 500 --channels 500 --acks"),
    "new-keys-topic": stream(f"{FLOOD} --exchange-type topic --keys 100 --queues 4 --unique-keys"),
    "new-keys-direct": stream(f"{FLOOD} --exchange-type direct --keys 100 --unique-keys"),
    "tls-256": stream(FLOOD, tls=True),
    "tls-1MiB": stream("--size 1MiB --in-flight 16", tls=True),
    "tls-in-flight-1": stream("--size 256 --in-flight 1", tls=True),
    "tls-connections": drill("connections --count 300 --at-once 1", tls=True),
    "connections": drill("connections --count 500 --at-once 1"),
    "declares": drill("definitions --queues 200 --bindings 200 --at-once 1"),
    "single-writes": stream(f"{FLOOD} --batch 1"),
    "single-in-flight": stream("--size 256 --in-flight 1"),
    "single-confirms": stream(f"{TRICKLE} --confirms 1 --acks"),
    "single-confirms-persistent": stream(f"{TRICKLE} --persistent --confirms 1 --acks"),
    "single-transactions-persistent": stream(f"{TRICKLE} --persistent --transaction 1 --acks"),
    "paced-1000": stream("--size 256 --rate 1000 --acks"),
    "paced-1000-persistent": stream(f"--size 256 --rate 1000 {SAFE} --acks"),
    "quorum-256": stream(f"{FLOOD} {QUORUM} --acks"),
    "quorum-1MiB": stream(f"--size 1MiB --in-flight 16 {QUORUM} --acks"),
    "quorum-prefetch-1": stream(f"--size 256 --in-flight 100 {QUORUM} --acks --prefetch 1"),
    "quorum-single-confirms": stream(f"{TRICKLE} {QUORUM} 1 --acks"),
    "quorum-queues-50": stream(f"{TRICKLE} {QUORUM} --queues 50 --acks"),
}
