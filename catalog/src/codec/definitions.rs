use std::sync::Arc;

use warren_proto::{CatalogIndex, PartitionId, QueueId, SessionId, Timestamp, VhostId};

use super::pb::change::{Kind, NumberedSetting};
use super::pb::queue::FormerTtl;
use super::{Codec, from_records, optional, pb, to_records};
use crate::{
    Applied, Binding, BindingId, Change, DeclareExchange, Destination, Exchange, ExchangeId, Owner, Queue,
    QueueSettings, Setting, Update,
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
        let numbered = |&id, setting: &Setting| NumberedSetting { id, setting: Some(setting.to_record()) };
        let kind = match self {
            Self::VhostSet(vhost) => Kind::VhostSet(vhost.to_record()),
            Self::VhostRemoved(vhost) => Kind::VhostRemoved(vhost.to_record()),
            Self::SettingSet(id, setting) => Kind::SettingSet(numbered(id, setting)),
            Self::SettingRemoved(id, setting) => Kind::SettingRemoved(numbered(id, setting)),
            Self::UserRemoved(user) => Kind::UserRemoved(user.to_record()),
            Self::UserSet(user) => Kind::UserSet(user.to_record()),
            Self::NodeSet(node) => Kind::NodeSet(node.to_record()),
            Self::NodeRemoved(node) => Kind::NodeRemoved(node.to_record()),
            Self::PartitionSet(partition) => Kind::PartitionSet(partition.to_record()),
            Self::PartitionRemoved(partition) => Kind::PartitionRemoved(partition.to_record()),
            Self::QueueChanged { before, after } => Kind::QueueChanged(pb::change::QueueChanged {
                before: Some(before.to_record()),
                after: Some(after.to_record()),
            }),
            Self::ExchangeAdded(exchange) => Kind::ExchangeAdded(exchange.to_record()),
            Self::ExchangeChanged { before, after } => Kind::ExchangeChanged(pb::change::ExchangeChanged {
                before: Some(before.to_record()),
                after: Some(after.to_record()),
            }),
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
            Kind::VhostSet(vhost) => Self::VhostSet(Codec::from_record(vhost)?),
            Kind::VhostRemoved(vhost) => Self::VhostRemoved(Codec::from_record(vhost)?),
            Kind::SettingSet(it) => Self::SettingSet(it.id, Codec::from_record(it.setting?)?),
            Kind::SettingRemoved(it) => Self::SettingRemoved(it.id, Codec::from_record(it.setting?)?),
            Kind::UserRemoved(user) => Self::UserRemoved(Codec::from_record(user)?),
            Kind::UserSet(user) => Self::UserSet(Codec::from_record(user)?),
            Kind::NodeSet(node) => Self::NodeSet(Codec::from_record(node)?),
            Kind::NodeRemoved(node) => Self::NodeRemoved(Codec::from_record(node)?),
            Kind::PartitionSet(partition) => Self::PartitionSet(Codec::from_record(partition)?),
            Kind::PartitionRemoved(partition) => Self::PartitionRemoved(Codec::from_record(partition)?),
            Kind::QueueChanged(it) => {
                Self::QueueChanged { before: Codec::from_record(it.before?)?, after: Codec::from_record(it.after?)? }
            }
            Kind::ExchangeAdded(exchange) => Self::ExchangeAdded(Codec::from_record(exchange)?),
            Kind::ExchangeChanged(it) => {
                Self::ExchangeChanged { before: Codec::from_record(it.before?)?, after: Codec::from_record(it.after?)? }
            }
            Kind::ExchangeRemoved(exchange) => Self::ExchangeRemoved(Codec::from_record(exchange)?),
            Kind::QueueAdded(queue) => Self::QueueAdded(Codec::from_record(queue)?),
            Kind::QueueRemoved(queue) => Self::QueueRemoved(Codec::from_record(queue)?),
            Kind::BindingAdded(binding) => Self::BindingAdded(Codec::from_record(binding)?),
            Kind::BindingRemoved(binding) => Self::BindingRemoved(Codec::from_record(binding)?),
            Kind::Horizon(index) => Self::Horizon(CatalogIndex(index)),
        })
    }
}

impl Codec for Applied {
    type Record = pb::Applied;

    fn to_record(&self) -> pb::Applied {
        let Self { policy, operator_policy, definition } = self.clone();
        pb::Applied { policy, operator_policy, definition: definition.into() }
    }

    fn from_record(pb::Applied { policy, operator_policy, definition }: pb::Applied) -> Option<Self> {
        Some(Self { policy, operator_policy, definition: definition.into() })
    }
}

impl Codec for Exchange {
    type Record = pb::Exchange;

    fn to_record(&self) -> pb::Exchange {
        let Self { id, vhost, ref name, kind, durable, auto_delete, internal, ref arguments, .. } = *self;
        let (name, kind, arguments) = (name.clone(), kind.name().into(), arguments.clone());
        let declared = DeclareExchange { vhost, name, kind, durable, auto_delete, internal, arguments };
        pb::Exchange {
            id: id.0,
            declared: Some(declared.to_record()),
            policies: self.policies.as_ref().map(Codec::to_record),
        }
    }

    fn from_record(record: pb::Exchange) -> Option<Self> {
        DeclareExchange::from_record(record.declared?)?.define(ExchangeId(record.id), optional(record.policies)?).ok()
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
            policies: self.policies.as_ref().map(Codec::to_record),
            former_ttls: self.former_ttls.iter().map(|(until, ttl_ms)| FormerTtl { until: until.0, ttl_ms }).collect(),
        }
    }

    fn from_record(record: pb::Queue) -> Option<Self> {
        let policies: Option<Arc<Applied>> = optional(record.policies)?;
        Some(Self {
            id: QueueId(record.id),
            vhost: VhostId(record.vhost),
            name: record.name.into(),
            durable: record.durable,
            auto_delete: record.auto_delete,
            owner: record.owner.and_then(Owner::from_record),
            settings: QueueSettings::new(&record.arguments, policies.as_deref()),
            policies,
            former_ttls: record.former_ttls.iter().map(|it| (Timestamp(it.until), it.ttl_ms)).collect(),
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
        let (destination, to_exchange) = self.destination.to_parts();
        let (key, arguments) = (self.key.to_vec(), self.arguments.to_vec());
        pb::Binding { id: self.id.0, source: self.source.0, destination, to_exchange, key, arguments }
    }

    fn from_record(record: pb::Binding) -> Option<Self> {
        Some(Self {
            id: BindingId(record.id),
            source: ExchangeId(record.source),
            destination: Destination::from_parts(record.destination, record.to_exchange),
            key: record.key.into(),
            arguments: record.arguments.into(),
        })
    }
}
