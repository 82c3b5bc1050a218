//! What the examples share: a small cluster on loopback, for peers to join.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;

use tempfile::TempDir;
use warren_broker::Topology;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// A free port of loopback, whose successor is free too.
pub fn free_ports() -> Outcome<u16> {
    loop {
        let first = TcpListener::bind("127.0.0.1:0")?;
        let port = first.local_addr()?.port();
        if port < u16::MAX && TcpListener::bind(("127.0.0.1", port + 1)).is_ok() {
            return Ok(port);
        }
    }
}

/// A topology of one node, `hub`, with these further tables. Its secret and its data go with the folder.
pub fn topology(tables: &str) -> Outcome<(Topology, TempDir)> {
    let (folder, port, mut random) = (TempDir::with_prefix("warren-")?, free_ports()?, [0; 32]);
    aws_lc_rs::rand::fill(&mut random)?;
    let mut secret = File::options().write(true).create_new(true).mode(0o600).open(folder.path().join("secret"))?;
    random.iter().try_for_each(|byte| write!(secret, "{byte:02x}"))?;
    let text = format!(
        r#"
        [cluster]
        secret_file = "secret"
        shards = 1

        [nodes.hub]
        roles = ["front", "router", "queue", "catalog"]
        address = "127.0.0.1:{port}"
        data = "hub"

        {tables}
        "#
    );
    let path = folder.path().join("topology.toml");
    fs::write(&path, text)?;
    Ok((Topology::read(&path)?, folder))
}
