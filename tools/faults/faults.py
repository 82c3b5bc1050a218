"""The faults. Each starts from a whole cluster, and undoes what it did before it returns.

Where the rest of the cluster must carry on, the fault lasts until it has been seen to.
"""

import os
import random
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clients import Clients
from cluster import Cluster, Stuck
from history import FrontBack, FrontKilled

# The files that are damaged, and how often.
TARGETS = {
    "partitions/*[0-9]/*.log": 5,
    "partitions/*[0-9]/*.checkpoint": 2,
    "catalog/*.redb": 1,
    "catalog/*.journal": 1,
}


class Saboteur:
    def __init__(self, cluster: Cluster, clients: Clients, seed: int, say: Callable[[str], None]) -> None:
        self.cluster, self.clients, self.network, self.say = cluster, clients, cluster.network, say
        self.random = random.Random(seed)
        # Damage may lie unread for long. Until that node is wiped, a disk fault on another would not be a minority's.
        self.damaged: str | None = None

    def others(self, node: str, role: str = "") -> list[str]:
        return [other for other in self.cluster.having(role) if other != node]

    def linger(self, least: float, most: float) -> None:
        time.sleep(self.random.uniform(least, most))

    def kill(self, node: str) -> None:
        self.cluster.kill(node)
        self.clients.await_flow()
        self.cluster.start(node)

    def bounce(self, node: str) -> None:
        """It is back before the others have replaced it."""
        self.cluster.kill(node)
        self.cluster.start(node)

    def kill_all(self, _node: str) -> None:
        self.cluster.kill(*self.cluster.having("queue"))
        self.cluster.start_all()

    def kill_front(self, node: str) -> None:
        self.clients.history.append(FrontKilled(self.clients.now(), node))
        self.kill(node)
        self.cluster.start_all()
        self.clients.history.append(FrontBack(self.clients.now(), node))

    def restart(self, node: str) -> None:
        self.cluster.terminate(node)
        self.clients.await_flow()
        self.cluster.start(node)

    def pause(self, node: str) -> None:
        self.cluster.pause(node)
        self.clients.await_flow()
        self.cluster.resume(node)

    def isolate(self, node: str) -> None:
        self.network.cut([node], self.others(node))
        self.clients.await_flow()
        self.network.heal()

    def exile(self, node: str) -> None:
        """It stays cut off until its links have been given up, and in some cases its lease has run out."""
        self.network.cut([node], self.others(node))
        self.clients.await_flow()
        self.linger(3.5, 7.5)
        self.network.heal()

    def deafen(self, node: str) -> None:
        self.network.drop(self.others(node), [node])
        self.clients.await_flow()
        self.network.heal()

    def mute(self, node: str) -> None:
        self.network.drop([node], self.others(node))
        self.clients.await_flow()
        self.network.heal()

    def cut_from_replicas(self, node: str) -> None:
        """Fronts and routers still reach it, so a leader that confirmed alone would be heard."""
        self.network.cut([node], self.others(node, "queue"))
        self.clients.await_flow()
        self.network.heal()

    def cut_one_link(self, node: str) -> None:
        other = self.random.choice(self.others(node))
        self.say(f"from {other}")
        self.network.cut([node], [other])
        self.linger(0.3, 2.5)
        self.network.heal()

    def cut_during_election(self, node: str) -> None:
        survivors = self.others(node, "queue")
        self.random.shuffle(survivors)
        self.cluster.kill(node)
        self.linger(0, 1.2)
        self.network.drop(survivors[:1], survivors[1:])
        self.cluster.start(node)
        self.linger(0.3, 1.2)
        self.network.heal()

    def wipe(self, node: str) -> None:
        self.cluster.kill(node)
        self.cluster.wipe(node)
        self.damaged = None
        self.linger(0, 1.5)
        self.cluster.start(node)

    def flip_bits(self, node: str) -> None:
        def flip(path: Path, used: int) -> None:
            with path.open("r+b") as file:
                for offset in (self.random.randrange(used) for _ in range(3)):
                    byte = os.pread(file.fileno(), 1, offset)[0] ^ 1 << self.random.randrange(8)
                    os.pwrite(file.fileno(), bytes([byte]), offset)

        self.damage(node, flip)

    def truncate(self, node: str) -> None:
        self.damage(node, lambda path, used: os.truncate(path, self.random.randrange(used)))

    def damage(self, node: str, harm: Callable[[Path, int], None]) -> None:
        self.cluster.kill(node)
        self.damaged = node
        data = self.cluster.data(node)
        pattern = self.random.choices(list(TARGETS), list(TARGETS.values()))[0]
        files = [(path, used) for path in sorted(data.glob(pattern)) if (used := used_bytes(path))]
        for path, used in self.random.sample(files, min(2, len(files))):
            self.say(str(path.relative_to(data)))
            harm(path, used)
        self.linger(0, 1.5)
        self.cluster.start(node)
        if pattern.startswith("catalog"):
            self.replace_if_it_refuses(node)

    def replace_if_it_refuses(self, node: str) -> None:
        """A voter does not start on a damaged catalog. Its operator then empties its folder."""
        try:
            self.cluster.await_whole()
        except Stuck:
            if self.cluster.running[node].poll() != 1:
                raise
            self.say("refused to start, and was wiped")
            self.cluster.wipe(node)
            self.damaged = None
            self.cluster.start(node)

    def forget_syncs(self, node: str) -> None:
        """Not a fault that Warren survives, but what a bug would do: confirm before the majority has synced.

        For a second, nothing that the other two replicas write reaches their disks. Then the power fails, and this
        node, which alone had synced, does not come back with its data.
        """
        liars = self.others(node, "queue")
        for liar in liars:
            self.cluster.pause(liar)
        for liar in liars:
            shutil.copytree(self.cluster.data(liar) / "partitions", self.cluster.folder / f"{liar}.synced")
        for liar in liars:
            self.cluster.resume(liar)
        self.clients.await_flow()
        self.linger(1, 1)
        self.cluster.kill(node, *liars)
        self.cluster.wipe(node)
        for liar in liars:
            shutil.rmtree(self.cluster.data(liar) / "partitions")
            (self.cluster.folder / f"{liar}.synced").rename(self.cluster.data(liar) / "partitions")
        self.cluster.start_all()


