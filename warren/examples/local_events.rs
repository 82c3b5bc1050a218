//! Events within one process: topic routing and queues, with no socket or file.

use futures_util::TryStreamExt;
use warren_broker::embed::{Exchange, Peer, Queue};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let peer = Peer::local().await?;
    peer.declare_exchange(Exchange::topic("events")).await?;
    for (queue, pattern) in [("billing", "order.paid"), ("audit", "#")] {
        peer.declare_queue(Queue::here(queue)).await?;
        peer.bind(queue, "events", pattern).await?;
    }
    let (mut billing, mut audit) = (peer.consume("billing", 10).await?, peer.subscribe("audit").await?);

    let mut events = peer.publisher("events").await?;
    events.publish("order.placed", b"order 41").await?;
    events.publish("order.paid", b"order 41").await?;
    // A draft is filled in where it lies, and is never copied.
    let mut photo = events.draft("photo.taken", 1 << 20)?;
    photo.fill(7);
    let written_at = photo.as_ptr();
    photo.send().await?;

    let paid = billing.try_next().await?.ok_or("the stream has ended")?;
    assert_eq!((paid.key(), paid.body()), (&b"order.paid"[..], &b"order 41"[..]));
    paid.ack();
    for key in ["order.placed", "order.paid", "photo.taken"] {
        let event = audit.try_next().await?.ok_or("the stream has ended")?;
        println!("audit: {key}, {} bytes", event.body().len());
        assert_eq!(event.key(), key.as_bytes());
        assert_eq!(event.body().as_ptr() == written_at, key == "photo.taken");
    }
    println!("the photo was read from the publisher's own buffer");
    Ok(peer.close().await?)
}

#[test]
fn it_passes_its_own_checks() {
    main().unwrap();
}
