//! The last hour, and a look at messages that changes nothing.

use warren_catalog::{Access, ResourceKind};
use warren_observe::{PeekError, PeekedMessage, QueueSample, Sample};

use crate::{Api, Caller, Error, Result, Tag};

impl Api {
    /// The cluster over the last hour, oldest first.
    pub fn history(&self, caller: &Caller) -> Result<Vec<Sample>> {
        caller.require(Tag::Monitoring)?;
        Ok(self.observer().history())
    }

    /// The same for a queue, as far back as this front has kept it.
    pub fn queue_history(&self, caller: &Caller, vhost: &str, name: &str) -> Result<Vec<QueueSample>> {
        Ok(self.observer().queue_history(self.find_queue(caller, vhost, name)?.id))
    }

    /// Copies the next messages of a queue, and changes nothing. It is for whoever could get them.
    pub async fn peek(
        &self,
        caller: &Caller,
        vhost: &str,
        name: &str,
        count: u32,
        body_bytes: u32,
    ) -> Result<Vec<PeekedMessage>> {
        let queue = self.find_queue(caller, vhost, name)?;
        self.view().check_permission(
            &caller.user().name,
            queue.vhost,
            Access::Read,
            ResourceKind::Queue,
            &queue.name,
        )?;
        if queue.owner.is_some() {
            return Err(Error::bad_request("the queue is exclusive, so only its own connection may read it"));
        }
        self.observer().peek(queue.id, count, body_bytes).await.map_err(|error| match error {
            PeekError::NoQueue => Error::missing("queue_not_found"),
            PeekError::Unavailable => Error::unavailable(error),
        })
    }
}
