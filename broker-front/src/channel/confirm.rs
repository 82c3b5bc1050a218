//! What a publisher hears of its messages: returns, and then acks or nacks.

use std::collections::BTreeMap;

use bytes::Bytes;
use warren_amqp::{Ack, Nack, write_return};
use warren_proto::properties::{BCC, Properties};
use warren_proto::record::{Flags, Record};

use super::Scope;
use super::transaction::Transaction;
use super::unacked::Run;
use super::waiting::Step;
use crate::connection::News;
use crate::fault::Fault;

/// A mode is selected only while nothing is unsettled, and verdicts come in the order of publishing. So a message
/// needs no number of its own: counting verdicts gives it. One that is deferred keeps the number that it got then.
#[derive(Debug, Default)]
pub(super) enum Mode {
    #[default]
    Plain,
    Confirm(Confirms),
    Transaction(Box<Transaction>),
}

impl Mode {
    /// What the client has settled in a transaction, and not yet committed.
    #[inline]
    pub fn uncommitted(&self) -> impl Iterator<Item = &Run> {
        let settlements = if let Self::Transaction(open) = self { &open.settlements[..] } else { &[] };
        settlements.iter().map(|(run, _)| run)
    }
}

#[derive(Debug, Default)]
pub(super) struct Confirms {
    /// The number of the last message that has a verdict.
    settled: u64,
    /// The number of the last message that the client has been told of.
    told: u64,
    /// Whether those in between were refused.
    refused: bool,
    /// The numbers of deferred messages, by batch and position. No confirm may speak for several while there are any.
    deferred: BTreeMap<(u64, u32), u64>,
}

impl Scope<'_> {
    pub(super) fn select_confirms(&mut self, nowait: bool) -> Step {
        match self.channel.mode {
            Mode::Plain => self.channel.mode = Mode::Confirm(Confirms::default()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => return Err(Fault::precondition("cannot switch from tx to confirm mode")),
        }
        self.answer(nowait, method!(confirm::SelectOk {}, Confirm))
    }

    /// Notes that the channel's oldest unsettled messages were accepted.
    pub fn note_accepted(&mut self, count: u32) {
        self.note_verdict(count.into(), false);
    }

    /// Notes that the channel's oldest unsettled message was refused.
    pub fn note_refused(&mut self) {
        self.note_verdict(1, true);
    }

    /// Notes that the verdict on the channel's oldest message without one will come later, under this `key`.
    pub fn note_deferred(&mut self, key: (u64, u32)) {
        self.send_confirms();
        if let Mode::Confirm(confirms) = &mut self.channel.mode {
            confirms.settled += 1;
            confirms.told = confirms.settled;
            confirms.deferred.insert(key, confirms.settled);
        }
    }

    /// Notes the verdict on a message that was deferred.
    pub fn note_late(&mut self, key: (u64, u32), refused: bool) {
        self.channel.unsettled = self.channel.unsettled.saturating_sub(1);
        self.tally_verdict(1, refused);
        match &mut self.channel.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                if let Some(tag) = confirms.deferred.remove(&key) {
                    self.write_confirm(tag, false, refused);
                }
            }
            Mode::Transaction(transaction) => transaction.failed |= refused,
        }
    }

    fn note_verdict(&mut self, count: u64, refused: bool) {
        // A channel that went with its connection has forgotten its messages.
        self.channel.unsettled = self.channel.unsettled.saturating_sub(count);
        self.tally_verdict(count, refused);
        if matches!(&self.channel.mode, Mode::Confirm(confirms) if confirms.refused != refused) {
            self.send_confirms();
        }
        match &mut self.channel.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => (confirms.settled, confirms.refused) = (confirms.settled + count, refused),
            Mode::Transaction(transaction) => transaction.failed |= refused,
        }
    }

    fn send_confirms(&mut self) {
        let Mode::Confirm(confirms) = &mut self.channel.mode else { return };
        let (tags, refused) = (confirms.told + 1..confirms.settled + 1, confirms.refused);
        confirms.told = confirms.settled;
        if tags.end - tags.start > 1 && confirms.deferred.is_empty() {
            self.write_confirm(tags.end - 1, true, refused);
        } else {
            tags.for_each(|tag| self.write_confirm(tag, false, refused));
        }
    }

    fn write_confirm(&mut self, tag: u64, multiple: bool, refused: bool) {
        if let Some(native) = &mut self.client.native {
            native.news.push(News::Verdict { tag, multiple, refused });
        } else if self.client.is_listening() {
            let (number, out) = (self.channel.number, self.client.output.buffer());
            if refused {
                Nack { tag, multiple, requeue: false }.write(number, out);
            } else {
                Ack { tag, multiple }.write(number, out);
            }
        }
    }

    /// Tells the client of the verdicts that have been noted, and goes on with whatever waited for them.
    pub fn report_settled(&mut self) {
        self.send_confirms();
        if self.channel.unsettled == 0 {
            self.handle_all_settled();
        }
    }

    /// Returns a mandatory message that reached no queue, without its `BCC` header. It lies within `source`.
    pub fn give_back(&mut self, record: &Record<'_>, source: &Bytes) {
        self.tally(|traffic| traffic.returned += 1);
        if !self.client.is_listening() {
            return;
        }
        let (mut properties, mut rewritten) = (record.properties, Vec::new());
        if record.flags.has(Flags::COPIES)
            && let Ok(parsed) = Properties::parse(properties)
        {
            parsed.write_without_header(BCC, &mut rewritten);
            properties = &rewritten;
        }
        let (number, max_payload) = (self.channel.number, self.client.max_payload());
        write_return(number, record.address, self.client.output.buffer());
        self.client.output.content(number, properties, record.body, source, max_payload);
    }
}
