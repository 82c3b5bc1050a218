//! Warren's commands for daily work. They log in as any client does: to the HTTP API, or for messages to AMQP.
//!
//! It must never know a node's insides, or the cluster's secret.

mod amqp;
mod commands;
mod failure;
mod flags;
mod http;
mod login;
mod messages;
mod migrate;
mod output;
mod password;
mod remote;
mod shovel;
mod top;

use std::process::ExitCode;

use clap_complete::Shell;
pub use output::table;

use crate::failure::{EXIT_CODES, conclude};
use crate::messages::{consume, publish};
use crate::remote::Remote;

/// Subcommands for a program to flatten into its own.
#[derive(clap::Subcommand)]
#[expect(private_interfaces, reason = "only clap makes them, and only `run` looks inside")]
pub enum Command {
    /// Those that work through the HTTP API.
    #[command(flatten)]
    Http(Remote<commands::Noun>),
    /// Publish each line of standard input as a persistent message, and wait until all are confirmed
    #[command(after_long_help = EXIT_CODES)]
    Publish(publish::Args),
    /// Write a queue's messages to standard output, one to a line, and acknowledge each once it is written
    #[command(after_long_help = EXIT_CODES)]
    Consume(consume::Args),
    /// Move messages between brokers, files and webhooks, or manage the shovels that a cluster runs
    #[command(after_long_help = EXIT_CODES)]
    Shovel(Box<shovel::Command>),
    /// Report what would carry over from a running RabbitMQ, and with --go bring its definitions and messages
    #[command(after_long_help = migrate::EXIT_CODES)]
    Migrate(Box<migrate::Args>),
    /// Print a script that completes these commands in a shell
    Completion {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    /// Runs it, and reports any failure. `program` gives the whole command line, for completion.
    pub fn run(self, program: fn() -> clap::Command) -> ExitCode {
        match self {
            Self::Http(command) => command.run(),
            Self::Publish(args) => conclude(publish::run(args)),
            Self::Consume(args) => conclude(consume::run(args)),
            Self::Shovel(command) => command.run(),
            Self::Migrate(args) => conclude(migrate::run(*args)),
            Self::Completion { shell } => {
                let (mut program, mut script) = (program(), Vec::new());
                let name = program.get_name().to_owned();
                clap_complete::generate(shell, &mut program, name, &mut script);
                conclude(async { output::write(&script) })
            }
        }
    }
}

/// The subcommands for queues, apart so that a program can put others beside them.
#[derive(clap::Subcommand)]
#[expect(private_interfaces, reason = "only clap makes them, and only `run` looks inside")]
pub enum QueueCommand {
    /// Those that work through the HTTP API.
    #[command(flatten)]
    Http(Remote<commands::queue::Verb>),
}

impl QueueCommand {
    /// Runs it, and reports any failure.
    pub fn run(self) -> ExitCode {
        let Self::Http(command) = self;
        command.run()
    }
}
