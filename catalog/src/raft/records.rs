//! `openraft`'s types as the records of `proto/raft.proto`.

use std::collections::BTreeMap;
use std::io;

use openraft::type_config::alias::{EntryOf, MembershipOf, SnapshotMetaOf};
use openraft::{Entry, EntryPayload, LogId, Membership, NodeInfo, SnapshotMeta, StoredMembership, Vote};

use super::{Payload, Types, pb};

type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, u64>;

impl From<Vote<LeaderId>> for pb::Vote {
    fn from(vote: Vote<LeaderId>) -> Self {
        Self { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<pb::Vote> for Vote<LeaderId> {
    fn from(vote: pb::Vote) -> Self {
        Vote { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.committed }
    }
}

impl From<LogId<LeaderId>> for pb::LogId {
    fn from(id: LogId<LeaderId>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<pb::LogId> for LogId<LeaderId> {
    fn from(id: pb::LogId) -> Self {
        LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl From<&MembershipOf<Types>> for pb::Membership {
    fn from(membership: &MembershipOf<Types>) -> Self {
        use pb::membership::{Named, Voters};
        let configs = membership.get_joint_config().iter().map(|ids| Voters { ids: ids.iter().copied().collect() });
        let members = membership.nodes().map(|(&id, node)| Named {
            id,
            name: node.data.clone(),
            address: node.raft_addr.clone(),
        });
        Self { configs: configs.collect(), members: members.collect() }
    }
}

impl pb::Membership {
    fn read(self) -> io::Result<MembershipOf<Types>> {
        let configs = self.configs.into_iter().map(|voters| voters.ids.into_iter().collect()).collect();
        let members: BTreeMap<_, _> =
            self.members.into_iter().map(|it| (it.id, NodeInfo::new(it.address, it.name))).collect();
        Membership::new(configs, members).map_err(io::Error::other)
    }
}

impl From<EntryOf<Types>> for pb::Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(Payload(command)) => Some(pb::entry::Payload::Command(command)),
            EntryPayload::Membership(membership) => Some(pb::entry::Payload::Membership((&membership).into())),
        };
        Self { id: Some(entry.log_id.into()), payload }
    }
}

impl pb::Entry {
    pub(super) fn index(&self) -> u64 {
        self.id.map_or(0, |id| id.index)
    }

    pub(super) fn read(self) -> io::Result<EntryOf<Types>> {
        let payload = match self.payload {
            None => EntryPayload::Blank,
            Some(pb::entry::Payload::Command(command)) => EntryPayload::Normal(Payload(command)),
            Some(pb::entry::Payload::Membership(membership)) => EntryPayload::Membership(membership.read()?),
        };
        Ok(Entry { log_id: required(self.id)?.into(), payload })
    }
}

impl From<&SnapshotMetaOf<Types>> for pb::Checkpoint {
    fn from(meta: &SnapshotMetaOf<Types>) -> Self {
        Self {
            applied: meta.last_log_id.map(Into::into),
            membership_id: meta.last_membership.log_id().map(Into::into),
            membership: Some(meta.last_membership.membership().into()),
        }
    }
}

impl pb::Checkpoint {
    pub(super) fn read(self) -> io::Result<SnapshotMetaOf<Types>> {
        let last_membership =
            StoredMembership::new(self.membership_id.map(Into::into), required(self.membership)?.read()?);
        Ok(SnapshotMeta { last_log_id: self.applied.map(Into::into), last_membership })
    }
}

pub(super) fn required<T>(field: Option<T>) -> io::Result<T> {
    field.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a Raft record lacks a field"))
}
