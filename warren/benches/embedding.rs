//! Embedded peers beside ZeroMQ: `cargo bench -p warren-broker --bench embedding`. It needs `cc` and `libzmq3-dev`.
//!
//! Both libraries have the two ends on two threads of one process, and use the system's allocator. They take turns, and
//! each figure is the median of a few runs. Words after `--` choose the rows that have them all.

#[path = "../examples/support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use support::Outcome;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use warren_broker::embed::{Consumer, Options, Peer, Publisher, Queue};
use warren_broker::{Prefer, Topology, Tuning};

/// The first byte of a run's last message.
const LAST: u8 = 1;

/// How many messages are sent between two looks at the clock, unless each is a round trip.
const STRIDE: u32 = 1024;

/// For each kind of link: how peers run, whether it is a rate, and the size of a body.
const TRIALS: [(Manner, bool, usize); 7] = [
    (Manner::Guest, true, 16),
    (Manner::Guest, true, 256),
    (Manner::Guest, false, 16),
    (Manner::Guest, false, 256),
    (Manner::Asleep, false, 16),
    (Manner::Apart, true, 16),
    (Manner::Apart, false, 16),
];

#[derive(Clone, Copy)]
struct Trial {
    /// Messages a second, or else the nanoseconds of a round trip.
    is_rate: bool,
    size: usize,
    time: Duration,
    manner: Manner,
}

/// How a peer runs.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// On the application's thread, and otherwise as by default.
    Guest,
    /// The same, but a consumer with nothing to read sleeps at once, as ZeroMQ's do.
    Asleep,
    /// On a thread of its own.
    Apart,
}

fn main() -> Outcome {
    // Run as a test, it only shows that it works.
    let is_measuring = std::env::args().any(|argument| argument == "--bench");
    let (runs, time) = if is_measuring { (5, Duration::from_millis(500)) } else { (1, Duration::from_millis(50)) };
    let words = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let is_chosen = |row: &str| words.iter().all(|word| row.contains(word));
    let (topology, folder) = support::topology("")?;
    let zeromq = folder.path().join("zeromq");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/zeromq.c");
    output(Command::new("cc").args(["-O2", "-pthread", source, "-lzmq", "-o"]).arg(&zeromq))?;
    let _hub = runtime()?.block_on(Peer::member(&topology, "hub"))?;

    println!("{:52}{:>12}{:>12}{:>8}", "", "Warren", "ZeroMQ", "Ratio");
    for (name, cluster) in [("local, inproc", None), ("brokerless, tcp", Some(&topology))] {
        for (manner, is_rate, size) in TRIALS {
            let trial = Trial { is_rate, size, time, manner };
            let row = format!("{name}, {size} B, {}", if is_rate { "messages/s" } else { "round trip, ns" });
            let row = row + ["", ", asleep", ", own thread"][manner as usize];
            if is_chosen(&row) {
                let both = || Ok([trial.warren(cluster.cloned())?, trial.zeromq(&zeromq, cluster.is_some())?]);
                let [ours, theirs] = medians(runs, both)?;
                println!("{row:52}{ours:12.0}{theirs:12.0}{:8.2}", ours / theirs);
            }
        }
    }
    for (acks, burst) in [false, true].into_iter().flat_map(|acks| [1, 16, 256].map(|burst| (acks, burst))) {
        let row = format!("one thread, {burst} at a time{}, ns a message", if acks { ", acked" } else { "" });
        if is_chosen(&row) {
            let [ours] = medians(runs, || Ok([run(on_one_thread(burst, acks, time))?]))?;
            println!("{row:52}{ours:12.0}");
        }
    }
    Ok(())
}

/// The median of each figure that `measure` gives.
fn medians<const N: usize>(runs: usize, measure: impl Fn() -> Outcome<[f64; N]>) -> Outcome<[f64; N]> {
    let mut figures = (0..runs).map(|_| measure()).collect::<Outcome<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| {
        figures.sort_by(|one, other| one[column].total_cmp(&other[column]));
        figures[runs / 2][column]
    }))
}

fn runtime() -> Outcome<LocalRuntime> {
    Ok(Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?)
}

/// Runs `work` as a task, since a runtime looks at its sockets before each turn of the future that it blocks on.
fn run<T: 'static>(work: impl Future<Output = Outcome<T>> + 'static) -> Outcome<T> {
    runtime()?.block_on(async { spawn_local(work).await? })
}

fn output(command: &mut Command) -> Outcome<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} has failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// A peer of `cluster`, or else a local one.
async fn start(cluster: Option<&Topology>, name: &str, manner: Manner) -> Outcome<Peer> {
    let tuning = Tuning { prefer: (manner == Manner::Asleep).then_some(Prefer::Throughput), ..Tuning::default() };
    let options = Options { on_this_thread: manner != Manner::Apart, tuning, ..Options::default() };
    Ok(match cluster {
        Some(topology) => options.join(topology, name, "127.0.0.1:0").await?,
        None => options.local().await?,
    })
}

