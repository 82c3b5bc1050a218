//! `warren serve`

use std::path::PathBuf;

use super::process;
use crate::topology::AMQP_PORT;
use crate::{Error, HostPort, Node, Role, Security, Tuning};

/// The name of the only node, which its data folder records.
const NAME: &str = "warren";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where clients connect; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value_t = HostPort::loopback(AMQP_PORT))]
    amqp: HostPort,
    /// Reserved for the management API; nothing listens there
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:15672")]
    http: HostPort,
    /// Where definitions and messages are kept
    #[arg(long, value_name = "DIR", default_value = "warren-data")]
    data: PathBuf,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    tuning: Tuning,
}

pub(super) fn run(Args { amqp, http, data, security, tuning }: Args) -> Result<(), Error> {
    let (amqp, http, data) = (Some(amqp), Some(http), Some(data));
    let node =
        Node { name: NAME.into(), roles: Role::ALL.into(), amqp, http, data, first_user: None, security, tuning };
    process::run_node(node, None, false)
}
