//! The observer's own thread, which keeps encoding, sorting and system calls off the shards.

use std::io;
use std::path::PathBuf;

use tokio::sync::{mpsc, watch};
use warren_catalog::{Cursor, Node, Roles};
use warren_runtime::{Shard, now};
use warren_transport::Switchboard;

use crate::Observer;
use crate::known::Known;
use crate::process::{Local, Shovels};
use crate::service::{self, MAX_QUESTIONS};

/// What an observer is made from.
pub struct Config {
    /// Its node's name.
    pub name: String,
    /// The roles that run there.
    pub roles: Roles,
    /// Any of the node's shards.
    pub shard: Shard,
    /// The node's switchboard, which has [`warren_transport::Service::Observer`].
    pub switchboard: Switchboard,
    /// The catalog's feed, from its start.
    pub cursor: Cursor,
    /// The node's data folder.
    pub data: Option<PathBuf>,
    /// Somebody on this node will ask. Then a node with a front or queues keeps a table of all queues, and one with a
    /// front keeps the history. Otherwise it only answers.
    pub is_asked: bool,
}

/// A node's observer. It stops when this is dropped, and then every node seems silent to its handles.
pub struct ObserverThread {
    observer: Observer,
    _thread: warren_runtime::Thread,
}

impl ObserverThread {
    /// Starts it.
    pub fn start(config: Config) -> io::Result<Self> {
        let Config { name, roles, shard, switchboard, cursor, data, is_asked } = config;
        let own = Node { id: shard.node(), name, roles, session: shard.session(), live: true, ..Node::default() };
        let known = Known::new(own, cursor, is_asked);
        let ((calls, called), (announce, listeners)) = (mpsc::channel(MAX_QUESTIONS), watch::channel(Vec::new()));
        let shovels = Shovels::default();
        let observer = Observer::new(shard.node(), known, calls, announce, shovels.clone());
        let local = Local { shard, switchboard, roles, data, started_at: now(), listeners, shovels };
        let handle = observer.clone();
        let work = async move || {
            tokio::select! {
                () = service::run(local, called) => {}
                () = handle.follow_catalog() => {}
                () = handle.sample(), if is_asked && roles.front => {}
            }
        };
        Ok(Self { observer, _thread: warren_runtime::Thread::start("observer", work)? })
    }

    /// The handle by which to ask.
    pub fn observer(&self) -> &Observer {
        &self.observer
    }
}
