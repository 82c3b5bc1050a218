//! `warren serve`

use std::net::IpAddr;
use std::path::PathBuf;

use super::process;
use crate::topology::AMQP_PORT;
use crate::{Error, HostPort, Node, Role, Security, Tuning};

/// The name of the only node, which its data folder records.
const NAME: &str = "warren";

/// How far the HTTP port is from the AMQP port by default, as RabbitMQ's are.
const HTTP_PORT_OFFSET: u16 = 10_000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where clients connect; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value_t = HostPort::loopback(AMQP_PORT))]
    amqp: HostPort,
    /// Where the console, the HTTP API and metrics are [default: loopback, at the AMQP port plus 10000, so 15672]
    #[arg(long, value_name = "ADDR")]
    http: Option<HostPort>,
    /// Where definitions and messages are kept
    #[arg(long, value_name = "DIR", default_value = "warren-data")]
    data: PathBuf,
    /// A file of definitions in RabbitMQ's format, or a folder of them, to import before clients are let in
    #[arg(long, env = "WARREN_DEFINITIONS", value_name = "PATH")]
    definitions: Option<PathBuf>,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    tuning: Tuning,
}

pub(super) fn run(Args { amqp, http, data, definitions, security, tuning }: Args) -> Result<(), Error> {
    let http = http.unwrap_or_else(|| http_beside(&amqp));
    let (amqp, http, data) = (Some(amqp), Some(http), Some(data));
    let node = Node {
        name: NAME.into(),
        roles: Role::ALL.into(),
        amqp,
        http,
        data,
        definitions,
        first_user: None,
        security,
        tuning,
    };
    process::run_node(node, None, false)
}

/// It follows the AMQP address, so that two brokers on one machine need only one flag each, but never off loopback.
fn http_beside(amqp: &HostPort) -> HostPort {
    let port = amqp.port.checked_add(HTTP_PORT_OFFSET).filter(|_| amqp.port != 0).unwrap_or(0);
    let is_loopback = amqp.host.parse().is_ok_and(|host: IpAddr| host.is_loopback());
    if is_loopback { HostPort { port, ..amqp.clone() } } else { HostPort::loopback(port) }
}
