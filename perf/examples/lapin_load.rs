//! A work queue as an application would write it with lapin, for `tools/measure/ranking.py`.
//!
//! `lapin_load URL SECONDS WINDOW` publishes persistent messages, awaits their confirms a window at a time, and acks
//! each on a second connection. It prints how many it moved, and in what time, as JSON.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const QUEUE: &str = "lapin-load";
const BODY: &[u8] = &[b'x'; 256];
const PREFETCH: u16 = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [url, seconds, window] = &arguments[..] else { return Err("usage: lapin_load URL SECONDS WINDOW".into()) };
    let (duration, window) = (Duration::try_from_secs_f64(seconds.parse()?)?, window.parse()?);

    let connect = async || Connection::connect(url, ConnectionProperties::default()).await;
    let (sender, worker) = (connect().await?, connect().await?);
    let (sending, working) = (sender.create_channel().await?, worker.create_channel().await?);
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    sending.queue_declare(QUEUE.into(), durable, Default::default()).await?;
    sending.confirm_select(Default::default()).await?;
    working.basic_qos(PREFETCH, Default::default()).await?;
    let consumer = working.basic_consume(QUEUE.into(), "".into(), Default::default(), Default::default()).await?;

    let start = Instant::now();
    let (sent, received) = tokio::try_join!(publish(&sending, window, start + duration), work(consumer))?;
    let seconds = start.elapsed().as_secs_f64();
    working.queue_delete(QUEUE.into(), Default::default()).await?;
    if sent != received {
        return Err(format!("{sent} messages were confirmed, and {received} arrived").into());
    }
    println!("{}", serde_json::json!({ "count": received, "seconds": seconds }));
    Ok(())
}

/// Publishes until `end`, and then an empty message to say so.
async fn publish(channel: &Channel, window: u64, end: Instant) -> Result<u64> {
    let send = async |body: &[u8]| {
        let properties = BasicProperties::default().with_delivery_mode(2).with_content_type("text/plain".into());
        channel.basic_publish("".into(), QUEUE.into(), Default::default(), body, properties).await
    };
    let mut sent = 0;
    while Instant::now() < end {
        let mut confirms = Vec::new();
        for _ in 0..window {
            confirms.push(send(BODY).await?);
        }
        for confirm in confirms {
            sent += u64::from(confirm.await?.is_ack());
        }
    }
    send(b"").await?.await?;
    Ok(sent)
}

async fn work(mut consumer: Consumer) -> Result<u64> {
    let mut received = 0;
    while let Some(delivery) = consumer.try_next().await?.filter(|delivery| !delivery.data.is_empty()) {
        delivery.ack(Default::default()).await?;
        received += 1;
    }
    Ok(received)
}
