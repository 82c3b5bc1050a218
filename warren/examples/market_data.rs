//! A quote feed by multicast, on loopback. Each quote is sent once, and subscribers pick theirs by topic.

mod support;

use futures_util::TryStreamExt;
use support::Outcome;
use warren_broker::embed::{Exchange, Peer, Queue};

const SYMBOLS: [&str; 4] = ["fx.eurusd", "fx.usdjpy", "metal.gold", "metal.silver"];
const TICKS: u32 = 1000;

/// Each subscriber's name, its pattern, and the symbols that it should get.
const SUBSCRIBERS: [(&str, &str, &[&str]); 3] = [
    ("fx-desk", "fx.*", &["fx.eurusd", "fx.usdjpy"]),
    ("gold-desk", "*.gold", &["metal.gold"]),
    ("risk", "#", &SYMBOLS),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    // A group is joined, and sent to, on the interface of a peer's address.
    let group = format!("239.255.0.1:{}", support::free_ports()?);
    let transport = format!("[[transport]]\nexchange = \"quotes\"\nvia = \"multicast\"\ngroup = \"{group}\"");
    let (topology, _folder) = support::topology(&transport)?;
    let hub = Peer::member(&topology, "hub").await?;
    hub.declare_exchange(Exchange::topic("quotes")).await?;

    let mut desks = Vec::new();
    for (name, pattern, symbols) in SUBSCRIBERS {
        let desk = Peer::join(&topology, name, "127.0.0.1:0").await?;
        let queue = desk.declare_queue(Queue::private()).await?;
        desk.bind(&queue, "quotes", pattern).await?;
        desks.push((name, symbols, desk.subscribe(&queue).await?, desk));
    }

    let feed = Peer::join(&topology, "feed", "127.0.0.1:0").await?;
    let mut quotes = feed.publisher("quotes").await?;
    for tick in 0..TICKS {
        for symbol in SYMBOLS {
            quotes.publish(symbol, &tick.to_le_bytes()).await?;
        }
    }

    for (name, symbols, mut consumer, desk) in desks {
        for (tick, symbol) in (0..TICKS).flat_map(|tick| symbols.iter().map(move |symbol| (tick, symbol))) {
            let quote = consumer.try_next().await?.ok_or("the stream has ended")?;
            assert_eq!((quote.key(), quote.body()), (symbol.as_bytes(), &tick.to_le_bytes()[..]));
        }
        let (count, intake) = (symbols.len() as u64 * u64::from(TICKS), desk.datagrams_from("feed"));
        println!("{name}: {count} quotes in order, out of {} that came by multicast", intake.messages);
        assert!(intake.messages >= count && intake.missed == 0, "{intake:?}");
        desk.close().await?;
    }
    feed.close().await?;
    Ok(hub.close().await?)
}

#[test]
fn it_passes_its_own_checks() {
    main().unwrap();
}
