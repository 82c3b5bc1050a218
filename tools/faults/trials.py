"""Single experiments that need real networks, a read-only filesystem, or more time than a test may take."""

import re
import time
from pathlib import Path

from campaign import judge
from clients import Clients, short_body
from cluster import Cluster, Node, Stuck, report_of
from history import Violation, longest_pauses

ONE_COPY = 1.2
ROUTER_LIMIT_BYTES = 32_000_000
# Every mount is made read-only, for this process alone, and that is tried before the router starts.
READ_ONLY = """
findmnt --list --noheadings --output TARGET | while read -r mount; do mount -o remount,bind,ro "$mount"; done
! touch "$0/written" 2>/dev/null && exec strace -D -f -qq --seccomp-bpf -e trace=%file "$@"
"""
WRITES = re.compile(r"O_WRONLY|O_RDWR|O_CREAT|\b(creat|mkdir|mknod|rename|link|symlink|unlink|truncate)(at2?)?\(")


def sites(binary: Path, folder: Path) -> list[Violation]:
    """Counts the bytes on the cable between two sites, for a fan-out to 20 queues on two nodes of the far one."""
    nodes = [
        Node("oslo-front", "front router", "oslo"),
        Node("paris-router", "router", "paris"),
        Node("paris-queue-1", "queue catalog", "paris"),
        Node("paris-queue-2", "queue", "paris"),
    ]
    cluster = Cluster(binary, folder, nodes)
    cluster.network.send_real_packets()
    cluster.start_all()
    cluster.await_whole()
    violations = []
    for size, count in [(1024, 20_000), (16 * 1024, 1000), (1024 * 1024, 20)]:
        flags = f"--exchange-type fanout --queue fan-{size} --queues 20 --consumers 0 --confirms"
        before = cluster.network.cable_bytes("paris")
        report_of(cluster.start_perf("oslo-front", f"{flags} --size {size} --count {count}"))
        bodies = (cluster.network.cable_bytes("paris") - before) / (size * count)
        print(f"{size:8} byte bodies: {bodies:.3f} bodies a message on the cable, both ways, with Ethernet's headers")
        if not 1 <= bodies <= ONE_COPY:
            violations.append(Violation("copies", f"{bodies:.3f} bodies of {size} bytes"))
    return violations


def router(binary: Path, folder: Path) -> list[Violation]:
    """Loads a router on a read-only filesystem from two fronts, also while its queue node is paused."""
    nodes = [Node("front-1", "front"), Node("front-2", "front"), Node("router", "router")]
    cluster = Cluster(binary, folder, [*nodes, Node("queue", "queue catalog")])
    cluster.start("router", ["sh", "-c", READ_ONLY, str(folder)])
    cluster.start_all()
    process = Path(f"/proc/{cluster.running['router'].pid}")
    assert (process / "exe").resolve() == binary

    violations = []
    # A pause of 3 s is too short for the link to be given up, and one of 6 s is long enough.
    for size, pause in [("16", 0), ("1KiB", 0), ("256KiB", 0), ("16", 3), ("1KiB", 3), ("256KiB", 3), ("1KiB", 6)]:
        flags = f"--size {size} --publishers 16 --queues 4 --consumers 4 --confirms --acks 50 --duration {pause + 2}s"
        loads = [cluster.start_perf(front, flags) for front in cluster.having("front")]
        if pause:
            time.sleep(1)
            cluster.pause("queue")
            time.sleep(pause)
            cluster.resume("queue")
        count = sum(report_of(load)["confirmed"] for load in loads)
        peak = 1024 * int((process / "status").read_text().split("VmHWM:")[1].split()[0])
        print(f"{count:9} messages of {size:6}, queue node paused for {pause} s: at most {peak / 1e6:.1f} MB so far")
    if peak > ROUTER_LIMIT_BYTES:
        violations.append(Violation("memory", f"the router was {peak / 1e6:.1f} MB resident"))

    cluster.terminate("router")
    calls = cluster.log("router").read_text().splitlines()
    if not any("openat(" in call and "cluster.secret" in call for call in calls):
        raise Stuck("strace did not see the router read its secret")
    writes = [Violation("write", call) for call in calls if WRITES.search(call)]
    print(f"{sum('openat(' in call for call in calls)} files opened, {len(writes)} attempts to write")
    return violations + writes


def names(binary: Path, folder: Path) -> list[Violation]:
    """Restarts a router and a queue node at new addresses under their old host names, under traffic."""
    cluster = Cluster(
        binary, folder, [Node("front", "front"), Node("router", "router"), Node("queue", "queue catalog")]
    )
    cluster.start_all()
    clients = Clients(cluster, short_body)
    clients.declare(["jobs"])
    clients.publish("front", ["jobs"], 200)
    clients.consume("front", "jobs")
    for node in ["router", "queue"]:
        clients.await_flow()
        cluster.kill(node)
        cluster.network.readdress(node)
        cluster.start(node)
        clients.await_flow()
        print(f"{node} was found again at {cluster.network.addresses[node]}")
    clients.drain("front")
    clients.stop()
    return judge(clients, [])


def move(binary: Path, folder: Path, messages: int, replicas: int) -> list[Violation]:
    """Moves a long queue to other nodes while it is published to and consumed, and then reads it all."""
    old, new = (["old-1", "old-2", "old-3"][:replicas], ["new-1", "new-2", "new-3"][:replicas])
    nodes = [Node("front", "front router"), Node(new[0], "queue catalog")]
    nodes += [Node(name, "queue") for name in old + new[1:]]
    cluster = Cluster(binary, folder, nodes, f"replicas = {replicas}\n")
    cluster.start_all()
    clients = Clients(cluster, short_body)
    cluster.await_whole()
    clients.declare(["long"])
    cluster.order(f"queue move long --to {','.join(old)}")
    # One channel publishes everything, so the checker knows the order of all of it.
    publisher = clients.publish("front", ["long"], float("inf"))
    while len(clients.owed) < messages:
        clients.await_confirms()
    publisher.rate = 1000
    clients.consume("front", "long", 1000)
    clients.await_confirms()

    start, backlog = clients.now(), len(clients.owed)
    cluster.order(f"queue move long --to {','.join(new)}")
    end = clients.now()
    clients.await_confirms()
    pause = longest_pauses(clients.history[:], [start])[0]
    print(f"moved {backlog} messages in {end - start:.1f} s; the longest confirm pause was {1000 * pause:.0f} ms")

    # Whatever is delivered from here on comes from the new nodes.
    cluster.kill(*old)
    clients.drain("front")
    clients.stop()
    return judge(clients, ["long"])
