//! Runs many seeds, each in a process of its own, and adds up what they reached.

use std::io;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use clap::ValueEnum;

use crate::Args;
use crate::record::{CASES, Case};

/// The default number of seeds. So many must reach every case but the rare ones.
pub const QUICK_SEEDS: u64 = 12;

/// So many must reach those too.
const THOROUGH_SEEDS: u64 = 100;

const RARE: [Case; 9] = {
    use Case::*;
    [Blackout, Relay, Reattachment, ShardMove, Wipe, Damage, Reconfiguration, CancelledMove, Expiry]
};

/// Says whether every seed passed, and every case was reached.
pub fn run(args: &Args) -> bool {
    let (next, end) = (AtomicU64::new(args.from), args.from.saturating_add(args.seeds));
    let (mut totals, mut passed, mut failed) = (vec![0; CASES.len()], 0, 0);
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::sync_channel(0);
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            let (sender, next) = (sender.clone(), &next);
            let mut seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(move |&seed| seed < end);
            scope.spawn(move || seeds.try_for_each(|seed| sender.send((seed, replay(seed, args))).ok()));
        }
        drop(sender);
        for (seed, outcome) in outcomes {
            let complaint = match outcome {
                Ok(output) if output.status.success() => {
                    totals.iter_mut().zip(counts(&output)).for_each(|(total, count)| *total += count);
                    passed += 1;
                    continue;
                }
                Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
                Err(error) => format!("cannot start a process for it: {error}"),
            };
            eprintln!("WARREN_SEED={seed} failed:\n{}", complaint.trim_end());
            failed += 1;
            if !args.keep_going {
                break;
            }
        }
    });
    let cases = || totals.iter().zip(CASES).map(|(&total, &(case, name))| (total, case, name));
    cases().for_each(|(total, _, name)| println!("{total:>9} {name}"));
    println!("{passed} seeds passed, {failed} failed");
    let is_expected = |case| passed >= if RARE.contains(&case) { THOROUGH_SEEDS } else { QUICK_SEEDS };
    let missed: Vec<_> = cases().filter(|&(total, case, _)| total == 0 && is_expected(case)).collect();
    missed.iter().for_each(|(.., name)| eprintln!("no seed reached any {name}"));
    failed == 0 && missed.is_empty()
}

fn replay(seed: u64, args: &Args) -> io::Result<Output> {
    let sabotage = args.sabotage.and_then(|sabotage| sabotage.to_possible_value());
    let sabotage = sabotage.map(|value| format!("--sabotage={}", value.get_name()));
    Command::new(std::env::current_exe()?).arg(format!("--seed={seed}")).args(sabotage).output()
}

fn counts(output: &Output) -> Vec<u64> {
    let count = |line: &str| line.split_whitespace().next()?.parse().ok();
    String::from_utf8_lossy(&output.stdout).lines().map_while(count).collect()
}
