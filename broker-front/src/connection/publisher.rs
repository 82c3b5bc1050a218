//! A connection's flow: records gathered into batches, sent to a router, and sent again until they are settled.

use std::collections::btree_map::Entry;
use std::time::Duration;

use warren_proto::flow::{Flow, Verdict};
use warren_proto::parcel::{Batch, Parcel};
use warren_proto::record::{Record, Records};
use warren_proto::{Address, CatalogIndex, Epoch, FlowId, Timestamp, VhostId};

use crate::hub::Hub;
use crate::limits::{MAX_RETRY_PAUSE, MAX_WINDOW_BYTES, READ_BYTES, ROUTER_WAIT};

/// The pause before the second attempt to send again. It doubles with each further one.
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(5);

/// Consecutive records of a batch that came from one channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub channel: u16,
    pub count: u32,
}

/// What the front needs back with a batch's verdict.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(super) runs: Vec<Run>,
    catalog: CatalogIndex,
}

#[derive(Debug)]
pub(crate) struct Publisher {
    pub flow: Flow<Origin>,
    pub vhost: VhostId,
    /// The exchange that was last found fit to publish to, behind its length byte, and the view that said so.
    pub checked: (Vec<u8>, CatalogIndex),
    /// The batch that is being gathered. It is empty between events.
    open: Vec<u8>,
    runs: Vec<Run>,
    /// The router of this epoch, once it has sent anything.
    router: Option<Address>,
    /// How much of what is unsettled has been sent in this epoch.
    sent_bytes: usize,
    /// Epochs that have failed since a batch was last settled.
    failures: u32,
    retry_at: Timestamp,
}

impl Publisher {
    pub fn new(flow: FlowId, source: Address) -> Self {
        let (vhost, checked, open, runs, retry_at) = Default::default();
        let flow = Flow::new(flow, source);
        Self { flow, vhost, checked, open, runs, router: None, sent_bytes: 0, failures: 0, retry_at }
    }

    /// Makes room for records of this size in all, so that one read takes one allocation.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        self.open.reserve(bytes);
    }

    /// Adds a record to the open batch.
    #[inline]
    pub fn push(&mut self, channel: u16, record: &Record<'_>) {
        record.write(&mut self.open);
        match self.runs.last_mut() {
            Some(run) if run.channel == channel => run.count += 1,
            _ => self.runs.push(Run { channel, count: 1 }),
        }
    }

    /// Adds records that already have a buffer of their own, behind the open batch.
    pub fn push_records(&mut self, hub: &mut Hub, channel: u16, mut records: Records) {
        self.seal(hub);
        while !records.is_empty() {
            let batch = records.take_within(u32::MAX, READ_BYTES);
            let runs = vec![Run { channel, count: batch.count() }];
            self.push_batch(hub, batch, runs);
        }
    }

    /// Closes the open batch, and stamps it with the present view.
    #[inline]
    pub fn seal(&mut self, hub: &mut Hub) {
        let mut buffer = std::mem::take(&mut self.open);
        if buffer.is_empty() {
            return;
        }
        if buffer.len() < buffer.capacity() / 2 {
            buffer.shrink_to_fit();
        }
        let runs = std::mem::take(&mut self.runs);
        let records = Records::new(hub.seat.budget.share(buffer), runs.iter().map(|run| run.count).sum());
        self.push_batch(hub, records, runs);
    }

    fn push_batch(&mut self, hub: &mut Hub, records: Records, runs: Vec<Run>) {
        let catalog = hub.definitions.index();
        *hub.stamps.entry(catalog).or_default() += 1;
        hub.busy_flows += usize::from(self.flow.is_settled());
        self.flow.push(Batch { vhost: self.vhost, records, death: None }, catalog, Origin { runs, catalog });
    }

    /// Sends what is waiting. If that has to be put off, says until when.
    ///
    /// Verdicts of a failed epoch are void, so a flow that overfilled a link at every attempt would never get
    /// anywhere. Each failure therefore halves what it sends ahead of its verdicts, down to one batch.
    #[inline]
    pub fn send(&mut self, hub: &mut Hub) -> Option<Timestamp> {
        if self.sent_bytes == self.flow.unsettled_bytes() {
            return None;
        }
        if hub.now < self.retry_at {
            return Some(self.retry_at);
        }
        self.router = self.router.or_else(|| hub.router_for(self.flow.id()));
        let Some(router) = self.router else { return Some(hub.now + MAX_RETRY_PAUSE) };
        while self.sent_bytes <= MAX_WINDOW_BYTES.unbounded_shr(self.failures)
            && let Some(publish) = self.flow.poll_send()
        {
            self.sent_bytes += publish.batch.records.size();
            hub.send(router, Parcel::Publish(publish));
        }
        None
    }

    /// Fails `epoch`, if it is the current one. The first retry is at once, and later ones back off.
    pub fn fail(&mut self, hub: &Hub, epoch: Epoch) {
        if self.flow.fail(epoch) {
            let pause = self.failures.checked_sub(1).map(|doublings| FIRST_RETRY_PAUSE * (1 << doublings.min(16)));
            self.retry_at = hub.now + pause.unwrap_or_default().min(MAX_RETRY_PAUSE);
            (self.router, self.sent_bytes, self.failures) = (None, 0, self.failures.saturating_add(1));
        }
    }

    /// Sends every unsettled batch again at once, since any change of links may have lost or freed one.
    pub fn start_over(&mut self, hub: &Hub) {
        if !self.flow.is_settled() {
            self.failures = 0;
            self.fail(hub, self.flow.epoch());
        }
    }

    /// The oldest batch, once it is settled or has waited too long for any router to be up.
    pub fn poll_verdict(&mut self, hub: &mut Hub) -> Option<Verdict<Origin>> {
        let verdict = if let Some(verdict) = self.flow.poll_settled() {
            self.sent_bytes = self.sent_bytes.saturating_sub(verdict.batch.records.size());
            self.failures = 0;
            verdict
        } else {
            hub.routerless_since.filter(|&since| hub.now.since(since) >= ROUTER_WAIT)?;
            self.start_over(hub);
            self.flow.abandon_oldest()?
        };
        if let Entry::Occupied(mut stamps) = hub.stamps.entry(verdict.context.catalog) {
            *stamps.get_mut() -= 1;
            if *stamps.get() == 0 {
                stamps.remove();
            }
        }
        hub.busy_flows -= usize::from(self.flow.is_settled());
        Some(verdict)
    }

    /// Tells whoever keeps state for the flow that it is over.
    pub fn end(&self, hub: &mut Hub) {
        let receivers = self.flow.receivers_to_end().iter().copied().filter(|&to| Some(to) != self.router);
        for to in receivers.chain(self.router) {
            hub.send(to, Parcel::FlowEnded(self.flow.id()));
        }
    }
}
