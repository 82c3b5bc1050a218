//! A local peer's short cut from publisher to subscribers, which must change nothing but the time taken.

use std::collections::VecDeque;

use futures_util::{FutureExt, StreamExt};
use tokio::task::LocalSet;
use warren_broker::embed::{Consumer, Exchange, Options, Peer, Properties, Publisher, Queue, Table, Value};

use crate::embedding::{confirmed, next};
use crate::harness::*;

async fn on_this_thread() -> Peer {
    Options { on_this_thread: true, ..Options::default() }.local().await.unwrap()
}

/// Publishes, and says which of the subscribers have the message before any other task has run.
async fn reached_at_once<const N: usize>(
    publisher: &mut Publisher,
    key: &str,
    subscribers: [&mut Consumer; N],
) -> [bool; N] {
    publisher.flush().await.unwrap();
    publisher.publish(key, key.as_bytes()).await.unwrap();
    subscribers.map(|subscriber| {
        let delivery = subscriber.next().now_or_never().map(|delivery| delivery.unwrap().unwrap());
        delivery.inspect(|it| assert_eq!([it.key(), it.body()], [key.as_bytes(); 2])).is_some()
    })
}

#[tokio::test]
async fn it_follows_bindings_and_is_closed_wherever_a_queue_has_something_to_decide() {
    let test = async {
        let peer = on_this_thread().await;
        peer.declare_exchange(Exchange::topic("quotes")).await.unwrap();
        let strict = Queue::here("strict").argument("x-overflow", Value::String(b"reject-publish"));
        for queue in [Queue::here("all"), Queue::here("bids"), strict.argument("x-max-length", Value::I32(0))] {
            peer.declare_queue(queue).await.unwrap();
        }
        peer.bind("all", "quotes", "#").await.unwrap();
        let mut publisher = peer.publisher("quotes").await.unwrap();
        let (mut all, publisher) = (peer.subscribe("all").await.unwrap(), &mut publisher);
        assert_eq!(reached_at_once(publisher, "a.bid", [&mut all]).await, [true]);

        peer.bind("bids", "quotes", "*.bid").await.unwrap();
        assert_eq!(reached_at_once(publisher, "b.ask", [&mut all]).await, [true]);
        assert_eq!(reached_at_once(publisher, "b.bid", [&mut all]).await, [false], "one queue has to keep it");
        let mut bids = peer.subscribe("bids").await.unwrap();
        assert_eq!([next(&mut all).await.body(), next(&mut bids).await.body()], [b"b.bid"; 2]);
        assert_eq!(reached_at_once(publisher, "c.bid", [&mut all, &mut bids]).await, [true, true]);
        peer.unbind("all", "quotes", "#").await.unwrap();
        assert_eq!(reached_at_once(publisher, "d.bid", [&mut all, &mut bids]).await, [false, true]);

        let mut rival = peer.subscribe("bids").await.unwrap();
        for key in ["e.bid", "f.bid"] {
            assert_eq!(reached_at_once(publisher, key, [&mut all]).await, [false]);
        }
        assert_eq!([next(&mut bids).await.body(), next(&mut rival).await.body()], [b"e.bid", b"f.bid"]);
        drop((bids, rival));
        let mut worker = peer.consume("bids", 1).await.unwrap();
        assert_eq!(reached_at_once(publisher, "g.bid", [&mut worker]).await, [false], "it has to be acked");
        assert_eq!(next(&mut worker).await.body(), b"g.bid");

        peer.bind("strict", "quotes", "refused").await.unwrap();
        let mut strict = peer.subscribe("strict").await.unwrap();
        assert_eq!(reached_at_once(publisher, "refused", [&mut strict]).await, [false]);
        assert_eq!(publisher.flush().await.unwrap_err().code, 406);
        peer.delete_exchange("quotes").await.unwrap();
        publisher.publish("lost", b"").await.unwrap();
        assert_eq!(publisher.flush().await.unwrap_err().code, 404);
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn it_keeps_properties_routes_by_headers_and_shows_no_blind_copy() {
    let peer = Peer::local().await.unwrap();
    peer.declare_exchange(Exchange::new("sorted", "headers")).await.unwrap();
    peer.declare_queue(Queue::here("red")).await.unwrap();
    peer.bind_with("red", "sorted", "", &[("colour", Value::String(b"red"))]).await.unwrap();
    let (mut publisher, mut red) = (peer.publisher("sorted").await.unwrap(), peer.subscribe("red").await.unwrap());
    let tables: [&[u8]; 3] = [
        b"\x06colourS\0\0\0\x04blue",
        b"\x06colourS\0\0\0\x03red",
        b"\x06colourS\0\0\0\x03red\x03BCCA\0\0\0\x06S\0\0\0\x01x",
    ];
    for (number, table) in (0..).zip(tables) {
        let headers = Table::parse(table).ok();
        publisher.set_properties(&Properties { headers, app_id: Some(b"paint"), ..Properties::default() }).unwrap();
        publisher.publish("", &[number]).await.unwrap();
    }
    for number in [1, 2] {
        let delivery = next(&mut red).await;
        assert_eq!((delivery.body(), delivery.properties().app_id), (&[number][..], Some(&b"paint"[..])));
        assert_eq!(delivery.properties().headers.unwrap().bytes(), tables[1]);
    }
}

#[tokio::test]
async fn it_stays_shut_while_the_front_has_passed_on_the_verdicts_of_a_long_round_and_not_its_deliveries() {
    let test = async {
        let peer = on_this_thread().await;
        peer.declare_exchange(Exchange::fanout("all")).await.unwrap();
        let mut subscribers = Vec::new();
        for _ in 0..16 {
            let queue = peer.declare_queue(Queue::private()).await.unwrap();
            peer.bind(&queue, "all", "").await.unwrap();
            subscribers.push(peer.subscribe(&queue).await.unwrap());
        }
        let mut publisher = peer.publisher("all").await.unwrap();
        for drafts in 1..40 {
            for _ in 0..drafts {
                publisher.draft("first", 1).unwrap().send().await.unwrap();
            }
            publisher.flush().await.unwrap();
            publisher.publish("last", b"").await.unwrap();
            for subscriber in &mut subscribers {
                for key in std::iter::repeat_n("first", drafts).chain(["last"]) {
                    assert_eq!(next(subscriber).await.key(), key.as_bytes(), "with {drafts} drafts");
                }
            }
        }
    };
    LocalSet::new().run_until(async { tokio::task::spawn_local(test).await.unwrap() }).await;
}

/// Two publishers take turns, each after a confirm or a flush of the other's, so every queue has one right order.
/// Bursts, large bodies and subscribers that fall behind or are replaced send messages now one way and now the other.
async fn no_message_overtakes_another(peer: Peer, seed: u64) {
    const QUEUES: [&str; 2] = ["even", "all"];
    let mut random = fastrand::Rng::with_seed(seed);
    peer.declare_exchange(Exchange::direct("numbers")).await.unwrap();
    for queue in QUEUES {
        peer.declare_queue(Queue::here(queue)).await.unwrap();
    }
    for (queue, key) in [("even", "0"), ("all", "0"), ("all", "1")] {
        peer.bind(queue, "numbers", key).await.unwrap();
    }
    let mut publishers = [peer.publisher("numbers").await.unwrap(), peer.publisher("numbers").await.unwrap()];
    let mut subscribers = [peer.subscribe("even").await.unwrap(), peer.subscribe("all").await.unwrap()];
    let (mut owed, mut number) = ([VecDeque::new(), VecDeque::new()], 0_u32);
    for _ in 0..600 {
        let (publisher, burst) = (&mut publishers[random.usize(..2)], [1, 1, 2, 150][random.usize(..4)]);
        for left in (0..burst).rev() {
            let size = if random.u8(..) == 0 { random.usize(4..200_000) } else { 4 };
            let (key, mut body) = (["0", "1"][number as usize % 2], vec![0; size]);
            body[..4].copy_from_slice(&number.to_be_bytes());
            if left == 0 && random.u8(..4) == 0 {
                confirmed(publisher, key, &body).await.unwrap();
            } else {
                step("publishing", publisher.publish(key, &body)).await.unwrap();
            }
            owed.iter_mut().skip(number as usize % 2).for_each(|owed| owed.push_back(number));
            number += 1;
        }
        step("a flush", publisher.flush()).await.unwrap();
        for ((subscriber, owed), queue) in subscribers.iter_mut().zip(&mut owed).zip(QUEUES) {
            let count = if owed.len() > 2000 || random.u8(..4) > 0 { owed.len() } else { random.usize(..=owed.len()) };
            for expected in owed.drain(..count) {
                assert_eq!(next(subscriber).await.body()[..4], expected.to_be_bytes(), "{queue}, with seed {seed}");
            }
            if owed.is_empty() && random.u8(..64) == 0 {
                *subscriber = peer.subscribe(queue).await.unwrap();
                peer.drain().await;
            }
        }
    }
    peer.close().await.unwrap();
}

#[tokio::test]
async fn no_message_overtakes_another_on_one_thread() {
    LocalSet::new().run_until(async { no_message_overtakes_another(on_this_thread().await, 1).await }).await;
}

#[tokio::test]
async fn no_message_overtakes_another_across_threads() {
    no_message_overtakes_another(Peer::local().await.unwrap(), 2).await;
}
