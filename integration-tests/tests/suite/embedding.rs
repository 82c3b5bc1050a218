//! The embedding API within one process. `peers` has it in a cluster.

use std::fmt::Debug;
use std::ops::Range;

use futures_util::{FutureExt, StreamExt};
use warren_broker::embed::{
    self, Broker, Consumer, Delivery, Exchange, Options, Peer, Properties, Publisher, Queue, Refusal,
};
use warren_broker::{Size, Tuning};

use crate::harness::*;

pub async fn next(consumer: &mut Consumer) -> Delivery {
    step("a delivery", consumer.next()).await.unwrap().unwrap()
}

/// Publishes these numbers, and checks that each arrives in its turn.
pub async fn stream(publisher: &mut Publisher, key: &str, consumer: &mut Consumer, numbers: Range<u32>) {
    let send = async {
        for number in numbers.clone() {
            publisher.publish(key, &number.to_be_bytes()).await.unwrap();
        }
    };
    let receive = async {
        for number in numbers.clone() {
            let delivery = next(consumer).await;
            assert_eq!(delivery.body(), number.to_be_bytes());
            delivery.ack();
        }
    };
    tokio::join!(step("publishing", send), receive);
}

pub async fn confirmed(publisher: &mut Publisher, key: &str, body: &[u8]) -> Result<(), Refusal> {
    step("a confirm", async { publisher.publish_confirmed(key, body).await?.await }).await
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Refusal>, code: u16, text: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.code == code && refusal.text.contains(text), "{refusal}");
}

