//! How many bytes the nodes send each other, as the kernel counts them. It needs `ss`, from iproute2.

use std::collections::BTreeMap;
use std::process::Command;

use super::*;

/// Far more than links and the catalog say by themselves while a test watches.
const PROBE_BYTES: usize = 128 * 1024;

/// What has been received on all the sockets between two nodes, by sender and receiver.
type Counts = BTreeMap<(&'static str, &'static str), usize>;

/// Counts from when it was started. A socket's count goes with it, so links must not break meanwhile.
pub struct Meter(Counts);

impl Meter {
    pub fn start(cluster: &Cluster) -> Self {
        Self(counts(cluster))
    }

    pub fn read(&self, cluster: &Cluster) -> Reading {
        let since = |(pair, bytes): (_, usize)| (pair, bytes.saturating_sub(self.0.get(&pair).copied().unwrap_or(0)));
        Reading(counts(cluster).into_iter().map(since).collect())
    }
}

pub struct Reading(Counts);

impl Reading {
    /// From the nodes whose names start with `from`, to those whose names start with `to`.
    pub fn bytes(&self, from: &str, to: &str) -> usize {
        let pairs =
            self.0.iter().filter(|((sender, receiver), _)| sender.starts_with(from) && receiver.starts_with(to));
        pairs.map(|(_, bytes)| bytes).sum()
    }
}

fn counts(cluster: &Cluster) -> Counts {
    let host = cluster.first_front().ip();
    let filter = format!("( src {host} or dst {host} )");
    let output = Command::new("ss").args(["-HOtinp", "state", "established", &filter]).output();
    let output = output.expect("`ss` should be installed");
    assert!(output.status.success(), "{output:?}");
    let (text, names) = (String::from_utf8(output.stdout).unwrap(), cluster.names());

    let mut sockets = BTreeMap::new();
    for line in text.lines() {
        let number = |label| line.split_once(label)?.1.split([',', ' ']).next()?.parse::<usize>().ok();
        let words = Vec::from_iter(line.split_whitespace());
        if let Some(&node) = number("pid=").and_then(|id| names.get(&(id as u32))) {
            sockets.insert((words[2], words[3]), (node, number("bytes_received:").unwrap_or(0)));
        }
    }
    let mut counts = Counts::new();
    for (&(local, peer), &(receiver, bytes)) in &sockets {
        if let Some(&(sender, _)) = sockets.get(&(peer, local)) {
            *counts.entry((sender, receiver)).or_default() += bytes;
        }
    }
    counts
}

impl Cluster {
    /// Publishes one large message to an empty queue, and gives the nodes of this role that its body was sent to.
    pub async fn trace(&self, publisher: &Client, queue: &str, role: &str) -> Vec<&'static str> {
        let meter = Meter::start(self);
        publisher.publish("", queue, &"x".repeat(PROBE_BYTES)).await;
        let reading = meter.read(self);
        assert_eq!(publisher.purge(queue).await, 1);
        self.nodes_with(role).into_iter().filter(|node| reading.bytes("", node) >= PROBE_BYTES).collect()
    }
}
