//! `warren publish`

use std::io;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use warren_amqp::protocol::{AMQPClass, confirm};
use warren_client::{Connection, Incoming, Unconfirmed};
use warren_show::text::counted;

use super::encode::{Chunk, Format, Template};
use super::{Broker, short};
use crate::failure::{Exit, Failure, Result};
use crate::flags::Properties;
use crate::output;

/// Enough to fill a slow disk's sync. At the limit, no more input is read.
const MAX_UNCONFIRMED: u64 = 100_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The routing key; without --exchange, that is the name of a queue
    #[arg(required_unless_present_any = ["exchange", "json"], value_parser = short)]
    key: Option<String>,
    /// The exchange
    #[arg(long, short, value_name = "NAME", value_parser = short)]
    exchange: Option<String>,
    #[command(flatten)]
    properties: Properties,
    /// Each line is a message as `warren consume --json` writes it
    #[arg(long)]
    json: bool,
    /// All of the input is one message
    #[arg(long, conflicts_with = "json")]
    whole: bool,
    /// Let a message be dropped if no queue takes it
    #[arg(long)]
    allow_unroutable: bool,
    #[command(flatten)]
    broker: Broker,
}

/// What has become of the messages so far. They are numbered from one.
#[derive(Default)]
struct Ledger {
    sent: u64,
    unconfirmed: Unconfirmed<u64>,
    returned: u64,
    nacked: u64,
    /// The first that may have been returned or nacked.
    first_doubtful: Option<u64>,
}

pub(crate) async fn run(Args { key, exchange, properties, json, whole, allow_unroutable, broker }: Args) -> Result {
    let format = if json {
        Format::JsonLines
    } else if whole {
        Format::Whole
    } else {
        Format::Lines
    };
    let template = Template { exchange, key, properties: properties.object(), mandatory: !allow_unroutable, format };
    let mut broker = broker.connect("warren publish").await?;
    broker.call(AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: false }))).await?;

    let ((sender, chunks), max_payload) = (mpsc::channel(1), broker.max_payload);
    let encoder = spawn_blocking(move || template.encode(io::stdin().lock(), max_payload, &sender));
    let mut ledger = Ledger::default();
    let sent = async {
        ledger.send(&mut broker, chunks).await?;
        ledger.verdict()?;
        encoder.await.map_err(Exit::Failed.while_doing("cannot read the input"))?
    };
    let result = sent.await;
    if ledger.unconfirmed.count() == 0 {
        // Everything has its answer, so a failure to say goodbye changes nothing.
        let _ = broker.close().await;
    }
    result.map_err(|Failure { exit, text }| exit.because(format_args!("{text}\n{}", ledger.account())))?;
    output::note(&format!("published {}", counted(ledger.sent, "message")));
    Ok(())
}

impl Ledger {
    /// Sends until the input ends or a message is turned down, and waits for every answer.
    async fn send(&mut self, broker: &mut Connection, mut chunks: mpsc::Receiver<Chunk>) -> Result {
        let mut has_input = true;
        while (has_input && self.first_doubtful.is_none()) || self.unconfirmed.count() > 0 {
            let has_room = broker.out.is_empty() && self.unconfirmed.count() < MAX_UNCONFIRMED;
            tokio::select! {
                chunk = chunks.recv(), if has_input && has_room && self.first_doubtful.is_none() => {
                    has_input = chunk.is_some();
                    let Chunk { mut frames, messages } = chunk.unwrap_or_default();
                    broker.out.append(&mut frames);
                    (self.sent + 1..=self.sent + messages).for_each(|number| self.unconfirmed.push(number));
                    self.sent += messages;
                }
                transferred = broker.transfer() => {
                    transferred?;
                    while let Some(incoming) = broker.reader.take()? {
                        self.note(incoming);
                    }
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, incoming: Incoming) {
        let doubtful = match incoming {
            Incoming::Confirm { tag, multiple, accepted: true } => {
                self.unconfirmed.answer(tag, multiple, drop);
                None
            }
            Incoming::Confirm { tag, multiple, accepted: false } => {
                let mut first = None;
                self.nacked += self.unconfirmed.answer(tag, multiple, |number| first = first.or(Some(number)));
                first
            }
            // A return has no number, but comes before its own confirm.
            Incoming::Returned => {
                self.returned += 1;
                self.unconfirmed.oldest().copied()
            }
            Incoming::Message(_) | Incoming::Reply(_) => None,
        };
        self.first_doubtful = self.first_doubtful.into_iter().chain(doubtful).min();
    }

    fn verdict(&self) -> Result {
        let faults = [(self.returned, "no queue took"), (self.nacked, "the broker refused")];
        let faults = faults.iter().filter(|(count, _)| *count > 0);
        let faults = Vec::from_iter(faults.map(|(count, what)| format!("{what} {}", counted(*count, "message"))));
        if faults.is_empty() { Ok(()) } else { Err(Exit::Refused.because(faults.join(", and "))) }
    }

    /// Where to start again.
    fn account(&self) -> String {
        let doubtful = self.first_doubtful.into_iter().chain(self.unconfirmed.oldest().copied()).min();
        let sent = counted(self.sent, "message");
        match doubtful.map_or(self.sent, |first| first - 1) {
            0 => format!("of {sent} sent, the first is not known to be safe"),
            1 => format!("of {sent} sent, the first is safe"),
            safe => format!("of {sent} sent, the first {safe} are safe"),
        }
    }
}
