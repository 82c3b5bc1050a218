use warren_proto::{CatalogIndex, NodeId, PartitionId, QueueId, SessionId, Timestamp, VhostId};

use super::cluster::{nodes, numbers};
use super::{Codec, from_records, optional, or_default, pb, to_records};
use crate::state::{Head, Session};
use crate::{Bind, ClusterId, Command, DeclareExchange, DeclareQueue, Outcome, Registration, Request, Target, Verdict};

impl Codec for Command {
    type Record = pb::Command;

    fn to_record(&self) -> pb::Command {
        use pb::command::Kind;
        let kind = match self {
            Self::Register(registration) => Kind::Register(registration.to_record()),
            Self::Expire(session) => Kind::Expire(session.0),
            Self::Horizon(index) => Kind::Horizon(index.0),
            Self::Recover => Kind::Recover(pb::Nothing {}),
            Self::Proceed => Kind::Proceed(pb::Nothing {}),
            Self::Order(order) => Kind::Order(order.to_record()),
            Self::Submit { session, serial, requests, disk_full } => Kind::Submit(pb::Submit {
                session: session.0,
                serial: *serial,
                requests: to_records(requests),
                disk_full: *disk_full,
            }),
        };
        pb::Command { kind: Some(kind) }
    }

    fn from_record(record: pb::Command) -> Option<Self> {
        use pb::command::Kind;
        Some(match record.kind? {
            Kind::Register(registration) => Self::Register(Codec::from_record(registration)?),
            Kind::Expire(session) => Self::Expire(SessionId(session)),
            Kind::Horizon(index) => Self::Horizon(CatalogIndex(index)),
            Kind::Recover(_) => Self::Recover,
            Kind::Proceed(_) => Self::Proceed,
            Kind::Order(order) => Self::Order(Codec::from_record(order)?),
            Kind::Submit(pb::Submit { session, serial, requests, disk_full }) => {
                Self::Submit { session: SessionId(session), serial, requests: from_records(requests)?, disk_full }
            }
        })
    }
}

impl Codec for Registration {
    type Record = pb::Registration;

    fn to_record(&self) -> pb::Registration {
        pb::Registration {
            name: self.name.clone(),
            roles: Some(self.roles.to_record()),
            profile: Some(self.profile.to_record()),
            cluster: self.cluster.clone(),
            session: self.session.0,
            returning: self.returning,
            leading: self.leading,
            first_user: self.first_user.as_ref().map(Codec::to_record),
            first_vhost: self.first_vhost.clone(),
        }
    }

    fn from_record(record: pb::Registration) -> Option<Self> {
        Some(Self {
            name: record.name,
            roles: Codec::from_record(record.roles?)?,
            profile: or_default(record.profile)?,
            session: SessionId(record.session),
            cluster: record.cluster,
            returning: record.returning,
            leading: record.leading,
            first_user: optional(record.first_user)?,
            first_vhost: record.first_vhost,
        })
    }
}

impl Codec for Request {
    type Record = pb::Request;

    fn to_record(&self) -> pb::Request {
        use pb::request::{DeleteExchange, Kind, MoveStep, Reconfigured};
        let kind = match self {
            Self::DeclareExchange(request) => Kind::DeclareExchange(request.to_record()),
            Self::DeleteExchange { vhost, name, if_unused } => {
                Kind::DeleteExchange(DeleteExchange { vhost: vhost.0, name: name.to_vec(), if_unused: *if_unused })
            }
            Self::DeclareQueue(request) => Kind::DeclareQueue(request.to_record()),
            Self::DeleteQueue(queue) => Kind::DeleteQueue(queue.0),
            Self::Bind(request) => Kind::Bind(request.to_record()),
            Self::Unbind(request) => Kind::Unbind(request.to_record()),
            Self::DropExclusive(owner) => Kind::DropExclusive(owner.to_record()),
            Self::Confirm => Kind::Confirm(pb::Nothing {}),
            Self::SwitchMove { queue, id } => Kind::SwitchMove(MoveStep { queue: queue.0, id: id.0 }),
            Self::FinishMove { queue, id } => Kind::FinishMove(MoveStep { queue: queue.0, id: id.0 }),
            Self::Reconfigured { partition, version } => {
                Kind::Reconfigured(Reconfigured { partition: partition.0, version: *version })
            }
            Self::Edit(edit, _) => Kind::Edit(edit.to_record()),
            Self::Import(step, _) => Kind::Import(step.to_record()),
            Self::Progress => Kind::Progress(pb::Nothing {}),
        };
        let at = if let Self::Edit(_, at) | Self::Import(_, at) = self { at.0 } else { 0 };
        pb::Request { kind: Some(kind), at }
    }

