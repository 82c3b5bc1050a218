//! Gathers small records that alternate between queues into one span for each queue.
//!
//! Links, queues, the log and fronts all work by the span. Copying a small record once costs far less than each of them
//! handling it alone.

use foldhash::HashMap;
use warren_proto::QueueId;
use warren_proto::parcel::Span;
use warren_proto::record::{Flags, Records};
use warren_runtime::Budget;

use crate::split::Part;

/// With fewer spans there is little to gain.
const MIN_SPANS: usize = 16;

/// Spans that are larger than this on average cost more to copy than to handle.
const MAX_MEAN_SPAN_BYTES: usize = 2048;

/// Spans of one queue that can be joined.
struct Group {
    first: usize,
    last: usize,
    /// Persistence, priority, and having a TTL.
    class: Option<(bool, u8, bool)>,
}

/// Working space.
#[derive(Default)]
pub(crate) struct Regrouper {
    groups: Vec<Group>,
    /// Each queue's latest group.
    open: HashMap<QueueId, usize>,
    /// For each span, the next of its group.
    next: Vec<Option<usize>>,
}

impl Regrouper {
    /// Regroups a part, if that at least halves its spans. No record may have a second destination, here or in another
    /// part: its copies would no longer be the same bytes, and would each cross a link.
    pub(crate) fn regroup(&mut self, part: &mut Part, budget: &Budget) {
        let spans = &part.spans;
        let size = spans.iter().map(|span| span.records.size()).sum();
        if spans.len() < MIN_SPANS || size > MAX_MEAN_SPAN_BYTES * spans.len() || !self.group(part) {
            return;
        }
        let (mut buffer, mut shapes) = (Vec::with_capacity(size), Vec::with_capacity(self.groups.len()));
        part.positions.reserve(spans.len());
        for group in &self.groups {
            let (start, position) = (buffer.len(), part.positions.len() as u32);
            for span in std::iter::successors(Some(group.first), |&at| self.next[at]).map(|at| &spans[at]) {
                buffer.extend_from_slice(span.records.bytes());
                part.positions.extend(span.position..span.position + span.records.count());
            }
            shapes.push((
                position..part.positions.len() as u32,
                buffer.len() - start,
                spans[group.first].queues.clone(),
            ));
        }
        let mut buffer = budget.share(buffer);
        part.spans.clear();
        for (positions, size, queues) in shapes {
            let records = Records::new(buffer.split_to(size), positions.end - positions.start);
            part.spans.push(Span { position: positions.start, records, queues });
        }
    }

    /// Says whether there are few enough groups.
    fn group(&mut self, Part { spans, queues, .. }: &Part) -> bool {
        self.groups.clear();
        self.open.clear();
        self.next.clear();
        self.next.resize(spans.len(), None);
        for (at, span) in spans.iter().enumerate() {
            let class =
                span.records.first().map(|it| (it.flags.has(Flags::PERSISTENT), it.priority, it.ttl_ms.is_some()));
            let open = self.open.entry(queues[span.queues.start as usize]).or_insert(self.groups.len());
            if let Some(group) = self.groups.get_mut(*open).filter(|group| group.class == class) {
                self.next[std::mem::replace(&mut group.last, at)] = Some(at);
            } else if 2 * self.groups.len() >= spans.len() {
                return false;
            } else {
                *open = self.groups.len();
                self.groups.push(Group { first: at, last: at, class });
            }
        }
        true
    }
}
