//! The command line, with one file for each subcommand.

mod admin;
mod cluster;
mod health;
mod log;
mod node;
mod process;
mod provision;
mod queue;
mod serve;
mod storage;
mod thrift;
mod topology;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Context, Error};

/// An AMQP 0-9-1 broker taken apart into fronts, routers and queue nodes
#[derive(Parser)]
#[command(name = "warren", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: log::Log,
}

#[derive(Subcommand)]
enum Command {
    /// Run every role in one process
    Serve(serve::Args),
    /// Run one node of a topology, or drain or remove one
    Node(node::Args),
    /// Work with all the nodes of a topology
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// List, create, purge, delete and move queues
    #[command(subcommand)]
    Queue(queue::Command),
    #[command(flatten)]
    Daily(warren_ctl::Command),
    /// Write, check or convert a topology file
    #[command(subcommand)]
    Topology(topology::Command),
    /// Exit with 0 if a node on this machine is serving, and with 1 if not
    Health(health::Args),
    /// Put a topology and generated secrets in a folder that containers share
    Provision(provision::Args),
    /// Check, repair or back up a data folder
    #[command(subcommand)]
    Storage(storage::Command),
    /// Put load on any AMQP 0-9-1 broker, and measure it
    Perf(warren_perf::Args),
}

/// Runs the process's command line.
pub fn main() -> ExitCode {
    let Arguments { command, log } = Arguments::parse();
    log.start();
    process::prepare();
    let result = match command {
        Command::Serve(args) => serve::run(args),
        Command::Node(args) => node::run(args),
        Command::Cluster(command) => cluster::run(command, log),
        Command::Queue(queue::Command::Daily(command)) => return command.run(),
        Command::Queue(queue::Command::Move(args)) => queue::run_move(args),
        Command::Daily(command) => return command.run(Arguments::command),
        Command::Topology(command) => topology::run(command),
        Command::Health(args) => health::run(args),
        Command::Provision(args) => provision::run(args),
        Command::Storage(command) => storage::run(command),
        Command::Perf(args) => return warren_perf::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log.fail(&error);
            ExitCode::FAILURE
        }
    }
}

fn say(text: &str) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").context("cannot print")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_flags_clash() {
        super::Arguments::command().debug_assert();
    }
}
