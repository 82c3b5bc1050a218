//! Runs a whole cluster, with clients and faults, on one thread and a virtual clock, and checks Warren's promises.
//!
//! The services are the real ones. Only what lies beneath them is replaced: links, disks, the clock, randomness, and the
//! consensus under the catalog. The checker must never look inside a service: it judges what clients saw.

mod campaign;
mod check;
mod clients;
mod cluster;
mod entropy;
mod faults;
mod history;
mod operator;
mod record;
mod scenario;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

/// Runs a simulated Warren cluster under faults, and checks its promises.
#[derive(Parser)]
struct Args {
    /// Replay this one seed
    #[arg(long, env = "WARREN_SEED")]
    seed: Option<u64>,
    /// How many seeds to run
    #[arg(long, env = "WARREN_SEEDS", default_value_t = campaign::QUICK_SEEDS)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
    /// Undo one of the product's guards from outside, to see the checker notice
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// Print faults and the nodes' logs; twice for what clients do; three times for every parcel
    #[arg(short, long, action = clap::ArgAction::Count, requires = "seed")]
    verbose: u8,
}

/// A guard that the simulated network or disks undo. The product has no switch for any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Sabotage {
    /// Each batch names whatever its receiver got before it, so no gap shows
    Gap,
    /// A batch that is sent again is stamped with the newest catalog index
    ChangedRoute,
    /// Disks do not sync logs
    Sync,
    /// A batch is settled as soon as it is sent, before any replica has synced it
    EarlyConfirm,
    /// Deliveries lose their `redelivered` flag
    Redelivered,
    /// Leases seem to last an hour
    Lease,
    /// Fronts seem to have every catalog change before they get it
    Acknowledgement,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let passed = match args.seed {
        Some(seed) => scenario::run(seed, args.sabotage, args.verbose),
        None => campaign::run(&args),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