    fn from_record(record: pb::Request) -> Option<Self> {
        use pb::request::{DeleteExchange, Kind, MoveStep, Reconfigured};
        Some(match record.kind? {
            Kind::DeclareExchange(request) => Self::DeclareExchange(Codec::from_record(request)?),
            Kind::DeleteExchange(DeleteExchange { vhost, name, if_unused }) => {
                Self::DeleteExchange { vhost: VhostId(vhost), name: name.into(), if_unused }
            }
            Kind::DeclareQueue(request) => Self::DeclareQueue(Codec::from_record(request)?),
            Kind::DeleteQueue(queue) => Self::DeleteQueue(QueueId(queue)),
            Kind::Bind(request) => Self::Bind(Codec::from_record(request)?),
            Kind::Unbind(request) => Self::Unbind(Codec::from_record(request)?),
            Kind::DropExclusive(owner) => Self::DropExclusive(Codec::from_record(owner)?),
            Kind::Confirm(_) => Self::Confirm,
            Kind::Edit(edit) => Self::Edit(Box::new(Codec::from_record(edit)?), Timestamp(record.at)),
            Kind::Import(step) => Self::Import(Codec::from_record(step)?, Timestamp(record.at)),
            Kind::Progress(_) => Self::Progress,
            Kind::SwitchMove(MoveStep { queue, id }) => {
                Self::SwitchMove { queue: QueueId(queue), id: CatalogIndex(id) }
            }
            Kind::FinishMove(MoveStep { queue, id }) => {
                Self::FinishMove { queue: QueueId(queue), id: CatalogIndex(id) }
            }
            Kind::Reconfigured(Reconfigured { partition, version }) => {
                Self::Reconfigured { partition: PartitionId(partition), version }
            }
        })
    }
}

impl Codec for DeclareExchange {
    type Record = pb::request::DeclareExchange;

    fn to_record(&self) -> Self::Record {
        let Self { vhost, ref name, ref kind, durable, auto_delete, internal, ref arguments } = *self;
        let (name, kind, arguments) = (name.to_vec(), kind.to_vec(), arguments.to_vec());
        Self::Record { vhost: vhost.0, name, kind, durable, auto_delete, internal, arguments }
    }

    fn from_record(record: Self::Record) -> Option<Self> {
        let Self::Record { vhost, name, kind, durable, auto_delete, internal, arguments } = record;
        let (name, kind, arguments) = (name.into(), kind.into(), arguments.into());
        Some(Self { vhost: VhostId(vhost), name, kind, durable, auto_delete, internal, arguments })
    }
}

impl Codec for DeclareQueue {
    type Record = pb::request::DeclareQueue;

    fn to_record(&self) -> Self::Record {
        Self::Record {
            vhost: self.vhost.0,
            name: self.name.to_vec(),
            server_named: self.server_named,
            durable: self.durable,
            exclusive: self.exclusive,
            auto_delete: self.auto_delete,
            arguments: self.arguments.to_vec(),
            connection: Some(self.connection.to_record()),
            shard: self.shard.into(),
            candidates: Some(self.candidates.to_record()),
        }
    }

    fn from_record(record: Self::Record) -> Option<Self> {
        Some(Self {
            vhost: VhostId(record.vhost),
            name: record.name.into(),
            server_named: record.server_named,
            durable: record.durable,
            exclusive: record.exclusive,
            auto_delete: record.auto_delete,
            arguments: record.arguments.into(),
            connection: Codec::from_record(record.connection?)?,
            shard: record.shard.try_into().ok()?,
            candidates: or_default(record.candidates)?,
        })
    }
}

impl Codec for Bind {
    type Record = pb::request::Bind;

