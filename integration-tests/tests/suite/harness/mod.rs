//! Real processes, real sockets, and the clients that talk to them.

mod admin;
mod certificates;
mod client;
mod cluster;
mod http;
mod metrics;
mod process;
mod raw;
mod relay;
mod shape;
mod shell;
mod sockets;
mod traffic;
mod users;

use std::time::{Duration, Instant};

pub use admin::Home;
pub use certificates::{Authority, Identity};
pub use client::*;
pub use cluster::Cluster;
pub use http::{Http, Reply};
pub use lapin::BasicProperties;
pub use lapin::options::*;
pub use lapin::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
pub use lapin::types::{AMQPValue, FieldTable};
pub use process::{Process, warren};
pub use raw::{Raw, frame};
pub use relay::relay;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use shape::Shape;
pub use sockets::Meter;
pub use traffic::Traffic;

pub(crate) use crate::{also_replicated, in_every_shape, in_shapes, receive, table};

/// How long one step may take before its test fails. It is generous: only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The pause before a condition that sends no signal is looked at again. It grows with the wait, so that a short one ends
/// promptly and a long one leaves the CPU to other tests.
const POLL_PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];

/// Makes a test of each `async fn(&mut Cluster)` for each of the named shapes.
#[macro_export]
macro_rules! in_shapes {
    ($shapes:tt: $($body:ident),+ $(,)?) => {
        $(mod $body { $crate::in_shapes!(@one $shapes $body); })+
    };
    (@one [$($shape:ident),+] $body:ident) => {
        $(#[tokio::test]
        async fn $shape() {
            let mut cluster = $crate::harness::Cluster::start($crate::harness::Shape::$shape()).await;
            super::$body(&mut cluster).await;
            cluster.assert_healthy();
        })+
    };
}

/// Makes three tests of each `async fn(&mut Cluster)`: one for each shape.
#[macro_export]
macro_rules! in_every_shape {
    ($($body:ident),+ $(,)?) => { $crate::in_shapes!([single, split, wide]: $($body),+); };
}

/// Makes those three and a fourth, for behaviours that replication could change.
#[macro_export]
macro_rules! also_replicated {
    ($($body:ident),+ $(,)?) => { $crate::in_shapes!([single, split, wide, replicated]: $($body),+); };
}

/// Awaits one step, and fails the test if it takes longer than [`PATIENCE`].
pub async fn step<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Waits until `probe` has something to give.
pub async fn until_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let (start, [shortest, longest]) = (Instant::now(), POLL_PAUSES);
    loop {
        if let Some(found) = step(what, probe()).await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        tokio::time::sleep((start.elapsed() / 16).clamp(shortest, longest)).await;
    }
}

/// Waits until `condition` holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    until_some(what, async || condition().await.then_some(())).await;
}

/// The bodies that [`Client::fill`] publishes.
pub fn numbers(range: impl IntoIterator<Item = u32>) -> Vec<String> {
    range.into_iter().map(|number| number.to_string()).collect()
}
