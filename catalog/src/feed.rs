//! How updates reach a node's shards: a list that grows at its tail and is freed as cursors pass.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::Update;

/// A place in the list. The last one is empty, so a cursor that has caught up keeps no update alive.
#[derive(Default)]
struct Link {
    next: OnceLock<(Arc<Update>, Arc<Link>)>,
    waiting: Mutex<Vec<Waker>>,
}

impl Drop for Link {
    /// Unlinks in a loop, since a long list dropped by recursion would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(mut link) = next.and_then(|(_, link)| Arc::into_inner(link)) {
            next = link.next.take();
        }
    }
}

/// The writing end of a node's stream of updates.
#[derive(Default)]
pub struct Feed {
    tail: Arc<Link>,
    /// Followers that have news, and have not been told.
    owed: Vec<Waker>,
}

impl Feed {
    /// A cursor that will see whatever is published from now on.
    pub fn cursor(&self) -> Cursor {
        Cursor { at: self.tail.clone(), registered: None }
    }

    /// Hands `update` to every cursor.
    pub fn publish(&mut self, update: Arc<Update>) {
        self.append(update);
        self.wake_followers();
    }

    /// The same, but followers that wait for news sleep on until [`Self::wake_followers`].
    pub(crate) fn append(&mut self, update: Arc<Update>) {
        let link = std::mem::take(&mut self.tail);
        link.next.get_or_init(|| (update, self.tail.clone()));
        self.owed.append(&mut link.waiting.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub(crate) fn has_followers_to_wake(&self) -> bool {
        !self.owed.is_empty()
    }

    pub(crate) fn wake_followers(&mut self) {
        self.owed.drain(..).for_each(Waker::wake);
    }
}

/// One follower's place in the feed. A clone goes on from the same place.
///
/// It keeps every later update in memory, so read it or drop it.
#[derive(Clone)]
pub struct Cursor {
    at: Arc<Link>,
    /// The waker that `at` already has, so that polling again takes no lock.
    registered: Option<Waker>,
}

impl Cursor {
    /// Whether [`Self::try_next`] would give an update. One atomic load.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.at.next.get().is_some()
    }

    /// The next update, if it has come.
    #[inline]
    pub fn try_next(&mut self) -> Option<Arc<Update>> {
        let (update, next) = self.at.next.get()?.clone();
        self.at = next;
        self.registered = None;
        Some(update)
    }

    /// Ready when there is news. It takes nothing.
    pub fn poll_news(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let waker = context.waker();
        if !self.has_news() && !self.registered.as_ref().is_some_and(|known| known.will_wake(waker)) {
            let mut waiting = self.at.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            if !waiting.iter().any(|known| known.will_wake(waker)) {
                waiting.push(waker.clone());
            }
            self.registered = Some(waker.clone());
        }
        if self.has_news() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Waits until there is news. It takes nothing, so it is safe to cancel.
    pub async fn news(&mut self) {
        poll_fn(|context| self.poll_news(context)).await;
    }

    /// Has a follower that is read only on demand catch up `lag` after any news, so that updates do not pile up.
    /// `catch_up` gives the place that it has reached.
    pub async fn keep_up(lag: Duration, catch_up: impl Fn() -> Self) -> ! {
        loop {
            catch_up().news().await;
            tokio::time::sleep(lag).await;
        }
    }
}

impl std::fmt::Debug for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cursor").field("has_news", &self.has_news()).finish()
    }
}
