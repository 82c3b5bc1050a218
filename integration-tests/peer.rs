//! Joins the cluster of `topology.toml` as `victim`, binds a queue of that name to `amq.fanout`, and waits to be killed.

use warren_broker::Topology;
use warren_broker::embed::{Peer, Queue};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let peer = Peer::join(&Topology::read("topology.toml".as_ref())?, "victim", "127.0.0.1:0").await?;
    peer.declare_queue(Queue::here("victim")).await?;
    peer.bind("victim", "amq.fanout", "").await?;
    println!("bound");
    std::future::pending().await
}
