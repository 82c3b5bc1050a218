//! `warren node`

use std::path::PathBuf;

use super::admin::{Target, departure};
use super::process;
use crate::{Error, Topology};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, disable_help_subcommand = true)]
pub(super) struct Args {
    /// The node's name in the topology; put `--` in front of one that is also a command's
    #[arg(required = true)]
    name: Option<String>,
    /// The file that describes the cluster
    #[arg(long, value_name = "FILE", required = true)]
    topology: Option<PathBuf>,
    /// Stop when standard input ends, and leave Ctrl-C to the parent
    #[arg(long, hide = true)]
    supervised: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Move a node's queues and clients elsewhere, and give it no new ones; this goes on if it is interrupted
    Drain(Departure),
    /// Drain a node, stop it, and forget it; or forget one that is down for good
    Remove {
        #[command(flatten)]
        departure: Departure,
        /// If it is down, give up the queues that only it holds
        #[arg(long, conflicts_with = "undo")]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Departure {
    /// The node's name
    name: String,
    /// Put the node back in service, or let it join again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    target: Target,
}

pub(super) fn run(Args { name, topology, supervised, command }: Args) -> Result<(), Error> {
    let Some(command) = command else {
        let (node, cluster) = Topology::read(&topology.unwrap_or_default())?.node(&name.unwrap_or_default())?;
        return process::run_node(node, Some(cluster), supervised);
    };
    let (Command::Drain(departure) | Command::Remove { departure, .. }) = &command;
    let Departure { name, undo, target } = departure;
    target.run(async |admin| match command {
        _ if *undo => departure::restore(admin, name).await,
        Command::Drain(_) => departure::drain(admin, name).await,
        Command::Remove { yes, .. } => departure::remove(admin, name, yes).await,
    })
}
