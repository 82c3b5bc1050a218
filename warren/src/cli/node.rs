//! `warren node`

use std::path::PathBuf;

use super::process;
use crate::{Error, Topology};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The node's name in the topology
    name: String,
    /// The file that describes the cluster
    #[arg(long, value_name = "FILE")]
    topology: PathBuf,
    /// Stop when standard input ends, and leave Ctrl-C to the parent
    #[arg(long, hide = true)]
    supervised: bool,
}

pub(super) fn run(Args { name, topology, supervised }: Args) -> Result<(), Error> {
    let (node, cluster) = Topology::read(&topology)?.node(&name)?;
    process::run_node(node, Some(cluster), supervised)
}