#[tokio::test]
async fn local_deliveries_keep_to_their_prefetch_and_are_acked_requeued_or_dead_lettered() {
    let peer = Peer::local().await.unwrap();
    let work = Queue::here("work")
        .argument("x-dead-letter-exchange", embed::Value::String(b""))
        .argument("x-dead-letter-routing-key", embed::Value::String(b"dead"));
    for queue in [work, Queue::here("dead")] {
        peer.declare_queue(queue).await.unwrap();
    }
    let (mut publisher, mut consumer) = (peer.publisher("").await.unwrap(), peer.consume("work", 2).await.unwrap());
    for body in [b"a", b"b", b"c"] {
        confirmed(&mut publisher, "work", body).await.unwrap();
    }
    let (a, b) = (next(&mut consumer).await, next(&mut consumer).await);
    assert!(consumer.next().now_or_never().is_none(), "a third is beyond the prefetch");
    a.requeue();
    let again = next(&mut consumer).await;
    assert_eq!((again.body(), again.is_redelivered(), b.is_redelivered()), (&b"a"[..], true, false));
    again.ack();
    b.reject();
    let dead = next(&mut peer.subscribe("dead").await.unwrap()).await;
    assert!(dead.body() == b"b" && dead.properties().headers.unwrap().get("x-death").is_some());

    assert_eq!(next(&mut consumer).await.body(), b"c");
    drop(consumer);
    let mut consumer = peer.consume("work", 0).await.unwrap();
    let returned = next(&mut consumer).await;
    assert_eq!((returned.body(), returned.is_redelivered()), (&b"c"[..], true));
    returned.ack();
    stream(&mut publisher, "work", &mut consumer, 0..100_000).await;
    peer.close().await.unwrap();
    assert_refused(publisher.publish("work", b"late").await, 320, "");
    assert_refused(consumer.next().await.unwrap(), 320, "");
    assert!(consumer.next().await.is_none());
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_harms_nothing_else() {
    let peer = Peer::local().await.unwrap();
    let one = Queue::here("one").argument("x-max-length", embed::Value::I32(1));
    peer.declare_queue(one.argument("x-overflow", embed::Value::String(b"reject-publish"))).await.unwrap();
    peer.declare_exchange(Exchange::fanout("doomed")).await.unwrap();
    let (mut publisher, mut doomed) = (peer.publisher("").await.unwrap(), peer.publisher("doomed").await.unwrap());
    let long = "x".repeat(256);

    assert_refused(peer.publisher("missing").await, 404, "no exchange 'missing'");
    assert_refused(peer.subscribe("missing").await, 404, "no queue 'missing'");
    assert_refused(peer.bind("one", "missing", "").await, 404, "no exchange 'missing'");
    assert_refused(peer.declare_queue(Queue::here("one")).await, 406, "inequivalent arg");
    assert_refused(peer.declare_queue(Queue::durable("kept")).await, 406, "needs a disk");
    assert_refused(peer.declare_queue(Queue::here(&long)).await, 406, "255");
    assert!(peer.declare_exchange(Exchange::new("odd", "no-such-type")).await.is_err());
    assert_refused(publisher.publish(&long, b"").await, 406, "255");
    assert_refused(publisher.draft("one", usize::MAX), 406, "larger than configured max size");
    let (soon, wordy) = (Some(&b"soon"[..]), Some(long.as_bytes()));
    assert_refused(publisher.set_properties(&Properties { expiration: soon, ..Default::default() }), 406, "expiration");
    assert_refused(publisher.set_properties(&Properties { app_id: wordy, ..Default::default() }), 406, "255");

    confirmed(&mut publisher, "one", b"fits").await.unwrap();
    assert_refused(confirmed(&mut publisher, "one", b"too many").await, 406, "did not take");
    assert_refused(publisher.flush().await, 406, "did not take");
    publisher.flush().await.unwrap();
    peer.delete_exchange("doomed").await.unwrap();
    assert_refused(confirmed(&mut doomed, "", b"").await, 404, "no exchange 'doomed'");
    let mut consumer = peer.subscribe("one").await.unwrap();
    assert_eq!(next(&mut consumer).await.body(), b"fits");
    peer.delete_queue("one").await.unwrap();
    assert_refused(step("the end", consumer.next()).await.unwrap(), 404, "deleted");

    let elsewhere = Options { vhost: "elsewhere".into(), ..Options::default() }.local().await;
    assert!(elsewhere.unwrap_err().to_string().contains("vhost elsewhere not found"));
}

#[tokio::test]
async fn on_one_thread_a_full_queue_holds_back_its_own_publisher_and_no_other() {
    const COUNT: u32 = 4000;
    let body = async {
        let tuning = Tuning { memory_budget: Some(Size(1 << 20)), ..Tuning::default() };
        let peer = Options { on_this_thread: true, tuning, ..Options::default() }.local().await.unwrap();
        for name in ["full", "free"] {
            peer.declare_queue(Queue::here(name)).await.unwrap();
        }
        let mut held = peer.publisher("").await.unwrap();
        let filler = tokio::task::spawn_local(async move {
            for number in 0..COUNT {
                held.publish("full", &number.to_be_bytes().repeat(256)).await.unwrap();
            }
        });
        let (mut publisher, mut consumer) = (peer.publisher("").await.unwrap(), peer.subscribe("free").await.unwrap());
        for number in 0..500 {
            stream(&mut publisher, "free", &mut consumer, number..number + 1).await;
        }
        assert!(!filler.is_finished(), "4 MB do not fit a budget of 1 MiB");
        let mut consumer = peer.subscribe("full").await.unwrap();
        for number in 0..COUNT {
            assert_eq!(next(&mut consumer).await.body(), number.to_be_bytes().repeat(256));
        }
        peer.close().await.unwrap();
    };
    tokio::task::LocalSet::new().run_until(body).await;
}

#[tokio::test]
async fn a_broker_in_one_line_passes_messages_between_amqp_clients_and_its_own_process() {
    let broker = Broker::start().await.unwrap();
    let (address, client) = (broker.address(), Client::connect(broker.address()).await);
    client.queue("out").await;
    let mut publisher = broker.publisher("").await.unwrap();
    let properties = Properties { delivery_mode: Some(2), message_id: Some(b"41"), ..Properties::default() };
    publisher.set_properties(&properties).unwrap();
    confirmed(&mut publisher, "out", b"hello").await.unwrap();
    let message = client.take("out").await;
    assert_eq!((message.body(), message.0.properties.message_id()), ("hello", &Some("41".into())));

    broker.declare_queue(Queue::durable("in")).await.unwrap();
    let [blue, red] = [&b"blue"[..], b"red"].map(|colour| [("colour", embed::Value::String(colour))]);
    for arguments in [&blue, &red] {
        broker.bind_with("in", "amq.headers", "", arguments).await.unwrap();
    }
    broker.unbind_with("in", "amq.headers", "", &blue).await.unwrap();
    for colour in ["blue", "red"] {
        let properties = BasicProperties::default().with_headers(table! { "colour" => colour });
        client.publish_with("amq.headers", "", colour, properties).await;
    }
    let delivery = next(&mut broker.consume("in", 1).await.unwrap()).await;
    assert_eq!((delivery.exchange(), delivery.body()), (&b"amq.headers"[..], &b"red"[..]));
    broker.close().await.unwrap();
    assert!(tokio::net::TcpStream::connect(address).await.is_err());
}
