"""Hosts in network namespaces, and the faults between them. It needs root, iproute2 and nftables."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

SUBNET = "10.77.0"
FILTER = """
table ip faults {
    set deaf_to { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @deaf_to drop; }
}
"""
INSIDE = "WARREN_FAULTS_INSIDE"


def run(command: str, stdin: str = "") -> str:
    return subprocess.run(command.split(), input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def enter_sandbox() -> None:
    """Starts this program again in network, mount and process namespaces of its own.

    Nothing that it sends can leave them, and however it ends, the kernel removes every host and process with it.
    """
    if INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], {**os.environ, INSIDE: "1"})
    if os.getpid() != 1:
        sys.exit(f"error: {INSIDE} is for this program's own use")
    Path("/run/netns").mkdir(exist_ok=True)
    run("mount -t tmpfs hosts /run/netns")
    run("ip link set lo up")


class Network:
    """A switch for each site, each joined to the first by one cable. This process is a host on the first."""

    def __init__(self, folder: Path) -> None:
        self.addresses: dict[str, str] = {}
        self.sites: list[str] = []
        self.deaf: set[str] = set()
        self.last_address = 1
        self.names = folder / "hosts"
        self.names.touch()
        run(f"mount --bind {self.names} /etc/hosts")

    def add_host(self, name: str, site: str) -> None:
        if site not in self.sites:
            self.add_site(site)
        run(f"ip netns add {name}")
        run(f"ip link add name {name} up master {site} type veth peer name eth0 netns {name}")
        run(f"ip -n {name} link set lo up")
        run(f"ip -n {name} link set eth0 up")
        run(f"ip netns exec {name} nft -f -", FILTER)
        self.readdress(name)

    def add_site(self, site: str) -> None:
        run(f"ip link add name {site} up type bridge")
        if self.sites:
            run(f"ip link add name to-{site} up master {self.sites[0]} type veth peer name at-{site}")
            run(f"ip link set at-{site} up master {site}")
        else:
            # A bridge's own address would change as ports are added.
            run(f"ip link set {site} address 02:00:00:00:00:01")
            run(f"ip address add {SUBNET}.1/24 dev {site}")
        self.sites.append(site)

    def readdress(self, name: str) -> None:
        """Gives a host an address that nobody has had, and makes its name resolve to it."""
        self.last_address += 1
        self.addresses[name] = f"{SUBNET}.{self.last_address}"
        run(f"ip -n {name} address flush dev eth0")
        run(f"ip -n {name} address add {self.addresses[name]}/24 dev eth0")
        self.names.write_text("".join(f"{address} {host}\n" for host, address in self.addresses.items()))

    def drop(self, senders: Iterable[str], receivers: Iterable[str]) -> None:
        """From now on, packets in this direction vanish."""
        addresses = ",".join(self.addresses[sender] for sender in senders)
        for receiver in receivers:
            run(f"ip netns exec {receiver} nft add element ip faults deaf_to {{ {addresses} }}")
            self.deaf.add(receiver)

    def cut(self, these: list[str], those: list[str]) -> None:
        self.drop(those, these)
        self.drop(these, those)

    def lose_datagrams(self, receivers: Iterable[str], percent: int) -> None:
        """From now on, each of these hosts loses its own random share of the UDP that reaches it."""
        for receiver in receivers:
            rule = f"meta l4proto udp numgen random mod 100 < {percent} drop"
            run(f"ip netns exec {receiver} nft add rule ip faults input {rule}")

    def heal(self) -> None:
        while self.deaf:
            run(f"ip netns exec {self.deaf.pop()} nft flush set ip faults deaf_to")

    def send_real_packets(self) -> None:
        """Stops hosts from sending 64 KiB packets, so that byte counts include every header of a real Ethernet."""
        for name in self.addresses:
            run(f"ip -n {name} link set eth0 gso_max_segs 1")

    def sent_bytes(self, name: str) -> int:
        return int(json.loads(run(f"ip -n {name} -json -stats link show eth0"))[0]["stats64"]["tx"]["bytes"])

    def cable_bytes(self, site: str) -> int:
        """All that has crossed the cable to a site, in both directions."""
        counts = json.loads(run(f"ip -json -stats link show to-{site}"))[0]["stats64"]
        return int(counts["rx"]["bytes"] + counts["tx"]["bytes"])
