use warren_proto::{CatalogIndex, NodeId, PartitionId, QueueId, SessionId};

use super::{Codec, or_default, pb};
use crate::{Candidates, Move, Node, Order, Partition, Profile, Report, Roles, Voter};

pub(crate) fn numbers<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<u64> {
    nodes.into_iter().map(|node| node.0).collect()
}

pub(crate) fn nodes<T: FromIterator<NodeId>>(numbers: Vec<u64>) -> T {
    numbers.into_iter().map(NodeId).collect()
}

impl Codec for Roles {
    type Record = pb::Roles;

    fn to_record(&self) -> pb::Roles {
        let Self { front, router, queue } = *self;
        pb::Roles { front, router, queue }
    }

    fn from_record(pb::Roles { front, router, queue }: pb::Roles) -> Option<Self> {
        Some(Self { front, router, queue })
    }
}

impl Codec for Profile {
    type Record = pb::Profile;

    fn to_record(&self) -> pb::Profile {
        let Self { address, site, labels, is_peer } = self.clone();
        pb::Profile { address, site, labels: labels.into_iter().collect(), is_peer }
    }

    fn from_record(pb::Profile { address, site, labels, is_peer }: pb::Profile) -> Option<Self> {
        Some(Self { address, site, labels: labels.into_iter().collect(), is_peer })
    }
}

impl Codec for Node {
    type Record = pb::Node;

    fn to_record(&self) -> pb::Node {
        let Self { id: _, ref name, roles, ref profile, session, since, live, draining } = *self;
        let (name, roles, profile) = (name.clone(), Some(roles.to_record()), Some(profile.to_record()));
        pb::Node { name, roles, profile, session: session.0, since: since.0, live, draining }
    }

    fn from_record(pb::Node { name, roles, profile, session, since, live, draining }: pb::Node) -> Option<Self> {
        let (id, roles, profile) = (NodeId::of(&name), Roles::from_record(roles?)?, or_default(profile)?);
        Some(Self { id, name, roles, profile, session: SessionId(session), since: CatalogIndex(since), live, draining })
    }
}

impl Codec for Candidates {
    type Record = pb::Candidates;

    fn to_record(&self) -> pb::Candidates {
        let labels = self.labels.iter().cloned().collect();
        pb::Candidates { nodes: numbers(&self.nodes), labels, replicas: self.replicas.into() }
    }

    fn from_record(record: pb::Candidates) -> Option<Self> {
        let labels = record.labels.into_iter().collect();
        Some(Self { nodes: nodes(record.nodes), labels, replicas: record.replicas.try_into().ok()? })
    }
}

impl Codec for Partition {
    type Record = pb::Partition;

    fn to_record(&self) -> pb::Partition {
        pb::Partition {
            id: self.id.0,
            node: self.node.0,
            replicas: numbers(&self.replicas),
            joining: numbers(&self.joining),
            leaving: numbers(&self.leaving),
            founder: self.founder.map(|node| node.0),
            version: self.version,
            candidates: Some(self.candidates.to_record()),
        }
    }

    fn from_record(record: pb::Partition) -> Option<Self> {
        Some(Self {
            id: PartitionId(record.id),
            node: NodeId(record.node),
            replicas: nodes(record.replicas),
            joining: nodes(record.joining),
            leaving: nodes(record.leaving),
            founder: record.founder.map(NodeId),
            version: record.version,
            candidates: or_default(record.candidates)?,
        })
    }
}

impl Codec for Move {
    type Record = pb::Move;

    fn to_record(&self) -> pb::Move {
        pb::Move { id: self.id.0, from: self.from.0, to: self.to.0, switched: self.switched.map(|index| index.0) }
    }

    fn from_record(pb::Move { id, from, to, switched }: pb::Move) -> Option<Self> {
        let (from, to) = (PartitionId(from), PartitionId(to));
        Some(Self { id: CatalogIndex(id), from, to, switched: switched.map(CatalogIndex) })
    }
}

impl Codec for Order {
    type Record = pb::Order;

    fn to_record(&self) -> pb::Order {
        use pb::order::{Kind, Move};
        let kind = match self {
            Self::Move { queue, candidates, to } => {
                Kind::Move(Move { queue: queue.0, candidates: Some(candidates.to_record()), to: numbers(to) })
            }
            Self::CancelMove(queue) => Kind::CancelMove(queue.0),
            Self::Drain(node) => Kind::Drain(node.0),
            Self::Restore(node) => Kind::Restore(node.0),
            Self::Remove(node) => Kind::Remove(node.0),
            Self::Abandon(node) => Kind::Abandon(node.0),
            Self::Rebalance => Kind::Rebalance(true),
            Self::StopRebalancing => Kind::Rebalance(false),
        };
        pb::Order { kind: Some(kind) }
    }

    fn from_record(record: pb::Order) -> Option<Self> {
        use pb::order::{Kind, Move};
        Some(match record.kind? {
            Kind::Move(Move { queue, candidates, to }) => {
                Self::Move { queue: QueueId(queue), candidates: or_default(candidates)?, to: nodes(to) }
            }
            Kind::CancelMove(queue) => Self::CancelMove(QueueId(queue)),
            Kind::Drain(node) => Self::Drain(NodeId(node)),
            Kind::Restore(node) => Self::Restore(NodeId(node)),
            Kind::Remove(node) => Self::Remove(NodeId(node)),
            Kind::Abandon(node) => Self::Abandon(NodeId(node)),
            Kind::Rebalance(true) => Self::Rebalance,
            Kind::Rebalance(false) => Self::StopRebalancing,
        })
    }
}

impl Codec for Report {
    type Record = pb::Report;

    fn to_record(&self) -> pb::Report {
        use pb::report::{Copying, Kind, Leading};
        let kind = match *self {
            Self::Leading { partition, term, ref behind } => {
                Kind::Leading(Leading { partition: partition.0, term, behind: numbers(behind) })
            }
            Self::Copying { queue, copied, total } => Kind::Copying(Copying { queue: queue.0, copied, total }),
            Self::Clients(count) => Kind::Clients(count),
        };
        pb::Report { kind: Some(kind) }
    }

    fn from_record(record: pb::Report) -> Option<Self> {
        use pb::report::{Copying, Kind, Leading};
        Some(match record.kind? {
            Kind::Leading(Leading { partition, term, behind }) => {
                Self::Leading { partition: PartitionId(partition), term, behind: nodes(behind) }
            }
            Kind::Copying(Copying { queue, copied, total }) => Self::Copying { queue: QueueId(queue), copied, total },
            Kind::Clients(count) => Self::Clients(count),
        })
    }
}

impl Codec for Voter {
    type Record = pb::Voter;

    fn to_record(&self) -> pb::Voter {
        pb::Voter { name: self.name.clone(), address: self.address.clone() }
    }

    fn from_record(pb::Voter { name, address }: pb::Voter) -> Option<Self> {
        Some(Self { name, address })
    }
}