/// A publisher to queues by name, and a consumer of a new queue in this peer.
async fn ends(peer: &Peer, queue: &str) -> Outcome<(Publisher, Consumer)> {
    peer.declare_queue(Queue::here(queue)).await?;
    Ok((peer.publisher("").await?, peer.subscribe(queue).await?))
}

/// Takes a message, and says whether it is the last.
async fn take(consumer: &mut Consumer) -> Outcome<bool> {
    let delivery = consumer.try_next().await?.ok_or("the stream has ended")?;
    let is_last = delivery.body()[0] == LAST;
    delivery.ack();
    Ok(is_last)
}

impl Trial {
    fn zeromq(self, program: &Path, is_tcp: bool) -> Outcome<f64> {
        let mut command = Command::new(program);
        command.args([if self.is_rate { "rate" } else { "trip" }, if is_tcp { "tcp" } else { "inproc" }]);
        Ok(output(command.args([self.size.to_string(), self.time.as_millis().to_string()]))?.trim().parse()?)
    }

    /// The near end measures. The far end, on another thread, floods it or echoes, and shares a local peer with it.
    fn warren(self, cluster: Option<Topology>) -> Outcome<f64> {
        run(async move {
            let peer = Arc::new(start(cluster.as_ref(), "near", self.manner).await?);
            let (mut publisher, mut consumer) = ends(&peer, "near").await?;
            let (shared, (done, is_done)) = (peer.clone(), oneshot::channel());
            let far = async move {
                let Some(cluster) = cluster else { return self.far_end(&shared).await };
                let own = start(Some(&cluster), "far", self.manner).await?;
                let sent = self.far_end(&own).await?;
                own.close().await?;
                Ok(sent)
            };
            let thread = std::thread::spawn(|| _ = done.send(run(far).map_err(|error| error.to_string())));
            let near = spawn_local(async move { self.near_end(&mut publisher, &mut consumer).await });
            let ((received, time), sent) = tokio::try_join!(async { near.await? }, async { Ok(is_done.await??) })?;
            thread.join().map_err(|_| "the far end has panicked")?;
            Arc::into_inner(peer).ok_or("the far end still has the peer")?.close().await?;
            if received != sent {
                return Err(format!("{sent} messages were sent, and {received} came").into());
            }
            let rate = f64::from(received) / time.as_secs_f64();
            Ok(if self.is_rate { rate } else { 1e9 / rate })
        })
    }

    fn body(self, first: u8) -> Vec<u8> {
        vec![first; self.size]
    }

    /// How many messages came after the greeting, and in what time.
    async fn near_end(self, publisher: &mut Publisher, consumer: &mut Consumer) -> Outcome<(u32, Duration)> {
        take(consumer).await?;
        let (body, start, mut count) = (self.body(0), Instant::now(), 1);
        if self.is_rate {
            while !take(consumer).await? {
                count += 1;
            }
            return Ok((count, start.elapsed()));
        }
        while start.elapsed() < self.time {
            publisher.publish("far", &body).await?;
            take(consumer).await?;
            count += 1;
        }
        publisher.publish("far", &self.body(LAST)).await?;
        take(consumer).await?;
        Ok((count, start.elapsed()))
    }

    /// How many messages it sent after the greeting.
    async fn far_end(self, peer: &Peer) -> Outcome<u32> {
        let ((mut publisher, mut consumer), body) = (ends(peer, "far").await?, self.body(0));
        publisher.publish_confirmed("near", &body).await?.await?;
        let (start, mut count) = (Instant::now(), 1);
        while self.is_rate && start.elapsed() < self.time {
            for _ in 0..STRIDE {
                publisher.publish("near", &body).await?;
            }
            count += STRIDE;
        }
        while !self.is_rate && !take(&mut consumer).await? {
            publisher.publish("near", &body).await?;
            count += 1;
        }
        publisher.publish_confirmed("near", &self.body(LAST)).await?.await?;
        Ok(count)
    }
}

/// The nanoseconds that each message takes when `burst` are published and then read. For one, that is its latency.
async fn on_one_thread(burst: u32, acks: bool, time: Duration) -> Outcome<f64> {
    let peer = start(None, "", Manner::Guest).await?;
    peer.declare_queue(Queue::here("events")).await?;
    let mut publisher = peer.publisher("").await?;
    let mut consumer = if acks { peer.consume("events", 0).await } else { peer.subscribe("events").await }?;
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < time {
        for _ in 0..STRIDE / burst {
            for _ in 0..burst {
                publisher.publish("events", &[0; 16]).await?;
            }
            for _ in 0..burst {
                take(&mut consumer).await?;
            }
            count += burst;
        }
    }
    let figure = start.elapsed().as_nanos() as f64 / f64::from(count);
    drop((publisher, consumer));
    peer.close().await?;
    Ok(figure)
}
