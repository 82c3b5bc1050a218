use std::sync::Arc;

use warren_proto::{CatalogIndex, PartitionId, QueueId, SessionId, VhostId};

use super::pb::change::Kind;
use super::pb::user::Algorithm;
use super::{Codec, from_records, optional, pb, to_records};
use crate::{
    Binding, BindingId, Change, DeclareExchange, Destination, Exchange, ExchangeId, HashAlgorithm, Owner, PasswordHash,
    Queue, QueueSettings, Update, User, Vhost,
};

impl<T: Codec> Codec for Arc<T> {
    type Record = T::Record;

    fn to_record(&self) -> T::Record {
        T::to_record(self)
    }

    fn from_record(record: T::Record) -> Option<Self> {
        T::from_record(record).map(Arc::new)
    }
}

/// Only for an update that is not a snapshot, and small enough to be one record.
impl Codec for Update {
    type Record = pb::Update;

    fn to_record(&self) -> pb::Update {
        pb::Update { index: self.index.0, changes: to_records(&self.changes) }
    }

    fn from_record(record: pb::Update) -> Option<Self> {
        Some(Self::new(CatalogIndex(record.index), from_records(record.changes)?))
    }
}

impl Codec for Change {
    type Record = pb::Change;

    fn to_record(&self) -> pb::Change {
        let kind = match self {
            Self::VhostAdded(vhost) => Kind::VhostAdded(pb::Vhost { id: vhost.id.0, name: vhost.name.to_vec() }),
            Self::UserSet(user) => Kind::UserSet(user.to_record()),
            Self::NodeSet(node) => Kind::NodeSet(node.to_record()),
            Self::NodeRemoved(node) => Kind::NodeRemoved(node.to_record()),
            Self::PartitionSet(partition) => Kind::PartitionSet(partition.to_record()),
            Self::QueueChanged { before, after } => Kind::QueueChanged(pb::change::QueueChanged {
                before: Some(before.to_record()),
                after: Some(after.to_record()),
            }),
            Self::ExchangeAdded(exchange) => Kind::ExchangeAdded(exchange.to_record()),
            Self::ExchangeRemoved(exchange) => Kind::ExchangeRemoved(exchange.to_record()),
            Self::QueueAdded(queue) => Kind::QueueAdded(queue.to_record()),
            Self::QueueRemoved(queue) => Kind::QueueRemoved(queue.to_record()),
            Self::BindingAdded(binding) => Kind::BindingAdded(binding.to_record()),
            Self::BindingRemoved(binding) => Kind::BindingRemoved(binding.to_record()),
            Self::Horizon(index) => Kind::Horizon(index.0),
        };
        pb::Change { kind: Some(kind) }
    }

    fn from_record(record: pb::Change) -> Option<Self> {
        Some(match record.kind? {
            Kind::VhostAdded(it) => Self::VhostAdded(Arc::new(Vhost { id: VhostId(it.id), name: it.name.into() })),
            Kind::UserSet(user) => Self::UserSet(Codec::from_record(user)?),
            Kind::NodeSet(node) => Self::NodeSet(Codec::from_record(node)?),
            Kind::NodeRemoved(node) => Self::NodeRemoved(Codec::from_record(node)?),
            Kind::PartitionSet(partition) => Self::PartitionSet(Codec::from_record(partition)?),
            Kind::QueueChanged(it) => {
                Self::QueueChanged { before: Codec::from_record(it.before?)?, after: Codec::from_record(it.after?)? }
            }
            Kind::ExchangeAdded(exchange) => Self::ExchangeAdded(Codec::from_record(exchange)?),
            Kind::ExchangeRemoved(exchange) => Self::ExchangeRemoved(Codec::from_record(exchange)?),
            Kind::QueueAdded(queue) => Self::QueueAdded(Codec::from_record(queue)?),
            Kind::QueueRemoved(queue) => Self::QueueRemoved(Codec::from_record(queue)?),
            Kind::BindingAdded(binding) => Self::BindingAdded(Codec::from_record(binding)?),
            Kind::BindingRemoved(binding) => Self::BindingRemoved(Codec::from_record(binding)?),
            Kind::Horizon(index) => Self::Horizon(CatalogIndex(index)),
        })
    }
}

