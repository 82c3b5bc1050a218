"""Faults, one after another, on a replicated cluster under a steady load."""

import itertools
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from clients import Clients, varied_body
from cluster import Cluster, Node, Stuck
from faults import Kind, Saboteur
from history import Checker, Trouble, Violation, longest_pauses

NODES = [
    *(Node(f"front-{number}", "front") for number in (1, 2)),
    *(Node(f"router-{number}", "router") for number in (1, 2)),
    *(Node(f"queue-{number}", "queue catalog") for number in (1, 2, 3)),
]
LIVE = [f"live-{number}" for number in range(6)]
# These are read only at the end, so their messages must come through every later fault.
BACKLOGS = [f"backlog-{number}" for number in range(3)]
# Messages a second from each front. A fifth of them go to the backlogs.
RATE = 100
SHOWN_VIOLATIONS = 5


def schedule(kinds: Sequence[Kind], seed: int) -> Iterator[tuple[Kind, str]]:
    """Rounds that hold every kind, in a random order. Each kind takes its victims in turn."""
    choices = random.Random(seed)
    victims = {}
    for kind in kinds:
        nodes = [node.name for node in NODES if kind.role in node.roles]
        victims[kind] = itertools.cycle(choices.sample(nodes, len(nodes)))
    round_ = [kind for kind in kinds for _ in range(kind.weight)]
    while True:
        yield from ((kind, next(victims[kind])) for kind in choices.sample(round_, len(round_)))


def run(binary: Path, folder: Path, kinds: Sequence[Kind], count: int, seed: int) -> list[Violation]:
    cluster = Cluster(binary, folder, NODES)
    cluster.start_all()
    clients = Clients(cluster, varied_body)
    saboteur = Saboteur(cluster, clients, seed, lambda text: print(f" ({text})", end="", flush=True))
    injected: list[Kind] = []
    starts: list[float] = []
    try:
        cluster.await_whole()
        clients.declare(LIVE + BACKLOGS)
        fronts = cluster.having("front")
        for front in fronts:
            clients.publish(front, LIVE * 2 + BACKLOGS, RATE)
        for queue, front in zip(LIVE, itertools.cycle(fronts)):
            clients.consume(front, queue)
        recover(clients)
        for kind, victim in itertools.islice(schedule(kinds, seed), count):
            victim = (saboteur.damaged if kind.harms_disk else None) or victim
            injected.append(kind)
            starts.append(clients.now())
            clock = f"{datetime.now(UTC):%T.%f}"[:-3]
            print(f"{len(starts):4} {clock} {starts[-1]:8.3f}  {kind.name} {victim}", end="", flush=True)
            kind.inject(saboteur, victim)
            undone = clients.now()
            print(f": lasted {undone - starts[-1]:.1f} s", end="", flush=True)
            recover(clients)
            print(f", whole after {clients.now() - undone:.1f} s")
        clients.drain(fronts[0], BACKLOGS)
        cluster.require_alive()
    except Stuck as stuck:
        print()
        clients.history.append(Trouble(clients.now(), "no recovery", str(stuck)))
    clients.stop()
    slow = report_pauses(injected, longest_pauses(clients.history, starts))
    return judge(clients, BACKLOGS) + slow


def recover(clients: Clients) -> None:
    clients.cluster.await_whole()
    clients.await_flow()


def report_pauses(injected: Sequence[Kind], pauses: Sequence[float]) -> list[Violation]:
    by_kind = defaultdict(list)
    slow = []
    for number, (kind, pause) in enumerate(zip(injected, pauses, strict=True), 1):
        by_kind[kind.name].append(pause)
        if kind.pause_limit and pause >= kind.pause_limit:
            slow.append(Violation("slow", f"fault {number}, {kind.name}, paused confirms for {1000 * pause:.0f} ms"))
    print(f"\n{'Confirm pause':20} {'Faults':>6} {'Median ms':>10} {'Longest ms':>10}")
    for name, seen in sorted(by_kind.items()):
        print(f"{name:20} {len(seen):6} {1000 * statistics.median(seen):10.0f} {1000 * max(seen):10.0f}")
    return slow


def judge(clients: Clients, read_once: Sequence[str]) -> list[Violation]:
    history = clients.history + [Trouble(clients.now(), "panic", line) for line in clients.cluster.panics()]
    checker = Checker(read_once)
    violations = checker.check(history)
    counts = f"{len(checker.published)} published, {len(checker.confirmed)} confirmed"
    print(f"\n{counts}, {len(checker.delivered)} delivered, {checker.repeats} repeats, in {clients.now():.0f} s")
    if violations:
        with (clients.cluster.folder / "history.txt").open("w") as file:
            file.writelines(f"{event}\n" for event in history)
    if any(violation.kind == "no recovery" for violation in violations):
        # The queues were never drained, so nothing is known of what they still hold.
        return [violation for violation in violations if violation.kind not in ("lost", "unconfirmed")]
    return violations


def show(violations: Sequence[Violation]) -> None:
    by_kind = defaultdict(list)
    for violation in violations:
        by_kind[violation.kind].append(violation.text)
    for kind, texts in by_kind.items():
        print(f"{kind}: {len(texts)}", *texts[:SHOWN_VIOLATIONS], sep="\n    ")
