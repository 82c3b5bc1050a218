"""Breaks real Warren clusters in network namespaces, and checks what their clients saw. It needs root."""

import argparse
import logging
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import campaign
import trials
from cluster import Stuck
from datagrams import datagrams
from faults import KINDS, PLANTED
from history import Violation
from network import enter_sandbox


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="faults", description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve(), help="the warren binary to test")
    commands = parser.add_subparsers(dest="command", required=True)
    faults = commands.add_parser("campaign", help=campaign.__doc__)
    faults.add_argument("--faults", type=int, default=200, help="how many (default: 200)")
    faults.add_argument("--seed", type=int, default=1, help="chooses the faults and their victims (default: 1)")
    faults.add_argument("--only", nargs="+", choices=[kind.name for kind in KINDS], metavar="KIND", help="%(choices)s")
    faults.add_argument("--untimed", action="store_true", help="allow any pause, as for a debug build")
    commands.add_parser("planted", help="Passes if the checker catches confirms given before the majority had synced.")
    for trial in [trials.sites, trials.router, trials.names, datagrams]:
        commands.add_parser(trial.__name__, help=str(trial.__doc__).replace("%", "%%"))
    move = commands.add_parser("move", help=trials.move.__doc__)
    move.add_argument("--messages", type=int, default=1_000_000, help="the queue's length (default: 1000000)")
    move.add_argument("--replicas", type=int, choices=[1, 3], default=3, help="(default: 3)")
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not a file")
    if os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    return options


def perform(options: argparse.Namespace, folder: Path) -> list[Violation]:
    match options.command:
        case "campaign":
            kinds = [kind for kind in KINDS if not options.only or kind.name in options.only]
            found = campaign.run(options.binary, folder, kinds, options.faults, options.seed)
            return [violation for violation in found if not (options.untimed and violation.kind == "slow")]
        case "planted":
            found = campaign.run(options.binary, folder, [PLANTED], 1, 1)
            campaign.show(found)
            caught = any(violation.kind == "lost" for violation in found)
            return [] if caught else [Violation("missed", "the checker found no lost message")]
        case "move":
            return trials.move(options.binary, folder, options.messages, options.replicas)
        case "sites":
            return trials.sites(options.binary, folder)
        case "datagrams":
            return datagrams(options.binary, folder)
        case "router":
            return trials.router(options.binary, folder)
        case _:
            return trials.names(options.binary, folder)


def main() -> int:
    options = arguments()
    enter_sandbox()
    # The first process of a namespace gets only the signals that it handles.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    folder = Path(tempfile.mkdtemp(prefix="warren-faults-"))
    try:
        violations = perform(options, folder)
    except Stuck as stuck:
        violations = [Violation("no recovery", str(stuck))]
    except KeyboardInterrupt:
        violations = [Violation("interrupted", "nothing was checked")]
    campaign.show(violations)
    if violations:
        print(f"FAILED. Logs, data and history are in {folder}")
        return 1
    shutil.rmtree(folder, ignore_errors=True)
    print("Passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
