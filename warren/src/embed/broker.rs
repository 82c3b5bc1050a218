//! A whole broker that an application or a test holds.

use std::net::SocketAddr;
use std::ops::Deref;

use tempfile::TempDir;

use super::{Options, Peer, Session};
use crate::error::{Context, Error};
use crate::{HostPort, Node, Role};

/// What `warren serve` runs, on a free port of loopback and in a folder that goes with it. It derefs to a [`Session`].
///
/// For one that keeps its data, or that others can reach, fill in a [`Node`] and use [`Node::run`].
#[derive(Debug)]
pub struct Broker {
    /// Before `_data`, so that it has stopped when its files go.
    peer: Peer,
    address: SocketAddr,
    _data: TempDir,
}

impl Broker {
    /// Starts one, and returns once it takes clients.
    pub async fn start() -> Result<Self, Error> {
        let (options, data) = (Options::default(), TempDir::with_prefix("warren-").context("cannot make a folder")?);
        let (amqp, folder) = (Some(HostPort::loopback(0)), Some(data.path().join("data")));
        let node = Node { roles: Role::ALL.into(), amqp, data: folder, ..options.node("warren") };
        let peer = options.start(node, None, false).await?;
        let address = peer.amqp.ok_or_else(|| Error("the broker has opened no port".into()))?;
        Ok(Self { peer, address, _data: data })
    }

    /// Where it takes AMQP clients.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The same, as the URL that logs in as `guest`.
    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.address)
    }

    /// Closes its clients, stops, and deletes its folder. Dropping it does the same, but blocks.
    pub async fn close(self) -> Result<(), Error> {
        self.peer.close().await
    }
}

impl Deref for Broker {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.peer
    }
}
