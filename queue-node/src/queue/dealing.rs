//! Handing ready messages to consumers.

use warren_observe::Handout;
use warren_proto::parcel::Delivery;
use warren_proto::{ConsumerId, IdRange};
use warren_store::Store;

use super::Queue;
use super::consumers::{Line, Meter};
use super::expiry::Occasion;
use crate::context::{Context, Slot, Stall};

/// With this many messages for each able consumer, they are dealt in equal chunks and not one by one.
const PLENTY: u64 = 64;

/// The most messages in a chunk, so that no consumer waits long for its turn.
const MAX_CHUNK: u64 = 256;

/// A consumer may always overdraw its credit by this much. More counts against [`Context::overdrafts`].
const FREE_OVERDRAFT_BYTES: usize = 64 * 1024;

/// What one read may take from the head.
#[derive(Clone, Copy, Debug)]
pub(super) struct Appetite {
    pub consumer: ConsumerId,
    pub no_ack: bool,
    pub count: u64,
    /// The message that reaches this size is the last.
    pub bytes: usize,
    pub occasion: Occasion,
}

pub(super) fn ids_of(delivery: &Delivery) -> IdRange {
    IdRange::new(delivery.first, delivery.records.count().into())
}

impl Queue {
    /// Serves the able consumers in turn, until they or the messages run out.
    pub(super) fn deal<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        match self.serve_in_turn(cx) {
            // That may last, so the queue goes on expiring and trimming as if no consumer were able.
            Err(Stall::Crowded) => _ = cx.crowded.insert(self.id),
            progress => progress?,
        }
        Ok(())
    }

    fn serve_in_turn<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        let plenty = self.ready.len() >= PLENTY * self.consumers.waiting(Line::Able);
        let (mut turns_in_lap, mut chunk) = (0, 1);
        while let unreserved @ 1.. = self.ready.len().saturating_sub(self.reserved.count)
            && let Some(slot) = self.consumers.first(Line::Able)
        {
            if !self.consumers.first_has_peer() {
                self.serve(slot, unreserved, cx)?;
                continue;
            }
            if turns_in_lap == 0 {
                turns_in_lap = self.consumers.waiting(Line::Able);
                chunk = if plenty { (self.ready.len() / turns_in_lap).clamp(1, MAX_CHUNK) } else { 1 };
            }
            turns_in_lap -= 1;
            let share = if self.consumers.is_hoarding(slot) { MAX_CHUNK } else { chunk };
            self.serve(slot, share.min(unreserved), cx)?;
        }
        Ok(())
    }

    /// Gives one consumer its turn, of at most `share` messages.
    fn serve<S: Store>(&mut self, slot: Slot, share: u64, cx: &mut Context<S>) -> Result<(), Stall> {
        let consumer = self.consumers.get(slot);
        let (key, no_ack, mut credit) = (consumer.key, consumer.no_ack, consumer.credit);
        let share = share.min(consumer.room());
        let (mut sent, mut stretch, mut progress) = (0, IdRange::default(), Ok(()));
        while sent < share && credit > 0 {
            let bytes = usize::try_from(credit).unwrap_or(usize::MAX);
            let appetite = Appetite { consumer: key.id, no_ack, count: share - sent, bytes, occasion: Occasion::Offer };
            let delivery = match self.take(appetite, cx) {
                Ok(Some(delivery)) => delivery,
                nothing => {
                    progress = nothing.map(drop);
                    break;
                }
            };
            // Short runs are booked together, as long as their ids go on.
            let ids = ids_of(&delivery);
            if stretch.end != ids.start {
                self.book(slot, stretch, no_ack, cx);
                stretch.start = ids.start;
            }
            stretch.end = ids.end;
            sent += ids.len();
            credit -= delivery.records.size() as i64;
            cx.out.deliver(key.front, delivery);
        }
        if sent > 0 {
            self.book(slot, stretch, no_ack, cx);
            self.consumers.update(slot, |consumer| {
                consumer.credit = credit;
                let debt = usize::try_from(-credit).ok().filter(|&debt| debt > FREE_OVERDRAFT_BYTES);
                consumer.overdraft = debt.map(|debt| cx.overdrafts.charge(debt));
                if let Meter::Granted(left) = &mut consumer.meter {
                    *left -= sent as u32;
                }
            });
            self.consumers.end_turn(slot);
        }
        progress
    }

    /// Records that messages have been sent to a consumer.
    #[inline]
    pub(super) fn book<S: Store>(&mut self, slot: Slot, ids: IdRange, no_ack: bool, cx: &mut Context<S>) {
        match (ids.is_empty(), no_ack) {
            (true, _) => {}
            (false, true) => self.discard(ids, cx),
            (false, false) => self.consumers.update(slot, |consumer| consumer.held.insert(ids)),
        }
    }

    /// Takes live messages from the head, if there are any. The caller books them.
    #[inline]
    pub(super) fn take<S: Store>(
        &mut self,
        appetite: Appetite,
        cx: &mut Context<S>,
    ) -> Result<Option<Delivery>, Stall> {
        while let Some(head) = self.ready.head() {
            let (head, redelivered) = self.ready.redelivered(head);
            let (head, returns) = self.returns.first(head);
            let mut run = cx.read(self.id, head.start)?;
            let mut count = head.len().min(appetite.count).min(run.records.count().into());
            if self.timed {
                let occasion = if redelivered { Occasion::Other } else { appetite.occasion };
                if let (true, _) = self.expired(&run, 1, occasion, cx.now) {
                    let (_, expired) = self.expired(&run, head.len(), occasion, cx.now);
                    self.expire_run(head, &run, expired, cx);
                    continue;
                }
                (_, count) = self.expired(&run, count, occasion, cx.now);
            }
            let records = run.records.take_within(count as u32, appetite.bytes);
            if records.size().saturating_sub(appetite.bytes) > FREE_OVERDRAFT_BYTES && cx.overdrafts.is_short() {
                return Err(Stall::Crowded);
            }
            let (consumer, queue, first) = (appetite.consumer, self.id, head.start);
            let delivery = Delivery { consumer, queue, first, redelivered, returns, records };
            let ids = ids_of(&delivery);
            self.pop(ids, &delivery.records);
            let (tally, is_get) = (self.tally(), !matches!(appetite.occasion, Occasion::Offer));
            tally.weigh_if_unknown(&delivery.records);
            tally.traffic.hand_out(ids.len(), Handout { is_get, no_ack: appetite.no_ack, redelivered });
            cx.tally.queueing.add(ids.len(), cx.now.since(run.at));
            if let Some(scale) = self.scale.as_mut().filter(|_| !appetite.no_ack) {
                scale.hold(ids, &delivery.records);
            }
            return Ok(Some(delivery));
        }
        Ok(None)
    }
}
