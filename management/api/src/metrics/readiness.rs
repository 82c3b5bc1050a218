//! Whether a node should be given work.

use std::sync::Arc;

use warren_catalog::Node;
use warren_observe::{NodeReport, PartitionState};

/// What is known of a node besides its report.
pub(super) struct Standing<'a> {
    /// What the catalog says of it, once it says anything.
    pub registered: Option<&'a Node>,
    pub members: &'a [Arc<Node>],
    pub is_stopping: bool,
    pub holds_lease: bool,
}

/// Why a node is not ready, if it is not. An alarm is no reason: consumers must still get in, to relieve it.
pub(super) fn obstacle(report: &NodeReport, standing: &Standing<'_>) -> Option<String> {
    let Standing { registered, members, is_stopping, holds_lease } = *standing;
    let Some(own) = registered.filter(|own| own.session == report.session && !is_stopping) else {
        return Some(if is_stopping { "it is stopping" } else { "it has not reached the catalog yet" }.into());
    };
    let is_reachable = |node: &Node| node.id == own.id || report.links.iter().any(|it| it.peer == node.id && it.is_up);
    let listens = report.listeners.iter().any(|listener| listener.protocol.starts_with("amqp"));
    let of_front = [
        (own.draining, "it is being drained"),
        (!holds_lease, "it is cut off from the catalog"),
        (!members.iter().any(|node| node.routes_for(own.id) && is_reachable(node)), "it reaches no router"),
        (!listens, "it takes no clients yet"),
    ];
    let of_partition = |partition: &warren_observe::PartitionReport| match partition.state {
        PartitionState::Opening => Some(format!("it is still reading partition {}", partition.id)),
        PartitionState::Stopped => Some(format!("partition {} has stopped", partition.id)),
        PartitionState::Serving | PartitionState::Following => None,
    };
    let of_front = of_front.into_iter().find(|(holds, _)| *holds && own.roles.front).map(|(_, reason)| reason.into());
    // A front's clients can use the cluster's other partitions meanwhile.
    of_front.or_else(|| report.partitions.iter().filter(|_| !own.roles.front).find_map(of_partition))
}

#[cfg(test)]
mod tests {
    use warren_catalog::Roles;
    use warren_observe::{Alarms, Listener, PartitionReport};
    use warren_proto::SessionId;

    use super::*;

    fn obstacle_of(own: Node, report: NodeReport, holds_lease: bool) -> Option<String> {
        let members = [Arc::new(own)];
        obstacle(
            &report,
            &Standing { registered: Some(&members[0]), members: &members, is_stopping: false, holds_lease },
        )
    }

    #[test]
    fn a_front_is_ready_when_it_can_serve_whatever_its_alarms() {
        let front = |router| Node { roles: Roles { front: true, router, queue: false }, ..Node::default() };
        let listeners = vec![Listener { protocol: "amqp".into(), address: ([127, 0, 0, 1], 1).into() }];
        let open = || NodeReport {
            listeners: listeners.clone(),
            alarms: Alarms { disk: true, ..Alarms::default() },
            ..NodeReport::default()
        };
        assert_eq!(obstacle_of(front(true), open(), true), None);
        assert_eq!(obstacle_of(front(true), open(), false).unwrap(), "it is cut off from the catalog");
        assert_eq!(obstacle_of(front(false), open(), true).unwrap(), "it reaches no router");
        assert_eq!(obstacle_of(front(true), NodeReport::default(), true).unwrap(), "it takes no clients yet");
        assert_eq!(obstacle_of(Node { draining: true, ..front(true) }, open(), true).unwrap(), "it is being drained");
    }

    #[test]
    fn a_queue_node_is_ready_once_this_run_is_registered_and_has_read_its_logs() {
        let with = |state| NodeReport {
            partitions: vec![PartitionReport { state, ..PartitionReport::default() }],
            ..NodeReport::default()
        };
        assert_eq!(obstacle_of(Node::default(), with(PartitionState::Following), false), None);
        assert_eq!(
            obstacle_of(Node::default(), with(PartitionState::Opening), true).unwrap(),
            "it is still reading partition 0"
        );
        let earlier = Node { session: SessionId(1), ..Node::default() };
        assert_eq!(
            obstacle_of(earlier, with(PartitionState::Serving), true).unwrap(),
            "it has not reached the catalog yet"
        );
    }
}
