"""What the benchmarks share: a broker of their own, `warren perf` against it, and verdicts."""

import argparse
import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

MB = 1_000_000
MIB = 1 << 20
SAFE = "--persistent --confirms"
PATIENCE_S = 60

Report = dict[str, Any]
failures: list[str] = []


def judge(holds: bool, figure: str) -> None:
    """Prints a figure with its verdict. A failure shows in the exit code, and the other trials still run."""
    print("pass " if holds else "FAIL ", figure, flush=True)
    if not holds:
        failures.append(figure)


def note(figure: str) -> None:
    """Prints a figure that has no bound."""
    print("     ", figure, flush=True)


class TrialError(Exception):
    """A trial could not go on."""


def require(holds: bool, failure: str) -> None:
    if not holds:
        raise TrialError(failure)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        require(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(0.02)


class Perf:
    """One `warren perf`, which is killed at the end of a `with`."""

    def __init__(self, target: "Target", flags: str) -> None:
        self.flags = flags
        command = [str(target.binary), "perf", *flags.split(), "--json"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=target.environment())

    def __enter__(self) -> "Perf":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def is_running(self) -> bool:
        return self.process.poll() is None

    def report(self) -> Report:
        """Waits for its report, after which it may go on holding its connections."""
        assert self.process.stdout
        line = self.process.stdout.readline()
        require(bool(line), f"warren perf {self.flags} could not run")
        report: Report = json.loads(line)
        require(report.get("passed", True), f"warren perf {self.flags} failed its check: {line}")
        return report

    def result(self) -> Report:
        report = self.report()
        require(self.process.wait() == 0, f"warren perf {self.flags} failed after its report")
        return report

    def stop(self) -> Report:
        """Has it publish no more, and waits for what is on its way."""
        self.process.terminate()
        return self.result()


class Target:
    """Any broker that is running."""

    def __init__(self, binary: Path, url: str) -> None:
        self.binary, self.url = binary, url

    def environment(self) -> dict[str, str]:
        """For a `warren` command that is to reach it."""
        return os.environ | {"AMQP_URL": self.url}

    def start_perf(self, flags: str) -> Perf:
        return Perf(self, flags)

    def perf(self, flags: str) -> Report:
        with self.start_perf(flags) as perf:
            return perf.result()


def cpu_seconds(pid: int) -> float:
    """Of all its threads. This is the clock that `clock_getcpuclockid` gives, which is finer than `/proc`'s ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def memory(pid: int, field: str) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0])


def ready_url(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    for line in process.stdout:
        if found := re.search(r"amqp://\S+", line):
            return found[0]
    raise TrialError("the broker did not start")


def spare_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return f"127.0.0.1:{spare.getsockname()[1]}"


def serve_arguments(data: Path, http: str = "127.0.0.1:0", amqp: str = "127.0.0.1:0") -> list[str]:
    return ["serve", "--log", "warn", "--amqp", amqp, "--http", http, "--data", str(data)]


def free_addresses() -> Iterator[str]:
    """A node uses the next port too. All are below those that the kernel gives to whoever dials."""
    for port in range(20_000, 30_000, 2):
        try:
            with socket.create_server(("127.0.0.1", port)), socket.create_server(("127.0.0.1", port + 1)):
                pass
        except OSError:
            continue
        yield f"127.0.0.1:{port}"


def lay_out(folder: Path, nodes: list[list[str]], flags: str = "") -> dict[str, list[str]]:
    """Writes a topology of nodes with these roles, and gives each one's arguments. `flags` are those of `serve`."""
    words, free = flags.split(), free_addresses()
    lines = ["[cluster]", 'secret_file = "secret"']
    lines += (f'{flag[2:].replace("-", "_")} = "{value}"' for flag, value in zip(words[::2], words[1::2], strict=True))
    for roles in nodes:
        lines += [f"[nodes.{roles[0]}]", f"roles = {json.dumps(roles)}", f'address = "{next(free)}"']
        if "front" in roles:
            lines += [f'amqp = "{next(free)}"', f'http = "{next(free)}"']
        if {"queue", "catalog"} & set(roles):
            lines.append(f'data = "{roles[0]}"')
    topology, secret = folder / "topology.toml", folder / "secret"
    topology.write_text("\n".join(lines))
    secret.touch(0o600)
    secret.write_text(secrets.token_hex(32))
    return {name: ["node", name, "--topology", str(topology), "--log", "error"] for name, *_ in nodes}


class Broker(Target):
    """One `warren serve` on free ports."""

    http = amqp = "127.0.0.1:0"

    def __init__(self, binary: Path, data: Path, flags: str) -> None:
        self.binary, self.data, self.flags = binary, data, flags
        self.start()

    def arguments(self) -> list[list[str]]:
        """Of each of its processes. The first takes the clients."""
        return [[*serve_arguments(self.data, self.http, self.amqp), *self.flags.split()]]

    def start(self) -> None:
        commands = ([str(self.binary), *arguments] for arguments in self.arguments())
        self.processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
        self.process = self.processes[0]
        self.url = ready_url(self.process)

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()

    def memories(self, field: str = "VmRSS") -> list[int]:
        return [memory(process.pid, field) for process in self.processes]

    def memory(self, field: str = "VmRSS") -> int:
        return sum(self.memories(field))

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(process.pid) for process in self.processes)

    def descriptors(self) -> int:
        return sum(len(os.listdir(f"/proc/{process.pid}/fd")) for process in self.processes)

    def disk(self, folder: str = ".") -> int:
        total = 0
        for file in (self.data / folder).rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += 512 * file.stat().st_blocks
        return total


class SplitBroker(Broker):
    """A front, a router and a queue node with the catalog, each a process."""

    def __init__(self, binary: Path, data: Path, flags: str) -> None:
        self.nodes = lay_out(data, [["front"], ["router"], ["queue", "catalog"]], flags)
        super().__init__(binary, data, flags)

    def arguments(self) -> list[list[str]]:
        return list(self.nodes.values())


@contextlib.contextmanager
def serving(binary: Path, flags: str = "", disk_mib: int | None = None, split: bool = False) -> Iterator[Broker]:
    """A broker with an empty data folder. With `disk_mib` that is a file system of its own, which needs root."""
    with tempfile.TemporaryDirectory(prefix="warren-measure-") as folder, contextlib.ExitStack() as stack:
        if disk_mib:
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={disk_mib}m", "warren", folder], check=True)
            stack.callback(subprocess.run, ["umount", folder], check=True)
        broker = (SplitBroker if split else Broker)(binary, Path(folder), flags)
        stack.callback(broker.kill)
        yield broker


Trial = Callable[[argparse.Namespace], None]


def parser_with_split(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--split", action="store_true", help="run front, router and queue node as three processes")
    return parser


def run_trials(parser: argparse.ArgumentParser, trials: Mapping[str, Trial]) -> None:
    """Runs the trials that the command line names, and exits with 1 if any has failed."""
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"any of {', '.join(trials)}; default: all")
    parser.add_argument("--binary", type=Path, default=Path("target/release/warren"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.trials) - set(trials):
        parser.error(f"unknown trial: {', '.join(sorted(unknown))}")
    if not options.binary.is_file():
        parser.error(f"there is no {options.binary}: run `cargo build --release`, or name one with --binary")
    options.binary = options.binary.resolve()
    for name in options.trials or trials:
        print(f"== {name}", flush=True)
        try:
            trials[name](options)
        except TrialError as error:
            judge(False, str(error))
    sys.exit(bool(failures))
