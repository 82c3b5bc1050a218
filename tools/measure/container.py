#!/usr/bin/env python3
"""Floods brokers in 256 MB containers with no swap, and checks that none is killed and nothing is lost.

It needs Docker, and no registry: the image is empty, and the binary and its libraries are mounted into it. The limit
covers all that the kernel charges to the container, page cache included.
"""

import argparse
import contextlib
import os
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from broker import (
    MB,
    SAFE,
    Target,
    Trial,
    judge,
    lay_out,
    memory,
    note,
    ready_url,
    require,
    run_trials,
    serve_arguments,
)

LIMIT = 256 * MB
IMAGE = f"warren-measure-{os.getpid()}"
# What each flood publishes, in messages and in all: three times the limit or more, but for the smallest messages.
FLOODS = {
    "16 B, transient": ("--size 16 --publishers 4", 10_000_000),
    "1 KiB, transient, 500 publishers": ("--size 1KiB --publishers 500", 750_000),
    "1 KiB, persistent": (f"--size 1KiB --publishers 16 {SAFE}", 750_000),
    "16 MiB, 16 publishers": ("--size 16MiB --publishers 16", 48),
}
STALLED_CONSUMERS = 200


def docker(*arguments: str) -> str:
    return subprocess.run(["docker", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextlib.contextmanager
def empty_image() -> Iterator[None]:
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        tarfile.open(archive.name, "w").close()
        docker("import", archive.name, IMAGE)
    try:
        yield
    finally:
        docker("image", "rm", "--force", IMAGE)


class Container:
    """One node, which shares the host's network. It is removed at the end of a `with`."""

    def __init__(self, name: str, binary: Path, folder: Path, arguments: list[str]) -> None:
        self.name, self.id = name, f"{IMAGE}-{name}"
        libraries = subprocess.run(["ldd", binary], stdout=subprocess.PIPE, text=True).stdout.split()
        files = [binary, *(word for word in libraries if word.startswith("/"))]
        docker(
            *["create", "--name", self.id, "--network", "host", "--user", str(os.getuid())],
            *[f"--memory={LIMIT}", f"--memory-swap={LIMIT}", f"--volume={folder}:{folder}"],
            *(f"--volume={file}:{file}:ro" for file in files),
            *[IMAGE, str(binary), *arguments],
        )
        self.process = subprocess.Popen(["docker", "start", "--attach", self.id], stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> "Container":
        return self

    def __exit__(self, *_: object) -> None:
        docker("rm", "--force", self.id)
        self.process.communicate()

    def judge(self) -> None:
        pid = int(docker("inspect", "--format", "{{.State.Pid}}", self.id))
        outcome = f"at most {memory(pid, 'VmHWM') / MB:.0f} MB resident" if pid else "it was killed"
        judge(pid != 0, f"{self.name}: {outcome}")


def together(folder: Path) -> dict[str, list[str]]:
    return {"all": serve_arguments(folder / "data")}


def apart(folder: Path) -> dict[str, list[str]]:
    return lay_out(folder, [["front"], ["router"], ["queue"], ["catalog"]])


def flood(target: Target, name: str, stalled: bool) -> None:
    flags, count = FLOODS[name]
    queue = f"--queue flood --timeout 30s {flags.split(' --publishers')[0]}"
    target.perf(f"{queue} --publishers 0 --duration 1ms")  # Declares it.
    with contextlib.ExitStack() as stack:
        if stalled:
            stall = f"connections --count {STALLED_CONSUMERS} --consume flood --stall --hold 10m"
            crowd = stack.enter_context(target.start_perf(stall))
            crowd.report()
        published = target.perf(f"--queue flood --timeout 30s {flags} --consumers 0 --count {count}")
        require(not stalled or crowd.is_running(), "the stalled consumers did not stay")
    received = target.perf(f"{queue} --publishers 0 --count {count} --acks 100 --prefetch 0")["received"]
    consumers = f"{STALLED_CONSUMERS} stalled consumers" if stalled else "no consumer"
    rate = published["published_per_second"]
    judge(received == count, f"{name}, {consumers}: {count:,} published at {rate:,}/s, and {received:,} received")


def trial(layout: Callable[[Path], dict[str, list[str]]]) -> Trial:
    def run(options: argparse.Namespace) -> None:
        started = time.monotonic()
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warren-measure-")))
            stack.enter_context(empty_image())
            nodes = [
                stack.enter_context(Container(it, options.binary, folder, run)) for it, run in layout(folder).items()
            ]
            target = Target(options.binary, ready_url(nodes[0].process))
            try:
                for name in FLOODS:
                    for stalled in [False, True]:
                        flood(target, name, stalled)
            finally:
                for node in nodes:
                    node.judge()
        note(f"in {time.monotonic() - started:.0f} s")

    return run


if __name__ == "__main__":
    run_trials(argparse.ArgumentParser(description=__doc__), {"together": trial(together), "apart": trial(apart)})
