//! `warren-perf` puts load on any AMQP 0-9-1 broker, measures it, and checks what arrives.
//!
//! It must never know Warren's insides: all that it learns comes through a client's socket.

mod args;

use std::process::ExitCode;

pub use args::Args;

/// Runs the load on a runtime of its own, and prints the result or a one-line error.
pub fn run(_args: Args) -> ExitCode {
    ExitCode::FAILURE
}
