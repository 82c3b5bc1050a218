//! `warren-perf` puts load on any AMQP 0-9-1 broker, measures it, and checks what arrives.
//!
//! Each publisher and consumer is a task with a connection of its own. They work a socket's worth at a time, and
//! meet once per batch in the [`tally`], which the [`supervisor`] watches to know when the run is over.
//!
//! It must never know Warren's insides: all that it learns comes through a client's socket.

mod args;
mod consumer;
mod drill;
mod error;
mod ledger;
mod plan;
mod publisher;
mod report;
mod stamp;
mod supervisor;
mod tally;
mod topology;
mod windows;

use std::process::ExitCode;

pub use args::Args;
use error::Error;
use plan::Plan;

/// The exit code of a run that finished, but whose messages did not arrive as they should.
const CHECK_FAILED: u8 = 1;
/// The exit code of a run that could not be carried out. It is also clap's code for a bad command line.
const COULD_NOT_RUN: u8 = 2;

/// Runs the load on a runtime of its own, and prints the result or a one-line error.
pub fn run(args: Args) -> ExitCode {
    match try_run(args) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(CHECK_FAILED),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

fn try_run(args: Args) -> Result<bool, Error> {
    let plan = Plan::new(args)?;
    let runtime = match plan.args.threads {
        1 => tokio::runtime::Builder::new_current_thread().enable_all().build(),
        threads => tokio::runtime::Builder::new_multi_thread().worker_threads(threads.into()).enable_all().build(),
    };
    let runtime = runtime.map_err(Error::System)?;
    match plan.args.drill.clone() {
        Some(drill) => runtime.block_on(drill.run(plan)).map(|()| true),
        None => runtime.block_on(supervisor::run(plan)),
    }
}
