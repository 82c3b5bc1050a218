//! The last hour, of the cluster and of some of its queues.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use warren_proto::{QueueId, Timestamp};

use super::{Nodes, QueueTable};
use crate::{Counters, QueueReport, Traffic};

/// How often the cluster is sampled.
pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);

/// How long samples are kept.
const HISTORY: Duration = Duration::from_secs(3600);

/// How many queues have a history, at up to 40 KB each. Past it, a queue gets one when it is looked at, in the place
/// of the one that has gone longest without a look.
const MAX_QUEUE_HISTORIES: usize = 128;

const MAX_SAMPLES: usize = (HISTORY.as_secs() / SAMPLE_INTERVAL.as_secs()) as usize;

/// The cluster at one time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When.
    pub at: Timestamp,
    /// Messages a second.
    pub rates: Traffic<f64>,
    /// Ready messages, as last known.
    pub ready: u64,
    /// Held messages, as last known.
    pub unacked: u64,
    /// See [`Nodes::settling_ms`].
    pub settling_ms: Option<f64>,
    /// See [`Nodes::queueing_ms`].
    pub queueing_ms: Option<f64>,
}

/// A queue at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueSample {
    /// When.
    pub at: Timestamp,
    /// Its ready messages.
    pub ready: u64,
    /// Its held messages.
    pub unacked: u64,
    /// Messages that it took in a second.
    pub published: f32,
    /// Messages that it handed out in a second.
    pub handed_out: f32,
    /// Messages that were acknowledged in a second.
    pub acked: f32,
}

impl QueueSample {
    fn still(queue: &QueueReport, at: Timestamp) -> Self {
        Self { at, ready: queue.ready, unacked: queue.unacked, ..Self::default() }
    }
}

#[derive(Default)]
pub(crate) struct History {
    cluster: VecDeque<Sample>,
    queues: HashMap<QueueId, Series>,
}

/// It has a sample only for the times when its queue had changed.
struct Series {
    samples: VecDeque<QueueSample>,
    looked_at: Timestamp,
}

impl History {
    pub(super) fn sampled_at(&self) -> Option<Timestamp> {
        self.cluster.back().map(|sample| sample.at)
    }

    pub(super) fn forget(&mut self, queue: QueueId) {
        self.queues.remove(&queue);
    }

    pub(super) fn sample(&mut self, nodes: &Nodes, queues: &QueueTable, at: Timestamp) {
        let (earlier, backlog) = (self.sampled_at().unwrap_or(at), queues.backlog(|_| true));
        if self.cluster.len() == MAX_SAMPLES {
            self.cluster.pop_front();
        }
        self.cluster.push_back(Sample {
            at,
            rates: nodes.traffic_rates(|_| true),
            ready: backlog.ready,
            unacked: backlog.unacked,
            settling_ms: nodes.settling_ms(),
            queueing_ms: nodes.queueing_ms(),
        });
        let is_recent = |time: Timestamp| at.since(time) < HISTORY;
        self.queues.retain(|_, it| is_recent(it.looked_at) || it.samples.back().is_some_and(|last| is_recent(last.at)));
        for (before, now) in queues.changed() {
            if self.queues.len() < MAX_QUEUE_HISTORIES {
                let start =
                    || Series { samples: [QueueSample::still(before, earlier)].into(), looked_at: Timestamp(0) };
                self.queues.entry(now.id).or_insert_with(start);
            }
            let Some(Series { samples, .. }) = self.queues.get_mut(&now.id) else { continue };
            if samples.len() > MAX_SAMPLES {
                samples.pop_front();
            }
            let rates = now.traffic.rates(&before.traffic, at.since(earlier));
            let (published, handed_out, acked) =
                (rates.published as f32, rates.handed_out() as f32, rates.acked as f32);
            samples.push_back(QueueSample { published, handed_out, acked, ..QueueSample::still(now, at) });
        }
    }

    pub(crate) fn of_cluster(&self) -> Vec<Sample> {
        self.cluster.iter().copied().collect()
    }

    /// A sample for each of the cluster's, from when the queue's history began. That is now, if it had none.
    pub(crate) fn of_queue(&mut self, queue: &QueueReport, now: Timestamp) -> Vec<QueueSample> {
        if !self.queues.contains_key(&queue.id) && self.queues.len() >= MAX_QUEUE_HISTORIES {
            let neglected = self.queues.iter().min_by_key(|(_, series)| series.looked_at).map(|(&id, _)| id);
            neglected.inspect(|id| _ = self.queues.remove(id));
        }
        let first = QueueSample::still(queue, self.sampled_at().unwrap_or(now));
        let series = self.queues.entry(queue.id).or_insert_with(|| Series { samples: [first].into(), looked_at: now });
        series.looked_at = now;
        let (mut kept, mut last) = (series.samples.iter().peekable(), None);
        let at_each_time = self.cluster.iter().filter_map(|&Sample { at, .. }| {
            while let Some(sample) = kept.next_if(|sample| sample.at <= at) {
                last = Some(*sample);
            }
            let still =
                |it: QueueSample| QueueSample { at, ready: it.ready, unacked: it.unacked, ..Default::default() };
            last.map(|last| if last.at == at { last } else { still(last) })
        });
        at_each_time.collect()
    }
}
