//! A way from a publisher straight to subscribers in its process, for a message that would wait nowhere.
//!
//! A lone message pays for a whole batch on the long way through front, router and queue. The short cut decides nothing
//! itself. The router's matcher says which queues the message is for, and each of those has said that it is
//! [clear](warren_proto::parcel::Notice::Clear). If any has not, the message takes the long way.
//!
//! It must not overtake one that was published before it. That one is then either in its subscriber's hands, or has
//! made its queue withdraw its word, because:
//!
//! - a publisher takes the short cut only when all that it sent the long way has been answered for;
//! - a queue gives that answer in the same round as its deliveries and its word;
//! - the front, which shares the queue's thread, keeps the short cut shut until it has passed all of that round on.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use foldhash::HashMap;
use warren_catalog::Update;
use warren_proto::record::Record;
use warren_proto::{QueueId, VhostId};

use super::line::{Line, State};

/// A subscriber with this much unread is behind. The long way then batches, and holds the publisher back.
const MAX_UNREAD_BYTES: usize = 4 * 1024;

/// Each subscriber gets a copy of its own. If those would come to more than this, they share one on the long way.
const MAX_COPIED_BYTES: usize = 16 * 1024;

/// Of the messages that find others unread, one in this many takes the long way. A flood then stays there, where its
/// publisher and its subscribers meet at a lock for each batch and not for each message.
const FOLLOWERS_PER_DETOUR: u64 = 1024;

/// A router's matching, of which the front knows nothing.
pub trait Routing: Send {
    /// Takes in the catalog's next update.
    fn apply(&mut self, update: &Arc<Update>);

    /// Adds the queues that get `record` to `queues`, and says whether a router would do nothing else with it.
    fn find(&mut self, vhost: VhostId, record: &Record<'_>, queues: &mut Vec<QueueId>) -> bool;
}

/// The short cut of a node that has one shard and is in no cluster. What takes it is in no count or budget.
pub struct ShortCut(Mutex<Junction>);

/// Its lock is taken after a publisher's line, and before a subscriber's.
struct Junction {
    is_open: bool,
    routing: Box<dyn Routing>,
    /// The queues that are clear, and their subscribers.
    exits: HashMap<QueueId, Arc<Line>>,
    /// Scratch space for a message's queues.
    queues: Vec<QueueId>,
}

impl ShortCut {
    /// `routing` must know no definitions yet.
    pub fn new(routing: impl Routing + 'static) -> Self {
        let (exits, queues) = Default::default();
        Self(Mutex::new(Junction { is_open: true, routing: Box::new(routing), exits, queues }))
    }

    fn junction(&self) -> MutexGuard<'_, Junction> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for any message that is being carried, so that nothing which it has caused can arrive before it.
    pub(crate) fn set_open(&self, is_open: bool) {
        self.junction().is_open = is_open;
    }

    pub(crate) fn apply(&self, update: &Arc<Update>) {
        self.junction().routing.apply(update);
    }

    pub(crate) fn add_exit(&self, queue: QueueId, subscriber: &Arc<Line>) {
        self.junction().exits.insert(queue, subscriber.clone());
    }

    /// Does nothing if the queue has another subscriber by now.
    pub(crate) fn remove_exit(&self, queue: QueueId, subscriber: &Arc<Line>) {
        let exits = &mut self.junction().exits;
        if exits.get(&queue).is_some_and(|known| Arc::ptr_eq(known, subscriber)) {
            exits.remove(&queue);
        }
    }

    /// Gives a message to all of its subscribers or to none, and says which. It waits for no other publisher.
    #[inline]
    pub(super) fn carry(&self, vhost: VhostId, record: &Record<'_>) -> bool {
        let Ok(mut junction) = self.0.try_lock() else { return false };
        let Junction { is_open: true, routing, exits, queues } = &mut *junction else { return false };
        queues.clear();
        let (is_plain, bytes) = (routing.find(vhost, record, queues), record.head_size() + record.body.len());
        let keeps_up = |queue| exits.get(queue).is_some_and(|line| takes_more(&mut line.lock()));
        if !is_plain || bytes.saturating_mul(queues.len()) > MAX_COPIED_BYTES || !queues.iter().all(keeps_up) {
            return false;
        }
        for line in queues.iter().filter_map(|queue| exits.get(queue)) {
            let mut state = line.lock();
            let (buffer, count) = &mut state.carried;
            buffer.reserve(bytes);
            record.write(buffer);
            *count += 1;
            let subscriber = state.app.take();
            drop(state);
            subscriber.into_iter().for_each(Waker::wake);
        }
        true
    }
}

/// Whether a subscriber is there, keeps up, and is owed nothing from the long way.
#[inline]
fn takes_more(subscriber: &mut State) -> bool {
    let (unread, count) = &subscriber.carried;
    subscriber.followers += u64::from(*count > 0);
    let is_flooded = *count > 0 && subscriber.followers.is_multiple_of(FOLLOWERS_PER_DETOUR);
    let is_behind = unread.len() >= MAX_UNREAD_BYTES || !subscriber.handed.is_empty();
    !is_flooded && !is_behind && !subscriber.is_dropped && subscriber.end.is_none()
}

impl fmt::Debug for ShortCut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShortCut").finish_non_exhaustive()
    }
}
