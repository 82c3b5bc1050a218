//! Both ends of the calls between members.

use std::collections::BTreeMap;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{NodeInfo, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use tokio::sync::Mutex;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};
use warren_transport::ClusterKey;

use super::caution::last_of;
use super::pb::append_reply::Result as Appended;
use super::pb::member_client::MemberClient;
use super::pb::member_server::{Member, MemberServer};
use super::records::required;
use super::{Caution, Machine, Raft, Rows, Types, pb};
use crate::grpc::{Dialer, MAX_MESSAGE_BYTES};

/// A snapshot travels in parts of about this size.
const PART_BYTES: usize = 256 * 1024;

/// How the group's other members are reached.
#[derive(Clone)]
pub(crate) struct Peers {
    /// None if there can be no others.
    pub(crate) key: Option<ClusterKey>,
    /// Those that the topology names. Any other is reached where it said that it is.
    pub(crate) addresses: BTreeMap<String, String>,
}

impl Peers {
    pub(super) fn dial(&self, name: &str, address: &str) -> Option<MemberClient<Channel>> {
        let address = self.addresses.get(name).map_or(address, String::as_str);
        Some(MemberClient::new(Dialer { key: self.key.clone()?, address: address.into() }.channel()))
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    /// Each call makes a connection of its own, so heartbeats never wait behind entries or a snapshot.
    async fn new_client(&mut self, id: u64, node: &NodeInfo) -> Peer {
        Peer { id, client: self.dial(&node.data, &node.raft_addr) }
    }
}

pub(crate) struct Peer {
    id: u64,
    client: Option<MemberClient<Channel>>,
}

impl Peer {
    fn client(&mut self) -> Result<&mut MemberClient<Channel>, Unreachable<Types>> {
        self.client.as_mut().ok_or_else(|| unreachable(Status::not_found("this node is in no cluster")))
    }

