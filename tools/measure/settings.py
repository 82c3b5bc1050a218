#!/usr/bin/env python3
"""Measures what `prefer` and `pin_cores` do to latency, processor time and throughput. It prints rows of a table."""

import argparse
import statistics

from broker import Trial, note, run_trials, serving

SETTINGS = {"default": "", "latency": "--prefer latency", "throughput": "--prefer throughput", "pinned": "--pin-cores"}
COLUMNS = "one in flight, p50 | at 20,000/s, p50 | at 20,000/s, share of a core | flood"


def trial(flags: str) -> Trial:
    def run(options: argparse.Namespace) -> None:
        rounds = []
        with serving(options.binary, flags) as broker:
            for _ in range(options.runs):
                alone = broker.perf(f"--in-flight 1 --duration {options.seconds}")
                before = broker.cpu_seconds()
                paced = broker.perf(f"--rate 20000 --publishers 8 --duration {options.seconds}")
                share = (broker.cpu_seconds() - before) / options.seconds
                rate = broker.perf(f"--size 16 --duration {options.seconds}")["received_per_second"]
                rounds.append((alone["latency_us"]["p50"], paced["latency_us"]["p50"], share, rate))
        alone_us, paced_us, share, rate = map(statistics.median, zip(*rounds, strict=True))
        note(f"{COLUMNS}: | {alone_us:.0f} µs | {paced_us:.0f} µs | {share:.0%} | {rate:,.0f}/s |")

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1, help="of each run; default: %(default)s")
    run_trials(parser, {name: trial(flags) for name, flags in SETTINGS.items()})


if __name__ == "__main__":
    main()
