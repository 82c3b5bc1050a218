//! Joins the cluster of `topology.toml` under the name that it is given, binds a queue of that name to `amq.fanout`, and
//! runs until its node stops.

use futures_util::StreamExt;
use warren_broker::Topology;
use warren_broker::embed::{Peer, Queue};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("give a name")?;
    let peer = Peer::join(&Topology::read("topology.toml".as_ref())?, &name, "127.0.0.1:0").await?;
    peer.declare_queue(Queue::here(&name)).await?;
    peer.bind(&name, "amq.fanout", "").await?;
    let mut idle = peer.subscribe(&peer.declare_queue(Queue::private()).await?).await?;
    println!("bound");
    idle.next().await;
    Ok(peer.close().await?)
}
