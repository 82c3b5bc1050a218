//! Cuts a batch into spans, and deals them out to receivers. A span is a slice of the batch's own buffer, unless its
//! records had to be rewritten.

use std::ops::Range;

use foldhash::HashMap;
use warren_observe::Routings;
use warren_proto::QueueId;
use warren_proto::parcel::{Batch, Span};
use warren_proto::record::{Flags, Record, Records};
use warren_runtime::Budget;

use crate::matching::{Matcher, Origin, Receiver, Scope, Target};
use crate::regroup::Regrouper;
use crate::rewrite::Scratch;
use crate::rewrite::copies::hide_blind_copies;
use crate::rewrite::death::DeadLetter;
use crate::routes::Routes;
use crate::unwanted::Lesson;
use crate::ways::Ways;

/// What a first death adds to a message with short names. It only sizes a buffer.
const USUAL_DEATH_BYTES: usize = 400;

/// What one receiver gets of a batch.
pub(crate) struct Part {
    pub(crate) receiver: Receiver,
    pub(crate) spans: Vec<Span>,
    pub(crate) queues: Vec<QueueId>,
    /// See [`Routed::positions`](warren_proto::parcel::Routed::positions).
    pub(crate) positions: Vec<u32>,
    /// Its latest span, in [`Splitter::drafts`].
    last_draft: Option<usize>,
    draft_count: usize,
}

/// What the records of one span must agree on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Class {
    persistent: bool,
    unconfirmed: bool,
    priority: u8,
    expires: bool,
    rewritten: bool,
}

/// Consecutive records of one class, with the same exchange and targets.
struct Run {
    class: Class,
    origin: Origin,
    is_routed: bool,
    positions: Range<u32>,
    /// In the batch's buffer, or in that of the rewritten records.
    bytes: Range<usize>,
}

/// A span that is still growing: adjoining runs that one part takes for the same queues.
struct Draft {
    part: usize,
    first_run: usize,
    last_run: usize,
    queues: Range<u32>,
}

#[derive(Default)]
pub(crate) struct Splitter {
    /// The last batch's parts, in order of their first record. The caller takes them.
    pub(crate) parts: Vec<Part>,
    /// The positions of its mandatory records that go nowhere. The caller takes them.
    pub(crate) unrouted: Vec<Range<u32>>,
    /// How many of its records were published to each exchange, in turn, and how many of those go somewhere.
    pub(crate) routings: Vec<(Origin, Routings)>,
    /// What in it leads nowhere. The caller takes that.
    pub(crate) lesson: Lesson,
    pub(crate) ways: Ways,
    /// Its messages are dead letters, which are never sent as datagrams.
    is_dead: bool,
    /// A run's targets, if some may be behind a stream.
    diverted: Vec<Target>,
    matcher: Matcher,
    part_of: HashMap<Receiver, usize>,
    runs: Vec<Run>,
    drafts: Vec<Draft>,
    /// Some record of the batch has more than one destination.
    fans_out: bool,
    regrouper: Regrouper,
    scratch: Scratch,
    barred: Vec<QueueId>,
}

impl Splitter {
    pub(crate) fn split(&mut self, routes: &Routes, scope: Scope, batch: &Batch, budget: &Budget) {
        self.matcher.begin(scope);
        self.matcher.confine(batch.death.as_ref().map_or(&[], |death| &death.only));
        self.is_dead = batch.death.is_some();
        self.parts.clear();
        self.unrouted.clear();
        self.routings.clear();
        let original = batch.records.bytes();
        let mut rewritten = Vec::new();
        if batch.death.is_some() {
            rewritten.reserve(original.len() + batch.records.count() as usize * USUAL_DEATH_BYTES);
        }

        let (mut rest, mut position) = (&original[..], 0);
        while let Some((record, after)) = Record::split_first(rest) {
            let start = rewritten.len();
            if let Some(death) = &batch.death {
                let letter = DeadLetter::new(record, death);
                self.bar_cycle(routes, scope, &letter);
                letter.write(&mut self.scratch, &mut rewritten);
            } else if record.flags.has(Flags::COPIES) {
                hide_blind_copies(&record, &mut self.scratch, &mut rewritten);
            }
            match Record::split_first(&rewritten[start..]) {
                Some((record, _)) => self.add(routes, &record, position, true, start..rewritten.len()),
                None => {
                    let bytes = original.len() - rest.len()..original.len() - after.len();
                    self.add(routes, &record, position, false, bytes);
                }
            }
            (rest, position) = (after, position + 1);
        }

        rewritten.shrink_to_fit();
        let rewritten = if rewritten.is_empty() { Default::default() } else { budget.share(rewritten) };
        self.parts.iter_mut().for_each(|part| part.spans.reserve_exact(part.draft_count));
        for Draft { part, first_run, last_run, queues } in self.drafts.drain(..) {
            let (first, last) = (&self.runs[first_run], &self.runs[last_run]);
            let buffer = if first.class.rewritten { &rewritten } else { original };
            let position = first.positions.start;
            let records = Records::new(buffer.slice(first.bytes.start..last.bytes.end), last.positions.end - position);
            self.parts[part].spans.push(Span { position, records, queues });
        }
        if !std::mem::take(&mut self.fans_out) {
            self.parts.iter_mut().for_each(|part| self.regrouper.regroup(part, budget));
        }
        for runs in self.runs.chunk_by(|this, next| this.origin == next.origin) {
            let routings = |run: &Run| {
                let count = run.positions.len() as u64;
                Routings { publish_in: count, publish_out: if run.is_routed { count } else { 0 } }
            };
            self.routings.push((runs[0].origin, runs.iter().map(routings).sum()));
        }
        self.runs.clear();
        self.part_of.clear();
    }

