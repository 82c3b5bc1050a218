use warren_proto::{QueueId, SessionId, VhostId};

use super::pb::edit::{Kind, SetLimit, SetUser, SetVhost, Tags};
use super::settings::queue_kind;
use super::{Codec, from_records, pb, to_records};
use crate::state::{Job, Sweep};
use crate::{Destination, Edit, ExchangeId, Fault, ImportStep, Limit, Limited, NewPassword, QueueKind, Refusal, User};

impl Codec for Edit {
    type Record = pb::Edit;

    fn to_record(&self) -> pb::Edit {
        let (vhost, kind) = match self.clone() {
            Self::SetVhost { name, description, tags, default_queue_type, creator } => {
                let quorum = default_queue_type.map(|kind| kind == QueueKind::Quorum);
                (name, Kind::SetVhost(SetVhost { description, tags: tags.map(|tags| Tags { tags }), quorum, creator }))
            }
            Self::DeleteVhost(name) => (name, Kind::DeleteVhost(pb::Nothing {})),
            Self::SetUser { name, password, tags } => {
                let keep_password = password == NewPassword::Keep;
                let password = if let NewPassword::Set(hash) = password { Some(hash) } else { None };
                let user = Some(User { tags, ..User::named(&name, password) }.to_record());
                (String::new(), Kind::SetUser(SetUser { user, keep_password }))
            }
            Self::DeleteUser(name) => (String::new(), Kind::DeleteUser(name)),
            Self::SetLimit { of, limit, value } => {
                let (vhost, user) = match of {
                    Limited::Vhost(name) => (name, None),
                    Limited::User(name) => (String::new(), Some(name)),
                };
                (vhost, Kind::SetLimit(SetLimit { user, limit: limit.name().into(), value }))
            }
            Self::Set(setting) => (String::new(), Kind::Set(setting.to_record())),
            Self::Clear(key) => (String::new(), Kind::Clear(key.to_record())),
            Self::Retire(setting) => (String::new(), Kind::Retire(setting.to_record())),
            Self::DeclareExchange { vhost, exchange } => (vhost, Kind::DeclareExchange(exchange.to_record())),
            Self::DeclareQueue { vhost, queue } => (vhost, Kind::DeclareQueue(queue.to_record())),
            Self::Bind { vhost, binding } => (vhost, Kind::Bind(binding.to_record())),
        };
        pb::Edit { vhost, kind: Some(kind) }
    }

    fn from_record(pb::Edit { vhost, kind }: pb::Edit) -> Option<Self> {
        Some(match kind? {
            Kind::SetVhost(SetVhost { description, tags, quorum, creator }) => {
                let (tags, default_queue_type) = (tags.map(|it| it.tags), quorum.map(queue_kind));
                Self::SetVhost { name: vhost, description, tags, default_queue_type, creator }
            }
            Kind::DeleteVhost(_) => Self::DeleteVhost(vhost),
            Kind::SetUser(SetUser { user, keep_password }) => {
                let User { name, password, tags, .. } = Codec::from_record(user?)?;
                let unset = if keep_password { NewPassword::Keep } else { NewPassword::Clear };
                let name = String::from_utf8(name.into()).ok()?;
                Self::SetUser { name, password: password.map_or(unset, NewPassword::Set), tags }
            }
            Kind::DeleteUser(name) => Self::DeleteUser(name),
            Kind::SetLimit(SetLimit { user, limit, value }) => {
                let limit =
                    Limit::named(&limit, Limit::OF_USERS).or_else(|_| Limit::named(&limit, Limit::OF_VHOSTS)).ok()?;
                Self::SetLimit { of: user.map_or(Limited::Vhost(vhost), Limited::User), limit, value }
            }
            Kind::Set(setting) => Self::Set(Codec::from_record(setting)?),
            Kind::Clear(key) => Self::Clear(Codec::from_record(key)?),
            Kind::Retire(setting) => Self::Retire(Codec::from_record(setting)?),
            Kind::DeclareExchange(exchange) => Self::DeclareExchange { vhost, exchange: Codec::from_record(exchange)? },
            Kind::DeclareQueue(queue) => Self::DeclareQueue { vhost, queue: Codec::from_record(queue)? },
            Kind::Bind(binding) => Self::Bind { vhost, binding: Codec::from_record(binding)? },
        })
    }
}

impl Codec for ImportStep {
    type Record = pb::request::ImportStep;

    fn to_record(&self) -> Self::Record {
        match *self {
            Self::Part { ref edits, first, last } => Self::Record { edits: Some(edits.to_vec()), first, last },
            Self::Outcome => Self::Record::default(),
        }
    }

    fn from_record(Self::Record { edits, first, last }: Self::Record) -> Option<Self> {
        Some(edits.map_or(Self::Outcome, |edits| Self::Part { edits: edits.into(), first, last }))
    }
}

impl Codec for Refusal {
    type Record = pb::verdict::Refusal;

    fn to_record(&self) -> Self::Record {
        Self::Record { code: self.code.into(), text: self.text.clone() }
    }

    fn from_record(record: Self::Record) -> Option<Self> {
        Some(Self { code: record.code.try_into().ok()?, text: record.text })
    }
}

impl Codec for Fault {
    type Record = pb::Fault;

    fn to_record(&self) -> pb::Fault {
        pb::Fault { position: self.position as u64, refusal: Some(self.refusal.to_record()) }
    }

    fn from_record(record: pb::Fault) -> Option<Self> {
        Some(Self { position: record.position.try_into().ok()?, refusal: Codec::from_record(record.refusal?)? })
    }
}

impl Codec for (SessionId, Job) {
    type Record = pb::head::Import;

    fn to_record(&self) -> Self::Record {
        let (session, Job { parts, committed, tried, faults }) = self.clone();
        let (parts, faults) = (parts.into(), to_records(&faults));
        Self::Record { session: session.0, parts, committed, tried: tried as u64, faults }
    }

    fn from_record(Self::Record { session, parts, committed, tried, faults }: Self::Record) -> Option<Self> {
        let job = Job { parts: parts.into(), committed, tried: tried.try_into().ok()?, faults: from_records(faults)? };
        Some((SessionId(session), job))
    }
}

impl Codec for (VhostId, Sweep) {
    type Record = pb::head::Sweep;

    fn to_record(&self) -> Self::Record {
        let record = Self::Record { vhost: self.0.0, ..Self::Record::default() };
        let Sweep::Reapply { changed, next } = &self.1 else { return Self::Record { delete: true, ..record } };
        let (next, at_exchanges) = next.to_parts();
        Self::Record { changed: changed.iter().cloned().collect(), next, at_exchanges, ..record }
    }

    fn from_record(Self::Record { vhost, delete, changed, next, at_exchanges }: Self::Record) -> Option<Self> {
        let (changed, next) = (changed.into_iter().collect(), Destination::from_parts(next, at_exchanges));
        Some((VhostId(vhost), if delete { Sweep::Delete } else { Sweep::Reapply { changed, next } }))
    }
}

impl Destination {
    /// Its id, and whether that is an exchange's.
    pub(super) fn to_parts(self) -> (u64, bool) {
        match self {
            Self::Queue(queue) => (queue.0, false),
            Self::Exchange(exchange) => (exchange.0, true),
        }
    }

    pub(super) fn from_parts(id: u64, is_exchange: bool) -> Self {
        if is_exchange { Self::Exchange(ExchangeId(id)) } else { Self::Queue(QueueId(id)) }
    }
}