    async fn elect(
        &mut self,
        request: VoteRequest<Types>,
        trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = pb::VoteRequest {
            to: self.id,
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            transfer_from: request.leadership_transfer_from.map(Into::into),
            trial,
        };
        let reply = self.client()?.elect(request).await.map_err(unreachable)?.into_inner();
        let vote = VoteOf::<Types>::from(required(reply.vote).map_err(unreachable)?);
        Ok(VoteResponse::new(vote, reply.last.map(Into::into), reply.granted))
    }
}

fn unreachable(error: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Rows;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let request = pb::AppendRequest {
            to: self.id,
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.client()?.append(request).await.map_err(unreachable)?.into_inner().result {
            None => Ok(None),
            Some(Appended::Matched(id)) => Ok(Some(id.into())),
            Some(Appended::Conflict(id)) => Err(AppendError::Conflict { log_id: id.into(), hint: None }),
            Some(Appended::HigherVote(vote)) => Err(AppendError::HigherVote(vote.into())),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = pb::HandOverRequest {
            to: self.id,
            from: Some((*request.from_leader()).into()),
            heir: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        self.client()?.hand_over(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Rows>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let end =
            pb::snapshot_part::End { to: self.id, vote: Some(vote.into()), checkpoint: Some((&snapshot.meta).into()) };
        let parts = futures_util::stream::iter(Parts { rows: snapshot.snapshot, end: Some(end) });
        tokio::select! {
            reply = self.client()?.install(parts) => Ok(SnapshotResponse::new(reply.map_err(unreachable)?.into_inner().into())),
            closed = cancel => Err(closed.into()),
        }
    }
}

/// Cuts a snapshot up. It stops short of the end if a row cannot be read.
struct Parts {
    rows: Rows,
    end: Option<pb::snapshot_part::End>,
}

impl Iterator for Parts {
    type Item = pb::SnapshotPart;

    fn next(&mut self) -> Option<pb::SnapshotPart> {
        let (end, mut rows, mut bytes) = (self.end.take()?, Vec::new(), 0);
        while bytes < PART_BYTES {
            let Some(row) = self.rows.next() else { return Some(pb::SnapshotPart { rows, end: Some(end) }) };
            let ((table, key), value) =
                row.inspect_err(|error| tracing::error!("cannot read a checkpoint: {error}")).ok()?;
            bytes += value.len();
            rows.push(pb::snapshot_part::Row { table: table.into(), key, value });
        }
        self.end = Some(end);
        Some(pb::SnapshotPart { rows, end: None })
    }
}

/// The service by which other members reach this one.
pub(crate) fn member_service<M: Machine>(id: u64, raft: Raft<M>, caution: Caution) -> MemberServer<Local<M>> {
    MemberServer::new(Local { id, raft, caution, ballot: Mutex::default() })
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(crate) struct Local<M: Machine> {
    id: u64,
    raft: Raft<M>,
    caution: Caution,
    /// Candidates are answered in turn, so that a trial never overtakes the vote that would end their election.
    ballot: Mutex<()>,
}

impl<M: Machine> Local<M> {
    fn check_addressee(&self, to: u64) -> Result<(), Status> {
        if to == self.id { Ok(()) } else { Err(Status::not_found("this node has another data directory now")) }
    }
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl<M: Machine> Member for Local<M> {
    async fn identify(&self, _: Request<pb::Nothing>) -> Result<Response<pb::Identity>, Status> {
        let initialized = self.raft.is_initialized().await.map_err(stopped)?;
        let last = last_of(&self.raft).await.map(Into::into);
        Ok(Response::new(pb::Identity { id: self.id, initialized, last }))
    }

    async fn append(&self, request: Request<pb::AppendRequest>) -> Result<Response<pb::AppendReply>, Status> {
        let request = request.into_inner();
        self.check_addressee(request.to)?;
        let request = AppendEntriesRequest {
            vote: required(request.vote)?.into(),
            prev_log_id: request.previous.map(Into::into),
            entries: request.entries.into_iter().map(pb::Entry::read).collect::<Result<_, _>>()?,
            leader_commit: request.committed.map(Into::into),
        };
        let result = match self.raft.append_entries(request).await.map_err(stopped)? {
            Ok(matched) => matched.map(|id| Appended::Matched(id.into())),
            Err(AppendError::Conflict { log_id, .. }) => Some(Appended::Conflict(log_id.into())),
            Err(AppendError::HigherVote(vote)) => Some(Appended::HigherVote(vote.into())),
        };
        Ok(Response::new(pb::AppendReply { result }))
    }

    async fn elect(&self, request: Request<pb::VoteRequest>) -> Result<Response<pb::VoteReply>, Status> {
        let pb::VoteRequest { to, vote, last, transfer_from, trial } = request.into_inner();
        self.check_addressee(to)?;
        let request = VoteRequest {
            vote: required(vote)?.into(),
            last_log_id: last.map(Into::into),
            leadership_transfer_from: transfer_from.map(Into::into),
        };
        if transfer_from.is_none() && !self.caution.may_support(request.last_log_id).await {
            return Err(Status::failed_precondition("another voter has a longer log"));
        }
        let _in_turn = self.ballot.lock().await;
        let reply = if trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
        let VoteResponse { vote, vote_granted: granted, last_log_id } = reply.map_err(stopped)?;
        Ok(Response::new(pb::VoteReply { vote: Some(vote.into()), granted, last: last_log_id.map(Into::into) }))
    }

    async fn hand_over(&self, request: Request<pb::HandOverRequest>) -> Result<Response<pb::Nothing>, Status> {
        let pb::HandOverRequest { to, from, heir, last } = request.into_inner();
        self.check_addressee(to)?;
        let request = TransferLeaderRequest::new(required(from)?.into(), heir, last.map(Into::into));
        self.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(pb::Nothing {}))
    }

    async fn install(&self, request: Request<Streaming<pb::SnapshotPart>>) -> Result<Response<pb::Vote>, Status> {
        let (mut parts, mut rows) = (request.into_inner(), Vec::new());
        let end = loop {
            let part = required(parts.message().await?)?;
            rows.extend(part.rows);
            if let Some(end) = part.end {
                break end;
            }
        };
        self.check_addressee(end.to)?;
        let rows = rows.into_iter().map(|row| Ok(((required(u8::try_from(row.table).ok())?, row.key), row.value)));
        let snapshot = Snapshot { meta: required(end.checkpoint)?.read()?, snapshot: Box::new(rows) as Rows };
        let reply = self.raft.install_full_snapshot(required(end.vote)?.into(), snapshot).await.map_err(stopped)?;
        Ok(Response::new(reply.vote.into()))
    }
}