    fn to_record(&self) -> Self::Record {
        let (Target::Queue(destination) | Target::Exchange(destination)) = &self.destination;
        Self::Record {
            vhost: self.vhost.0,
            source: self.source.to_vec(),
            destination: destination.to_vec(),
            to_exchange: matches!(self.destination, Target::Exchange(_)),
            key: self.key.to_vec(),
            arguments: self.arguments.to_vec(),
            connection: Some(self.connection.to_record()),
        }
    }

    fn from_record(record: Self::Record) -> Option<Self> {
        let target = if record.to_exchange { Target::Exchange } else { Target::Queue };
        Some(Self {
            vhost: VhostId(record.vhost),
            source: record.source.into(),
            destination: target(record.destination.into()),
            key: record.key.into(),
            arguments: record.arguments.into(),
            connection: Codec::from_record(record.connection?)?,
        })
    }
}

impl Codec for Verdict {
    type Record = pb::Verdict;

    fn to_record(&self) -> pb::Verdict {
        use pb::verdict::Kind;
        let kind = match self {
            Ok(Outcome::Done) => Kind::Done(pb::Nothing {}),
            Ok(Outcome::Queue { queue, created: true }) => Kind::Created(queue.to_record()),
            Ok(Outcome::Queue { queue, created: false }) => Kind::Found(queue.to_record()),
            Ok(Outcome::Unfinished) => Kind::Unfinished(pb::Nothing {}),
            Ok(Outcome::Faults(faults)) => Kind::Faults(pb::verdict::Faults { faults: to_records(faults) }),
            Err(refusal) => Kind::Refusal(refusal.to_record()),
        };
        pb::Verdict { kind: Some(kind) }
    }

    fn from_record(record: pb::Verdict) -> Option<Self> {
        use pb::verdict::Kind;
        Some(match record.kind? {
            Kind::Done(_) => Ok(Outcome::Done),
            Kind::Created(queue) => Ok(Outcome::Queue { queue: Codec::from_record(queue)?, created: true }),
            Kind::Found(queue) => Ok(Outcome::Queue { queue: Codec::from_record(queue)?, created: false }),
            Kind::Unfinished(_) => Ok(Outcome::Unfinished),
            Kind::Faults(it) => Ok(Outcome::Faults(from_records(it.faults)?)),
            Kind::Refusal(refusal) => Err(Codec::from_record(refusal)?),
        })
    }
}

impl Codec for Head {
    type Record = pb::Head;

    fn to_record(&self) -> pb::Head {
        let session = |(id, session): (&SessionId, &Session)| pb::head::Session {
            id: id.0,
            node: session.node.0,
            expiries: session.expiries,
            serial: session.serial,
            verdicts: to_records(&session.verdicts),
        };
        pb::Head {
            cluster: self.cluster.0,
            index: self.index.0,
            horizon: self.horizon.0,
            last_id: self.last_id,
            last_partition: self.last_partition,
            restarted_at: self.restarted_at.map(|index| index.0),
            sessions: self.sessions.iter().map(session).collect(),
            removed: numbers(&self.removed),
            rebalancing: self.rebalancing,
            last_setting: self.last_setting,
            sweeps: self.sweeps.clone().into_iter().map(|sweep| sweep.to_record()).collect(),
            imports: self.imports.clone().into_iter().map(|import| import.to_record()).collect(),
            last_part: self.last_part,
            edited_at: self.edited_at.0,
            name: self.name.clone(),
        }
    }

    fn from_record(record: pb::Head) -> Option<Self> {
        let session = |pb::head::Session { id, node, expiries, serial, verdicts }| {
            Some((SessionId(id), Session { node: NodeId(node), expiries, serial, verdicts: from_records(verdicts)? }))
        };
        Some(Self {
            cluster: ClusterId(record.cluster),
            index: CatalogIndex(record.index),
            horizon: CatalogIndex(record.horizon),
            last_id: record.last_id,
            last_partition: record.last_partition,
            restarted_at: record.restarted_at.map(CatalogIndex),
            sessions: record.sessions.into_iter().map(session).collect::<Option<_>>()?,
            removed: nodes(record.removed),
            rebalancing: record.rebalancing,
            last_setting: record.last_setting,
            sweeps: from_records(record.sweeps)?.into_iter().collect(),
            imports: from_records(record.imports)?.into_iter().collect(),
            last_part: record.last_part,
            edited_at: Timestamp(record.edited_at),
            name: record.name,
        })
    }
}
