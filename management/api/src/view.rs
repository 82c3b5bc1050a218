//! The API's own copy of the definitions.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use warren_catalog::{Bindings, Cursor, Definitions};
use warren_proto::NodeId;

/// How long changes gather while nobody asks, so that a storm of declares does not wake the API's thread for each.
const IDLE_LAG: Duration = Duration::from_millis(100);

pub(crate) struct Mirror(Mutex<Copy>);

struct Copy {
    cursor: Cursor,
    definitions: Definitions,
    bindings: Bindings,
}

/// The definitions, with every change that any client has been told of. It is a lock: hold one at a time, briefly.
pub struct View<'a>(MutexGuard<'a, Copy>);

impl Mirror {
    pub(crate) fn new(cursor: Cursor) -> Self {
        Self(Mutex::new(Copy { cursor, definitions: Definitions::default(), bindings: Bindings::default() }))
    }

    pub(crate) fn view(&self) -> View<'_> {
        let mut copy = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(update) = copy.cursor.try_next() {
            copy.definitions.apply(&update);
            copy.bindings.apply(&update);
        }
        View(copy)
    }

    /// Keeps up with the catalog, whose updates would otherwise pile up between requests.
    pub(crate) async fn follow(&self) -> ! {
        Cursor::keep_up(IDLE_LAG, || self.view().0.cursor.clone()).await
    }
}

impl View<'_> {
    /// Every binding but the default exchanges'.
    pub fn bindings(&self) -> &Bindings {
        &self.0.bindings
    }

    /// A node's name. One that has left the cluster is known only by its id.
    pub fn node_name(&self, id: NodeId) -> String {
        self.node(id).map_or_else(|| id.to_string(), |node| node.name.clone())
    }
}

impl Deref for View<'_> {
    type Target = Definitions;

    fn deref(&self) -> &Definitions {
        &self.0.definitions
    }
}
