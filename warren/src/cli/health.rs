//! `warren health`

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use warren_amqp::PROTOCOL_HEADER;

use super::process::block_on;
use crate::error::{Context, Error};
use crate::topology::AMQP_PORT;
use crate::{HostPort, Topology};

/// How long a node may take to answer, which is less than a container's health check allows. Then it is unhealthy.
const PATIENCE: Duration = Duration::from_secs(4);

/// Far more than a readiness check says. The rest is not read.
const MAX_REPLY_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The node of the topology to ask; it must run on this machine
    #[arg(requires = "topology")]
    name: Option<String>,
    /// The file that describes the cluster
    #[arg(long, value_name = "FILE", requires = "name", conflicts_with = "amqp")]
    topology: Option<PathBuf>,
    /// Where clients connect, if there is no topology
    #[arg(long, value_name = "ADDR", default_value_t = HostPort::loopback(AMQP_PORT))]
    amqp: HostPort,
    /// That port expects a PROXY header
    #[arg(long, conflicts_with = "topology")]
    proxy_protocol: bool,
}

pub(super) fn run(Args { name, topology, amqp, proxy_protocol }: Args) -> Result<(), Error> {
    let Some((name, topology)) = name.zip(topology) else { return block_on(greets_clients(&amqp, proxy_protocol)) };
    let (node, cluster) = Topology::read(&topology)?.node(&name)?;
    block_on(async {
        for member in cluster.members.iter().filter(|member| member.node.name == name) {
            let address = reachable(&member.bind);
            promptly(cluster.key.connect(&address)).await.context(format_args!("no node answers at {address}"))?;
        }
        if let Some(http) = node.http.as_ref().filter(|http| http.port != 0) {
            is_ready(http, node.security.http_proxy_protocol == Some(true)).await?;
        }
        match &node.amqp {
            Some(amqp) if amqp.port != 0 => greets_clients(amqp, node.security.expects_proxy()).await,
            _ => Ok(()),
        }
    })
}

async fn greets_clients(amqp: &HostPort, expects_proxy: bool) -> Result<(), Error> {
    let address = reachable(amqp);
    let greet = async {
        let mut socket = connect(&address, expects_proxy).await?;
        socket.write_all(&PROTOCOL_HEADER).await?;
        let mut start = [0; 11];
        socket.read_exact(&mut start).await?;
        // A method frame on channel 0, of any size, with `connection.start`.
        let is_start = matches!(start, [1, 0, 0, _, _, _, _, 0, 10, 0, 10]);
        if is_start { Ok(()) } else { Err(io::Error::other("it does not speak AMQP 0-9-1")) }
    };
    promptly(greet).await.context(format_args!("no broker answers at {address}"))
}

/// Asks the node's own readiness check, which knows more than its ports show.
async fn is_ready(http: &HostPort, expects_proxy: bool) -> Result<(), Error> {
    let address = reachable(http);
    let ask = async {
        let (mut socket, mut reply) = (connect(&address, expects_proxy).await?, String::new());
        socket.write_all(b"GET /health/ready HTTP/1.0\r\n\r\n").await?;
        socket.take(MAX_REPLY_BYTES).read_to_string(&mut reply).await.map(|_| reply)
    };
    let reply = promptly(ask).await.context(format_args!("no node answers at http://{address}"))?;
    let (status, body) = (reply.split(' ').nth(1), reply.split_once("\r\n\r\n").unwrap_or_default().1);
    if status == Some("200") {
        Ok(())
    } else {
        Err(Error(format!("the node is not ready: {}", body.replace(char::is_control, " "))))
    }
}

async fn connect(address: &str, expects_proxy: bool) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect(address).await?;
    if expects_proxy {
        socket.write_all(b"PROXY UNKNOWN\r\n").await?;
    }
    Ok(socket)
}

async fn promptly<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, work).await?
}

/// What listens on every address is asked on loopback.
fn reachable(listener: &HostPort) -> String {
    let host = match listener.host.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.to_string(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.to_string(),
        _ => listener.host.clone(),
    };
    HostPort { host, port: listener.port }.to_string()
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn verdict_on(answer: &[u8]) -> Result<(), Error> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = HostPort::loopback(listener.local_addr().unwrap().port());
        let server = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_exact(&mut [0; 8]).await.unwrap();
            socket.write_all(answer).await.unwrap();
        };
        tokio::join!(greets_clients(&address, false), server).0
    }

    #[tokio::test]
    async fn an_open_port_is_healthy_only_if_a_broker_greets_from_it() {
        assert_eq!(verdict_on(b"\x01\0\0\0\0\x01\x00\0\x0a\0\x0a").await, Ok(()));
        assert!(verdict_on(b"HTTP/1.1 400 Bad Request").await.unwrap_err().0.ends_with("does not speak AMQP 0-9-1"));
        assert!(verdict_on(b"").await.unwrap_err().0.starts_with("no broker answers at 127.0.0.1:"));
    }
}
