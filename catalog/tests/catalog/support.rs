//! Short ways to write requests.

use std::sync::Arc;

use bytes::Bytes;
use warren_catalog::*;
use warren_proto::table::{TableWriter, Value};
use warren_proto::{NodeId, Timestamp, VhostId};

pub const VHOST: VhostId = VhostId(1);
pub const ALL_ROLES: Roles = Roles { front: true, router: true, queue: true };
pub const FRONT: Roles = Roles { front: true, router: false, queue: false };
pub const ROUTER: Roles = Roles { front: false, router: true, queue: false };
pub const QUEUE: Roles = Roles { front: false, router: false, queue: true };

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn table(fields: &[(&str, Value<'_>)]) -> Bytes {
    let mut out = Vec::new();
    for &(name, value) in fields {
        TableWriter::new(&mut out).put(name, value);
    }
    out.into()
}

pub fn durable_queue(name: &str) -> DeclareQueue {
    DeclareQueue { vhost: VHOST, name: bytes(name), durable: true, ..Default::default() }
}

pub fn durable_exchange(name: &str, kind: &str) -> DeclareExchange {
    DeclareExchange { vhost: VHOST, name: bytes(name), kind: bytes(kind), durable: true, ..Default::default() }
}

pub fn queue(name: &str) -> Request {
    Request::DeclareQueue(durable_queue(name))
}

pub fn transient_queue(name: &str) -> Request {
    Request::DeclareQueue(DeclareQueue { durable: false, ..durable_queue(name) })
}

pub fn exclusive_queue(name: &str, connection: Owner) -> Request {
    Request::DeclareQueue(DeclareQueue { exclusive: true, connection, ..durable_queue(name) })
}

pub fn exchange(name: &str, kind: &str) -> Request {
    Request::DeclareExchange(durable_exchange(name, kind))
}

pub fn transient_exchange(name: &str) -> Request {
    Request::DeclareExchange(DeclareExchange { durable: false, ..durable_exchange(name, "direct") })
}

pub fn to_queue(source: &str, queue: &str, key: &str) -> Bind {
    let (source, destination, key) = (bytes(source), Target::Queue(bytes(queue)), bytes(key));
    Bind { vhost: VHOST, source, destination, key, arguments: Bytes::new(), connection: Owner::default() }
}

pub fn to_exchange(source: &str, exchange: &str) -> Bind {
    Bind { destination: Target::Exchange(bytes(exchange)), ..to_queue(source, "", "") }
}

pub fn delete_exchange(name: &str, if_unused: bool) -> Request {
    Request::DeleteExchange { vhost: VHOST, name: bytes(name), if_unused }
}

pub fn edit(edit: Edit) -> Request {
    Request::Edit(Box::new(edit), Timestamp(0))
}

pub fn vhost(name: &str) -> Edit {
    Edit::SetVhost { name: name.into(), description: None, tags: None, default_queue_type: None, creator: None }
}

pub fn user(name: &str) -> Edit {
    Edit::SetUser { name: name.into(), password: NewPassword::Keep, tags: Vec::new() }
}

/// The queue `q{number}`, and a binding to it.
pub fn bound_queue(vhost: &str, number: usize) -> [Edit; 2] {
    let name = format!("q{number}");
    let (queue, binding) = (durable_queue(&name), to_queue("amq.direct", &name, &name));
    [Edit::DeclareQueue { vhost: vhost.into(), queue }, Edit::Bind { vhost: vhost.into(), binding }]
}

pub fn import_of(edits: impl IntoIterator<Item = Edit>) -> Import {
    let mut import = Import::default();
    edits.into_iter().for_each(|edit| import.push(edit));
    import
}

/// The queue that a declare created.
pub fn created(verdict: Verdict) -> Arc<Queue> {
    match verdict {
        Ok(Outcome::Queue { queue, created: true }) => queue,
        other => panic!("no queue was created: {other:?}"),
    }
}

pub fn replicas(replicas: u8) -> Candidates {
    Candidates { replicas, ..Candidates::default() }
}

/// One replica, on a node whose name is one of these letters.
pub fn pinned_to(letters: &str) -> Candidates {
    Candidates { nodes: ids(letters), ..replicas(1) }
}

pub fn ids(letters: &str) -> Vec<NodeId> {
    letters.chars().map(|letter| NodeId::of(&letter.to_string())).collect()
}