impl Codec for User {
    type Record = pb::User;

    fn to_record(&self) -> pb::User {
        let Self { id, ref name, ref password, loopback_only } = *self;
        let algorithm = match password.algorithm {
            HashAlgorithm::Sha256 => Algorithm::Sha256,
            HashAlgorithm::Sha512 => Algorithm::Sha512,
        };
        pb::User { id, name: name.to_vec(), algorithm: algorithm.into(), hash: password.hash.to_vec(), loopback_only }
    }

    fn from_record(pb::User { id, name, algorithm, hash, loopback_only }: pb::User) -> Option<Self> {
        let algorithm = match algorithm.try_into().ok()? {
            Algorithm::Sha256 => HashAlgorithm::Sha256,
            Algorithm::Sha512 => HashAlgorithm::Sha512,
        };
        Some(Self { id, name: name.into(), password: PasswordHash { algorithm, hash: hash.into() }, loopback_only })
    }
}

impl Codec for Exchange {
    type Record = pb::Exchange;

    fn to_record(&self) -> pb::Exchange {
        let Self { id, vhost, ref name, kind, durable, auto_delete, internal, ref arguments, .. } = *self;
        let (name, kind, arguments) = (name.clone(), kind.name().into(), arguments.clone());
        let declared = DeclareExchange { vhost, name, kind, durable, auto_delete, internal, arguments };
        pb::Exchange { id: id.0, declared: Some(declared.to_record()) }
    }

    fn from_record(record: pb::Exchange) -> Option<Self> {
        DeclareExchange::from_record(record.declared?)?.define(ExchangeId(record.id)).ok()
    }
}

impl Codec for Owner {
    type Record = pb::Owner;

    fn to_record(&self) -> pb::Owner {
        pb::Owner { session: self.session.0, connection: self.connection }
    }

    fn from_record(record: pb::Owner) -> Option<Self> {
        Some(Self { session: SessionId(record.session), connection: record.connection })
    }
}

impl Codec for Queue {
    type Record = pb::Queue;

    fn to_record(&self) -> pb::Queue {
        pb::Queue {
            id: self.id.0,
            vhost: self.vhost.0,
            name: self.name.to_vec(),
            durable: self.durable,
            auto_delete: self.auto_delete,
            owner: self.owner.as_ref().map(Owner::to_record),
            arguments: self.arguments.to_vec(),
            partition: self.partition.0,
            moving: self.moving.as_ref().map(Codec::to_record),
            pinned: self.pinned.as_ref().map(Codec::to_record),
        }
    }

    fn from_record(record: pb::Queue) -> Option<Self> {
        Some(Self {
            id: QueueId(record.id),
            vhost: VhostId(record.vhost),
            name: record.name.into(),
            durable: record.durable,
            auto_delete: record.auto_delete,
            owner: record.owner.and_then(Owner::from_record),
            settings: QueueSettings::from_arguments(&record.arguments),
            arguments: record.arguments.into(),
            partition: PartitionId(record.partition),
            moving: optional(record.moving)?,
            pinned: optional(record.pinned)?,
        })
    }
}

impl Codec for Binding {
    type Record = pb::Binding;

    fn to_record(&self) -> pb::Binding {
        let (destination, to_exchange) = match self.destination {
            Destination::Queue(queue) => (queue.0, false),
            Destination::Exchange(exchange) => (exchange.0, true),
        };
        let (key, arguments) = (self.key.to_vec(), self.arguments.to_vec());
        pb::Binding { id: self.id.0, source: self.source.0, destination, to_exchange, key, arguments }
    }

    fn from_record(record: pb::Binding) -> Option<Self> {
        Some(Self {
            id: BindingId(record.id),
            source: ExchangeId(record.source),
            destination: match record.to_exchange {
                false => Destination::Queue(QueueId(record.destination)),
                true => Destination::Exchange(ExchangeId(record.destination)),
            },
            key: record.key.into(),
            arguments: record.arguments.into(),
        })
    }
}