def used_bytes(path: Path) -> int:
    """A file's size without the zeros at its end, where damage would touch nothing."""
    return len(path.read_bytes().rstrip(b"\0"))


@dataclass(frozen=True)
class Kind:
    name: str
    inject: Callable[[Saboteur, str], None]
    role: str = "queue"
    # How many times it comes in each round.
    weight: int = 1
    harms_disk: bool = False
    # The longest that a confirm may wait, in seconds, where that is promised.
    pause_limit: float | None = None


KINDS = [
    Kind("kill", Saboteur.kill, weight=3, pause_limit=2.0),
    Kind("bounce", Saboteur.bounce, pause_limit=2.0),
    Kind("restart", Saboteur.restart, weight=3, pause_limit=0.2),
    Kind("kill-all", Saboteur.kill_all),
    Kind("pause", Saboteur.pause),
    Kind("isolate", Saboteur.isolate),
    Kind("exile", Saboteur.exile),
    Kind("deafen", Saboteur.deafen),
    Kind("mute", Saboteur.mute),
    Kind("cut-from-replicas", Saboteur.cut_from_replicas),
    Kind("cut-one-link", Saboteur.cut_one_link),
    Kind("cut-during-election", Saboteur.cut_during_election),
    Kind("wipe", Saboteur.wipe, harms_disk=True),
    Kind("flip-bits", Saboteur.flip_bits, harms_disk=True),
    Kind("truncate", Saboteur.truncate, harms_disk=True),
    Kind("kill-router", Saboteur.kill, role="router", weight=2),
    Kind("pause-router", Saboteur.pause, role="router"),
    Kind("kill-front", Saboteur.kill_front, role="front"),
]
PLANTED = Kind("forget-syncs", Saboteur.forget_syncs)
