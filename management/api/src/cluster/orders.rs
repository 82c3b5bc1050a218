//! Moves and drains. The catalog records an order, and the nodes carry it out after the reply.

use std::sync::Arc;

use warren_catalog::{Definitions, OperatorError, Order, Queue, Survey};
use warren_proto::NodeId;

use crate::{Api, Caller, Error, Result, Tag};

impl From<OperatorError> for Error {
    fn from(error: OperatorError) -> Self {
        match error {
            OperatorError::Refused(why) => Self::bad_request(why),
            OperatorError::Unreachable(why) => Self::unavailable(why),
        }
    }
}

impl Api {
    /// Starts moving a queue to these nodes, the leader first, or with none to where the topology says.
    /// It keeps its number of replicas unless another is given.
    pub async fn move_queue(
        &self,
        caller: &Caller,
        vhost: &str,
        name: &str,
        to: &[String],
        replicas: Option<u8>,
    ) -> Result<()> {
        let order = {
            let (queue, view) = (self.queue_to_move(caller, vhost, name)?, self.view());
            if replicas == Some(0) {
                return Err(Error::bad_request("a queue has at least one replica"));
            }
            let to = to.iter().map(|name| {
                node_named(&view, name).ok_or_else(|| Error::bad_request(format_args!("there is no node {name:?}")))
            });
            let rule = (self.0.importer.placement)(vhost.as_bytes(), &queue.name);
            Order::to_move(&view, &queue, rule, &to.collect::<Result<Vec<_>>>()?, replicas).map_err(|wanted| {
                Error::bad_request(format_args!("name a node for each replica, of which the queue is to have {wanted}"))
            })?
        };
        self.give(caller, order, format!("move queue {name:?} in vhost {vhost:?}")).await
    }

    /// Gives a queue's move up, unless it has been switched to its new place.
    pub async fn cancel_move(&self, caller: &Caller, vhost: &str, name: &str) -> Result<()> {
        let order = Order::CancelMove(self.queue_to_move(caller, vhost, name)?.id);
        self.give(caller, order, format!("leave queue {name:?} in vhost {vhost:?} where it was")).await
    }

    /// Starts taking a node's queues and clients elsewhere, or puts it back in service.
    pub async fn set_draining(&self, caller: &Caller, name: &str, draining: bool) -> Result<()> {
        caller.require(Tag::Administrator)?;
        let node = node_named(&self.view(), name).ok_or_else(Error::not_found)?;
        let (order, verb) = if draining { (Order::Drain(node), "drain") } else { (Order::Restore(node), "restore") };
        self.give(caller, order, format!("{verb} {name}")).await
    }

    fn queue_to_move(&self, caller: &Caller, vhost: &str, name: &str) -> Result<Arc<Queue>> {
        caller.require(Tag::Administrator)?;
        let view = self.view();
        view.queue(caller.vhost(&view, vhost)?.id, name.as_bytes()).cloned().ok_or_else(Error::not_found)
    }

    async fn give(&self, caller: &Caller, order: Order, wish: String) -> Result<()> {
        let alone = || Error::bad_request(format_args!("cannot {wish}: this node is the whole broker"));
        self.0.operator.clone().ok_or_else(alone)?.order(&order).await?;
        tracing::info!("user {:?} has given the order to {wish}", caller.name());
        Ok(())
    }

    /// The cluster as the catalog's leader sees it. `None` for a node that is the whole broker.
    pub(super) async fn survey(&self) -> Result<Option<Survey>> {
        let Some(mut operator) = self.0.operator.clone() else { return Ok(None) };
        Ok(Some(operator.survey().await?))
    }
}

fn node_named(definitions: &Definitions, name: &str) -> Option<NodeId> {
    Some(definitions.node(NodeId::of(name))?.id)
}
