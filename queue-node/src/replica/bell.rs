//! How Raft's tasks call the service.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;

use futures_util::task::AtomicWaker;

/// Raft asks for types that can cross threads, though all of its tasks run on the service's.
#[derive(Clone, Default)]
pub(super) struct Bell(Arc<(AtomicWaker, AtomicBool)>);

impl Bell {
    /// Has the service poll its replicas.
    pub fn wake(&self) {
        self.0.0.wake();
    }

    /// Has it run a round too.
    pub fn ring(&self) {
        self.0.1.store(true, Relaxed);
        self.wake();
    }

    /// Whether it has been rung since the last call.
    pub fn listen(&self, context: &Context<'_>) -> bool {
        self.0.0.register(context.waker());
        self.0.1.swap(false, Relaxed)
    }
}
