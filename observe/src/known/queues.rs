//! The last known counts of every queue. Servers send only what has changed since they were last asked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use warren_catalog::{Change, Partition, Queue, Update};
use warren_proto::{NodeId, PartitionId, QueueId, Timestamp, VhostId};

use crate::inquiry::{Census, Edition, Others, SLICE_ITEMS, Wanted};
use crate::{Backlog, Counters, QueueReport, Traffic};

/// A queue's rates are taken from the start of the present period if that is this old, or else from the last one's.
const MIN_WINDOW: Duration = Duration::from_secs(2);

/// How far a queue's counts can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Its server has just given them.
    Fresh,
    /// Its server did not answer. They are as it last gave them, at this time.
    Stale(Timestamp),
    /// Its server did not answer, and this node has never heard them. The zeros mean nothing.
    Unknown,
}

/// What is known of a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueReading {
    /// How far to trust the rest.
    pub freshness: Freshness,
    /// The node that last served it.
    pub server: Option<NodeId>,
    /// Its counts.
    pub report: QueueReport,
    /// Its messages a second, over the last two to seven seconds that its server was heard in.
    pub rates: Traffic<f64>,
    /// How fast its ready messages grew or shrank meanwhile.
    pub ready_rate: f64,
    /// The same for its held messages.
    pub unacked_rate: f64,
}

/// Every queue in the catalog, with what its server last said of it.
#[derive(Default)]
pub struct QueueTable {
    rows: HashMap<QueueId, Row>,
    sources: BTreeMap<PartitionId, Source>,
    vhosts: BTreeMap<VhostId, Backlog>,
    /// The last period and the present one.
    periods: [Period; 2],
    questions: u64,
}

struct Row {
    queue: Arc<Queue>,
    report: Option<Box<QueueReport>>,
    /// The question that the report answered. Answers may overtake each other.
    question: u64,
}

#[derive(Default)]
struct Source {
    partition: Arc<Partition>,
    server: Option<NodeId>,
    heard_at: Option<Timestamp>,
    is_silent: bool,
    edition: Option<Edition>,
    /// The partition was there before this node followed the catalog, so its queues have a past.
    is_from_snapshot: bool,
    /// Queues that came here after `edition`, as far as this node knew. Their reports may have been passed over.
    newcomers: HashSet<QueueId>,
}

#[derive(Default)]
struct Period {
    began: Timestamp,
    /// The queues that changed in it, as they were when it began.
    before: HashMap<QueueId, Box<QueueReport>>,
}

/// A question about queues, and whom to ask.
pub(crate) struct Survey {
    number: u64,
    pub(crate) wanted: Vec<Wanted>,
    pub(crate) nodes: Vec<NodeId>,
}

impl QueueTable {
    /// One queue, if the catalog has it.
    pub fn get(&self, id: QueueId) -> Option<QueueReading> {
        self.rows.get(&id).map(|row| self.read(row))
    }

    /// Just its last known counts, which is quicker.
    pub fn report(&self, id: QueueId) -> Option<&QueueReport> {
        self.rows.get(&id)?.report.as_deref()
    }

