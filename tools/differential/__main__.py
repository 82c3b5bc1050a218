"""Runs random AMQP 0-9-1 scripts against two brokers, and prints each difference as a short script.

It declares and deletes only names that start with `differential-`. Both URLs may be the same broker's.
"""

import argparse
import sys
from pathlib import Path

from compare import Difference, compare, shrink
from generate import generate
from script import Step, parse

CAREFUL_LOOKS = 4
"""A difference counts only if it shows again when each step is given this many more looks to end."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="differential", description=__doc__)
    parser.add_argument("reference", help="an AMQP URL, such as amqp://guest:guest@127.0.0.1:5673")
    parser.add_argument("candidate", help="the AMQP URL of the broker that should behave the same")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: %(default)s)")
    parser.add_argument("--scripts", type=int, default=100, help="how many seeds to try (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=80, help="steps in each script (default: %(default)s)")
    parser.add_argument(
        "--patience", type=float, default=0.5, help="seconds to wait for agreement (default: %(default)s)"
    )
    parser.add_argument("--no-shrink", action="store_true", help="print differences as they are found")
    parser.add_argument("--replay", type=Path, nargs="+", metavar="FILE", help="run these scripts, and no random ones")
    options = parser.parse_args()
    urls = (options.reference, options.candidate)

    def run(script: list[Step]) -> Difference | None:
        return compare(urls, script, options.patience)

    def confirm(found: Difference | None) -> Difference | None:
        return found and compare(urls, found.script, 2 * options.patience, CAREFUL_LOOKS)

    finished = differences = unsteady = 0
    try:
        seeds = range(options.seed, options.seed + options.scripts)
        scripts = {str(path): parse(path.read_text()) for path in options.replay or ()}
        scripts = scripts or {f"seed {seed}": generate(seed, options.steps) for seed in seeds}
        for name, script in scripts.items():
            found = run(script)
            if confirmed := confirm(found):
                differences += 1
                shrunk = None if options.no_shrink else confirm(shrink(confirmed, run))
                print(f"# {name} differs\n{shrunk or confirmed}\n", flush=True)
            elif found:
                unsteady += 1
                print(f"# {name} differed once, at step {len(found.script)}, and not again", flush=True)
            finished += 1
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"# interrupted after {finished} scripts: {differences} differ")
        return 130
    print(f"# {finished} scripts: {differences} differ, {unsteady} differed only once")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
