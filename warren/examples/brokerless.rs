//! A stream in one hop, from a producer's router to a consumer's queue. The cluster introduces them, and then stops.

mod support;

use std::ops::Range;

use futures_util::TryStreamExt;
use support::Outcome;
use warren_broker::embed::{Consumer, Exchange, Peer, Publisher, Queue};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    // Each of the three would be a process of its own.
    let (topology, _folder) = support::topology("")?;
    let hub = Peer::member(&topology, "hub").await?;
    let display = Peer::join(&topology, "display", "127.0.0.1:0").await?;
    let sensor = Peer::join(&topology, "sensor", "127.0.0.1:0").await?;

    display.declare_exchange(Exchange::topic("readings")).await?;
    let queue = display.declare_queue(Queue::private()).await?;
    display.bind(&queue, "readings", "boiler.*").await?;
    let (mut publisher, mut consumer) = (sensor.publisher("readings").await?, display.subscribe(&queue).await?);

    stream(&mut publisher, &mut consumer, 0..10_000).await?;
    println!("10,000 readings went straight from the sensor to the display");
    hub.close().await?;
    stream(&mut publisher, &mut consumer, 10_000..20_000).await?;
    println!("10,000 more went with the whole cluster stopped");

    tokio::try_join!(sensor.close(), display.close())?;
    Ok(())
}

async fn stream(publisher: &mut Publisher, consumer: &mut Consumer, numbers: Range<u64>) -> Outcome {
    let send = async {
        for number in numbers.clone() {
            publisher.publish("boiler.heat", &number.to_le_bytes()).await?;
            // Nobody has bound this key, so it never leaves the sensor.
            publisher.publish("garden.rain", &number.to_le_bytes()).await?;
        }
        Outcome::Ok(())
    };
    let receive = async {
        for number in numbers.clone() {
            let reading = consumer.try_next().await?.ok_or("the stream has ended")?;
            assert_eq!((reading.key(), reading.body()), (&b"boiler.heat"[..], &number.to_le_bytes()[..]));
        }
        Ok(())
    };
    tokio::try_join!(send, receive).map(drop)
}

#[test]
fn it_passes_its_own_checks() {
    main().unwrap();
}