    /// Every queue, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Queue>, QueueReading)> {
        self.rows.values().map(|row| (&row.queue, self.read(row)))
    }

    /// The `count` queues that move most messages, among those that `wanted` picks. It looks only at those that change.
    pub fn busiest(&self, count: usize, wanted: impl Fn(&Queue) -> bool) -> Vec<(&Arc<Queue>, QueueReading)> {
        let [last, present] = &self.periods;
        let ids = present.before.keys().chain(last.before.keys().filter(|id| !present.before.contains_key(id)));
        let rows = ids.filter_map(|id| self.rows.get(id)).filter(|row| wanted(&row.queue));
        let pace = |reading: &QueueReading| reading.rates.published + reading.rates.handed_out();
        let mut busy: Vec<_> = rows.map(|row| (&row.queue, self.read(row))).filter(|(_, it)| pace(it) > 0.0).collect();
        busy.sort_unstable_by(|(a, this), (b, next)| pace(next).total_cmp(&pace(this)).then(a.id.cmp(&b.id)));
        busy.truncate(count);
        busy
    }

    /// The last known messages of the vhosts that `wanted` picks. Each queue counts once.
    pub fn backlog(&self, wanted: impl Fn(VhostId) -> bool) -> Backlog {
        self.vhosts.iter().filter(|(id, _)| wanted(**id)).map(|(_, backlog)| *backlog).sum()
    }

    /// The same for each vhost that has a queue.
    pub fn backlogs(&self) -> impl Iterator<Item = (VhostId, Backlog)> {
        self.vhosts.iter().map(|(id, backlog)| (*id, *backlog))
    }

    /// Whether every partition's server answered when it was last asked.
    pub fn is_fresh(&self) -> bool {
        self.sources.values().all(|source| !source.is_silent)
    }

    pub(crate) fn queue(&self, id: QueueId) -> Option<&Arc<Queue>> {
        Some(&self.rows.get(&id)?.queue)
    }

    pub(crate) fn hosts(&self, partition: PartitionId) -> Vec<NodeId> {
        self.sources.get(&partition).into_iter().flat_map(|source| source.partition.hosts()).collect()
    }

    /// The queues that have changed in the present period, as they were before it and as they are.
    pub(super) fn changed(&self) -> impl Iterator<Item = (&QueueReport, &QueueReport)> {
        self.periods[1].before.iter().filter_map(|(&id, before)| Some((&**before, self.report(id)?)))
    }

    pub(crate) fn start_period(&mut self, now: Timestamp) {
        self.periods[0] = std::mem::replace(&mut self.periods[1], Period { began: now, ..Period::default() });
    }

    fn read(&self, Row { queue, report, .. }: &Row) -> QueueReading {
        let source = self.sources.get(&queue.partition);
        let (server, heard_at) = source.map_or((None, None), |source| (source.server, source.heard_at));
        let freshness = match (heard_at, report) {
            // A server that has not heard of a queue yet has taken no message for it.
            (Some(_), _) if source.is_some_and(|source| !source.is_silent) => Freshness::Fresh,
            (_, Some(report)) => Freshness::Stale(heard_at.unwrap_or(report.changed_at)),
            (_, None) => Freshness::Unknown,
        };
        let report = report.as_deref().copied().unwrap_or(QueueReport { id: queue.id, ..QueueReport::default() });
        let (now, [last, present]) = (heard_at.unwrap_or_default(), &self.periods);
        let is_old_enough = now.since(present.began) >= MIN_WINDOW || last.began == Timestamp(0);
        let periods = &self.periods[usize::from(is_old_enough)..];
        let before = periods.iter().find_map(|period| period.before.get(&queue.id)).map_or(&report, Box::as_ref);
        let window = now.since(periods[0].began);
        let slope = |now: u64, then: u64| {
            if window.is_zero() { 0.0 } else { (now as f64 - then as f64) / window.as_secs_f64() }
        };
        let (ready_rate, unacked_rate) = (slope(report.ready, before.ready), slope(report.unacked, before.unacked));
        let rates = report.traffic.rates(&before.traffic, window);
        QueueReading { freshness, server, report, rates, ready_rate, unacked_rate }
    }

    pub(super) fn apply(&mut self, update: &Update) {
        let (mut listed, mut partitions) = (HashSet::default(), HashSet::default());
        for change in &update.changes {
            match change {
                Change::PartitionRemoved(partition) => _ = self.sources.remove(&partition.id),
                Change::PartitionSet(partition) => {
                    let source = self.sources.entry(partition.id).or_default();
                    source.partition = partition.clone();
                    source.is_from_snapshot |= update.snapshot.is_some();
                    partitions.insert(partition.id);
                }
                Change::QueueAdded(queue) | Change::QueueChanged { after: queue, .. } => {
                    self.place(queue);
                    listed.extend(update.snapshot.as_ref().map(|_| queue.id));
                }
                Change::QueueRemoved(queue) => self.remove(queue.id),
                _ => {}
            }
        }
        if update.snapshot.is_some() {
            let gone: Vec<_> = self.rows.keys().copied().filter(|id| !listed.contains(id)).collect();
            gone.into_iter().for_each(|id| self.remove(id));
            self.sources.retain(|id, _| partitions.contains(id));
        }
    }

    fn place(&mut self, queue: &Arc<Queue>) {
        let before = self.rows.get_mut(&queue.id).map(|row| std::mem::replace(&mut row.queue, queue.clone()).partition);
        if before == Some(queue.partition) {
            return;
        }
        self.rows.entry(queue.id).or_insert_with(|| Row { queue: queue.clone(), report: None, question: 0 });
        if let Some(source) = before.and_then(|partition| self.sources.get_mut(&partition)) {
            source.newcomers.remove(&queue.id);
        }
        self.sources.entry(queue.partition).or_default().newcomers.insert(queue.id);
    }

    fn remove(&mut self, id: QueueId) {
        let Some(Row { queue, report, .. }) = self.rows.remove(&id) else { return };
        self.count(queue.vhost, report.as_deref(), None);
        self.sources.entry(queue.partition).and_modify(|source| _ = source.newcomers.remove(&id));
        self.periods.iter_mut().for_each(|period| _ = period.before.remove(&id));
    }

    fn count(&mut self, vhost: VhostId, old: Option<&QueueReport>, new: Option<&QueueReport>) {
        let backlog = self.vhosts.entry(vhost).or_default();
        backlog.replace(old.map(Backlog::of).unwrap_or_default(), new.map(Backlog::of).unwrap_or_default());
        if backlog.queues == 0 {
            self.vhosts.remove(&vhost);
        }
    }

    /// The question about these queues.
    pub(crate) fn survey_of(&mut self, ids: &[QueueId]) -> Survey {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for row in ids.iter().filter_map(|id| self.rows.get(id)) {
            by_partition.entry(row.queue.partition).or_default().push(row.queue.id);
        }
        self.survey(
            by_partition.into_iter().map(|(partition, ids)| Wanted { partition, ids, others: Others::None }).collect(),
        )
    }

    /// The question that brings every queue up to date, or only those that `host` has a copy of.
    pub(crate) fn survey_of_all(&mut self, host: Option<NodeId>) -> Survey {
        let is_asked = |source: &Source| host.is_none_or(|host| source.partition.hosts().any(|it| it == host));
        let wanted =
            self.sources.iter().filter(|(_, source)| is_asked(source)).map(|(&partition, source)| {
                match source.edition.filter(|_| source.newcomers.len() <= SLICE_ITEMS) {
                    Some(edition) => {
                        let ids = source.newcomers.iter().copied().collect();
                        Wanted { partition, ids, others: Others::ChangedSince(edition) }
                    }
                    None => Wanted { partition, ids: Vec::new(), others: Others::All },
                }
            });
        self.survey(wanted.collect())
    }

    fn survey(&mut self, wanted: Vec<Wanted>) -> Survey {
        self.questions += 1;
        let nodes: BTreeSet<_> = wanted.iter().flat_map(|it| self.hosts(it.partition)).collect();
        Survey { number: self.questions, wanted, nodes: nodes.into_iter().collect() }
    }

    /// Takes in the complete answers to a survey. Of two nodes that say that they lead, the later term's does.
    pub(crate) fn note(&mut self, survey: &Survey, answers: Vec<(NodeId, Census)>, now: Timestamp) {
        let mut servers = BTreeMap::new();
        for (node, census) in &answers {
            let server = servers.entry(census.partition).or_insert((census.term, *node));
            *server = (census.term, *node).max(*server);
        }
        for (node, Census { partition, term, edition, queues }) in answers {
            let Some(source) = self.sources.get_mut(&partition) else { continue };
            if servers.get(&partition) == Some(&(term, node)) {
                // What a queue did before its server was first heard is not a rate.
                let is_first = source.edition.is_none() && source.is_from_snapshot;
                queues.into_iter().for_each(|report| self.take(partition, report, survey.number, is_first));
                let source = self.sources.entry(partition).or_default();
                source.edition = edition.or(source.edition);
            }
        }
        for Wanted { partition, .. } in &survey.wanted {
            let Some(source) = self.sources.get_mut(partition) else { continue };
            source.is_silent = !servers.contains_key(partition);
            if let Some(&(_, node)) = servers.get(partition) {
                (source.server, source.heard_at) = (Some(node), Some(now));
                source.newcomers.shrink_to_fit();
            }
        }
    }

    fn take(&mut self, partition: PartitionId, report: QueueReport, question: u64, is_first: bool) {
        let Some(row) = self.rows.get_mut(&report.id) else { return };
        if row.queue.partition != partition || row.question > question {
            return;
        }
        row.question = question;
        let (vhost, old) = (row.queue.vhost, row.report.replace(Box::new(report)));
        self.sources.entry(partition).or_default().newcomers.remove(&report.id);
        self.count(vhost, old.as_deref(), Some(&report));
        if old.is_some() || !is_first {
            let old = old.unwrap_or_else(|| Box::new(QueueReport { id: report.id, ..QueueReport::default() }));
            if (old.ready, old.unacked, old.traffic) != (report.ready, report.unacked, report.traffic) {
                self.periods[1].before.entry(report.id).or_insert(old);
            }
        }
    }
}

#[cfg(test)]
mod tests;
