//! Acks, nacks, rejects and recovers, and the timeout for those that do not come.

use std::ops::Range;

use warren_amqp::Ack;
use warren_proto::parcel::Outcome;

use super::Scope;
use super::confirm::Mode;
use super::unacked::Run;
use super::waiting::Step;
use crate::fault::Fault;
use crate::limits::MAX_RETRY_PAUSE;

const EVERY_TAG: Range<u64> = 0..u64::MAX;

fn unknown_tag(tag: u64) -> Fault {
    Fault::precondition(format_args!("unknown delivery tag {tag}"))
}

impl Scope<'_> {
    /// Takes the acks at the start of `input`. Those of consecutive tags are settled as one range.
    #[inline]
    pub(super) fn ack_run(&mut self, input: &mut &[u8]) -> Result<(), Fault> {
        let number = self.channel.number;
        while let Some((Ack { tag, multiple }, rest)) = Ack::split_first(input, number) {
            *input = rest;
            if multiple || tag > self.channel.last_tag {
                self.settle_tag(tag, multiple, Outcome::Ack)?;
                continue;
            }
            let mut tags = tag..tag + 1;
            while let Some((ack, rest)) = Ack::split_first(input, number)
                && ack == (Ack { tag: tags.end, multiple: false })
            {
                (*input, tags.end) = (rest, tags.end + 1);
            }
            self.settle_each(tags, Outcome::Ack)?;
        }
        Ok(())
    }

    pub(super) fn settle_tag(&mut self, tag: u64, multiple: bool, outcome: Outcome) -> Result<(), Fault> {
        let tags = match (tag, multiple) {
            (0, true) => EVERY_TAG,
            _ if !self.channel.unacked.contains(tag) => return Err(unknown_tag(tag)),
            (_, true) => 0..tag + 1,
            (_, false) => tag..tag + 1,
        };
        while let Some(run) = self.channel.unacked.take_first(tags.clone()) {
            self.settle(run, outcome);
        }
        self.grant();
        Ok(())
    }

    /// Settles tags in order, and fails at the first that is not outstanding.
    pub(super) fn settle_each(&mut self, mut tags: Range<u64>, outcome: Outcome) -> Result<(), Fault> {
        while !tags.is_empty() {
            match self.channel.unacked.take_first(tags.clone()) {
                Some(run) if run.tags.start == tags.start => {
                    tags.start = run.tags.end;
                    self.settle(run, outcome);
                }
                // The channel closes, which requeues whatever was taken out.
                _ => return Err(unknown_tag(tags.start)),
            }
        }
        self.grant();
        Ok(())
    }

    fn settle(&mut self, run: Run, outcome: Outcome) {
        match &mut self.channel.mode {
            Mode::Transaction(transaction) => transaction.settlements.push((run, outcome)),
            _ => self.settle_now(run, outcome),
        }
    }

    /// A run whose consumer is gone, with its queue or with the link to it, needs nothing more.
    pub(super) fn settle_now(&mut self, run: Run, outcome: Outcome) {
        if outcome == Outcome::Ack {
            self.tally(|traffic| traffic.acked += run.ids().len());
        }
        if run.prefetched {
            self.channel.prefetch.unsettled -= run.ids().len();
        }
        if self.hub.settle(run.consumer, run.ids(), outcome) {
            self.release(run.consumer);
        }
    }

    pub(super) fn recover(&mut self, requeue: bool, nowait: bool) -> Step {
        if !requeue {
            return Err(Fault::not_implemented("requeue=false"));
        }
        while let Some(run) = self.channel.unacked.take_first(EVERY_TAG) {
            self.settle_now(run, Outcome::Requeue);
        }
        self.grant();
        self.answer(nowait, method!(basic::RecoverOk {}, Basic))
    }

    /// Puts what has been delivered under the timeouts that its queues have now.
    pub fn follow_consumer_timeouts(&mut self) {
        let (consumers, default) = (&self.hub.consumers, self.hub.config.consumer_timeout);
        self.channel.unacked.retime(|id| Some(consumers.get(id.0)?.queue.settings.consumer_timeout.unwrap_or(default)));
        if let Some(oldest) = self.channel.unacked.oldest() {
            self.client.wake_by(self.hub, oldest.due());
        }
    }

    /// As in RabbitMQ, only the oldest delivery is looked at. It is not held against a client whose acks may be
    /// waiting unread, nor against a shovel, which holds what it cannot move. One that was blocked has its time anew.
    pub(super) fn check_consumer_timeout(&mut self, paused: bool) {
        let Some(oldest) = self.channel.unacked.oldest().filter(|_| !self.client.is_the_nodes_own()) else { return };
        let due = oldest.due().max(self.client.unblocked_at + oldest.timeout);
        if due > self.hub.now {
            self.client.wake_by(self.hub, due);
        } else if paused || self.client.is_blocked() || self.channel.is_waiting() {
            self.client.wake_by(self.hub, self.hub.now + MAX_RETRY_PAUSE);
        } else {
            let (number, timeout) = (self.channel.number, oldest.timeout.as_millis());
            self.fail(Fault::precondition(format_args!(
                "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout} ms. \
                 This timeout value can be configured, see consumers doc guide to learn more"
            )));
        }
    }
}
