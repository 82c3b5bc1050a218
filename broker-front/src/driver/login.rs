use std::task::{Context, Poll, Waker};

use tokio::task::spawn_local;
use warren_access::Attempt;

use super::{Driver, Shared, act};
use crate::ConnectionId;

impl Driver {
    /// A password that is known is answered within the turn that read it. Any other gets a task to wait in.
    pub(super) fn check_login(&mut self, shared: &Shared, id: ConnectionId, attempt: Attempt) {
        let logins = self.logins.clone();
        let mut check = Box::pin(async move { logins.check(attempt).await });
        if let Poll::Ready(verdict) = check.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return self.front.handle_login(id, verdict);
        }
        let shared = shared.clone();
        spawn_local(async move {
            let verdict = check.await;
            act(&shared, |front| front.handle_login(id, verdict));
        });
    }
}