    fn bar_cycle(&mut self, routes: &Routes, scope: Scope, letter: &DeadLetter<'_>) {
        let queues = letter.cycle().filter_map(|name| routes.queues.find(scope.vhost, name, scope.at));
        self.barred.clear();
        self.barred.extend(queues.map(|queue| routes.queues[queue].id));
        self.barred.sort_unstable();
        self.matcher.bar(&self.barred);
    }

    #[inline(always)]
    fn add(&mut self, routes: &Routes, record: &Record<'_>, position: u32, rewritten: bool, bytes: Range<usize>) {
        let persistent = record.flags.has(Flags::PERSISTENT);
        let unconfirmed = record.flags.has(Flags::UNCONFIRMED);
        let class =
            Class { persistent, unconfirmed, priority: record.priority, expires: record.ttl_ms.is_some(), rewritten };
        let turned = self.matcher.route(routes, record);
        match self.runs.last_mut() {
            Some(run) if !turned && run.class == class => {
                (run.positions.end, run.bytes.end) = (position + 1, bytes.end)
            }
            _ => {
                let (origin, is_routed) = (self.matcher.origin(), !self.matcher.targets().is_empty());
                self.start_run(Run { class, origin, is_routed, positions: position..position + 1, bytes }, record);
            }
        }
        if self.lesson.is_wanted && self.matcher.targets().is_empty() {
            self.lesson.note(routes, self.matcher.scope(), record, self.matcher.went_by_address(record));
        }
        if record.flags.has(Flags::MANDATORY) && self.matcher.targets().is_empty() {
            match self.unrouted.last_mut() {
                Some(last) if last.end == position => last.end += 1,
                _ => self.unrouted.push(position..position + 1),
            }
        }
    }

    fn start_run(&mut self, run: Run, record: &Record<'_>) {
        self.fans_out |= self.matcher.targets().len() > 1;
        let Self { parts, matcher, part_of, runs, drafts, ways, diverted, .. } = self;
        let mut targets = matcher.targets();
        if let Some(way) = ways.find(matcher.scope().vhost, || record.exchange_and_key().0)
            && run.class.unconfirmed
            && !run.class.persistent
            && !self.is_dead
        {
            ways.divert(way, targets, diverted);
            targets = diverted;
        }
        let (index, adjoins) = (runs.len(), runs.last().is_some_and(|last| last.class == run.class));
        runs.push(run);
        for targets in targets.chunk_by(|this, next| this.receiver == next.receiver) {
            let receiver = targets[0].receiver;
            let part_index = *part_of.entry(receiver).or_insert_with(|| {
                let (spans, queues, positions) = Default::default();
                parts.push(Part { receiver, spans, queues, positions, last_draft: None, draft_count: 0 });
                parts.len() - 1
            });
            let part = &mut parts[part_index];
            let queues = match part.last_draft.map(|last| &mut drafts[last]).filter(|last| part.lists(last, targets)) {
                Some(last) if adjoins && last.last_run + 1 == index => {
                    last.last_run = index;
                    continue;
                }
                Some(last) => last.queues.clone(),
                None => {
                    let start = part.queues.len() as u32;
                    part.queues.extend(targets.iter().map(|target| target.queue));
                    start..part.queues.len() as u32
                }
            };
            (part.last_draft, part.draft_count) = (Some(drafts.len()), part.draft_count + 1);
            drafts.push(Draft { part: part_index, first_run: index, last_run: index, queues });
        }
    }
}

impl Part {
    /// Whether `draft` goes to exactly these targets.
    fn lists(&self, draft: &Draft, targets: &[Target]) -> bool {
        let queues = &self.queues[draft.queues.start as usize..draft.queues.end as usize];
        queues.len() == targets.len() && queues.iter().zip(targets).all(|(&queue, target)| queue == target.queue)
    }
}
