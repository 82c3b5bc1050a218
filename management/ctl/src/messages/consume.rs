//! `warren consume`

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use clap::value_parser;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};
use warren_amqp::Ack;
use warren_amqp::protocol::{AMQPClass, basic};
use warren_client::{CHANNEL, Connection, Incoming, Message, Reader};
use warren_ramps::encoding::{Encode, Json};
use warren_show::text;

use super::{Broker, short};
use crate::failure::{Exit, Failure, Result, catch_signals};
use crate::flags::time;
use crate::output::tame_json;

const CONSUMER_TAG: &str = "warren-consume";

/// How long what is on its way may take to be written after a signal. Then it is left to be delivered again.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue
    #[arg(value_parser = short)]
    queue: String,
    /// Stop after this many messages, and touch no others
    #[arg(long, short = 'n', value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "TIME", value_parser = time)]
    idle: Option<Duration>,
    /// Write each message as a line of JSON, with its key and properties
    #[arg(long)]
    json: bool,
    /// How many messages may be on their way
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = value_parser!(u16).range(1..))]
    prefetch: u16,
    #[command(flatten)]
    broker: Broker,
}

pub(crate) async fn run(Args { queue, count, idle, json, prefetch, broker }: Args) -> Result {
    let output = Output::open(json).map_err(Failure::of_output)?;
    let mut broker = broker.connect("warren consume").await?;
    let mut caught = catch_signals()?;

    let count = count.unwrap_or(u64::MAX);
    let prefetch_count = count.try_into().map_or(prefetch, |count| prefetch.min(count));
    broker.call(AMQPClass::Basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global: false }))).await?;
    let consume = basic::Consume { queue: queue.into(), consumer_tag: CONSUMER_TAG.into(), ..Default::default() };
    broker.call(AMQPClass::Basic(basic::AMQPMethod::Consume(consume))).await?;

    let stop = Notify::new();
    let last_early_ack = count - u64::from(prefetch_count);
    let consumer = Consumer { broker, output, last_early_ack, written: 0, acked: 0, written_at: Instant::now() };
    let signals = async {
        caught.next().await;
        stop.notify_one();
        sleep(STOP_PATIENCE).await;
    };
    tokio::select! {
        result = consumer.run(count, idle, &stop) => result,
        () = signals => Err(Exit::Interrupted.because("interrupted; what was not written stays in the queue")),
    }
}

/// Delivery tags count the messages, so each of these counts is a tag too.
struct Consumer {
    broker: Connection,
    output: Output,
    /// An ack makes room for another message, so those after this one wait until the consumer is cancelled.
    last_early_ack: u64,
    written: u64,
    acked: u64,
    written_at: Instant,
}

impl Consumer {
    async fn run(mut self, count: u64, idle: Option<Duration>, stop: &Notify) -> Result {
        loop {
            self.write().await?;
            self.ack(self.written.min(self.last_early_ack));
            tokio::select! {
                biased;
                () = async {}, if self.written >= count => break,
                () = stop.notified() => break,
                transferred = self.broker.transfer() => transferred?,
                () = sleep_until(self.written_at + idle.unwrap_or_default()), if idle.is_some() => break,
            }
        }
        let cancel = basic::Cancel { consumer_tag: CONSUMER_TAG.into(), nowait: false };
        self.broker.send(AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)))?;
        while !self.write().await? {
            self.broker.transfer().await?;
        }
        self.ack(self.written);
        Ok(self.broker.close().await?)
    }

    /// Writes the messages that have come, and says whether a reply has too.
    async fn write(&mut self) -> Result<bool> {
        let (mut received, mut has_reply) = (self.written, false);
        while let Some(incoming) = self.broker.reader.take()? {
            if let Incoming::Message(message) = incoming {
                self.output.add(&message, &self.broker.reader);
                received = message.tag;
            } else {
                has_reply = true;
            }
        }
        if received > self.written {
            tokio::select! {
                flushed = self.output.flush() => flushed.map_err(Failure::of_output)?,
                error = self.broker.keep_alive() => return Err(error.into()),
            }
            (self.written, self.written_at) = (received, Instant::now());
        }
        Ok(has_reply)
    }

    fn ack(&mut self, through: u64) {
        if through > self.acked {
            Ack { tag: through, multiple: true }.write(CHANNEL, &mut self.broker.out);
            self.acked = through;
        }
    }
}

/// Standard output, with no buffer but `pending`, which holds what one read of the socket completed.
struct Output {
    file: Arc<File>,
    /// It is on a disk, and can be synced.
    is_file: bool,
    is_terminal: bool,
    json: bool,
    pending: Vec<u8>,
}

impl Output {
    fn open(json: bool) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (is_file, is_terminal) = (file.metadata()?.is_file(), file.is_terminal());
        Ok(Self { file: file.into(), is_file, is_terminal, json, pending: Vec::new() })
    }

    fn add(&mut self, message: &Message, contents: &Reader) {
        match (self.json, self.is_terminal) {
            (false, false) => self.pending.extend_from_slice(contents.body()),
            (false, true) => self.pending.extend(text::line(contents.body()).bytes()),
            (true, is_terminal) => {
                let [address, properties, body] =
                    [contents.address(), contents.properties(), contents.body()].map(Vec::from);
                let (whole, start) = (
                    warren_ramps::Message { address, properties, body, redelivered: message.redelivered },
                    self.pending.len(),
                );
                Json.encode(&whole, &mut self.pending);
                if is_terminal {
                    let line = self.pending.split_off(start);
                    self.pending.extend(tame_json(&String::from_utf8_lossy(&line)).bytes());
                }
            }
        }
        self.pending.push(b'\n');
    }

    /// Writes on another thread, so that heartbeats go on beside a slow reader.
    async fn flush(&mut self) -> io::Result<()> {
        let (file, is_file, mut pending) = (self.file.clone(), self.is_file, std::mem::take(&mut self.pending));
        let write = move || {
            (&*file).write_all(&pending)?;
            if is_file {
                file.sync_data()?;
            }
            pending.clear();
            io::Result::Ok(pending)
        };
        self.pending = spawn_blocking(write).await??;
        Ok(())
    }
}
