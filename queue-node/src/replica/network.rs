//! Raft's calls to one other member.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, Snapshot};
use warren_proto::NodeId;
use warren_proto::parcel::Lane;
use warren_runtime::unblock;

use super::calls::{Answer, Calls};
use super::log::Log;
use super::storage::Files;
use super::types::{ReplicaId, Types, Vote, position};
use super::wire::{Append, Elect, HandOver, Install, Part, Request, Runs, Verdict, Voted, bytes_of, unique};

/// Bytes of messages that a follower may have been sent and not yet synced. Then its entries wait in the log.
const WINDOW_BYTES: usize = 4 * 1024 * 1024;

/// The same in appends, for when they are small.
pub(super) const WINDOW_APPENDS: usize = 64;

/// A snapshot travels in parts of this size, of which [`WINDOW_PARTS`] may be unanswered.
const PART_BYTES: usize = 256 * 1024;
const WINDOW_PARTS: usize = 8;

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

pub(super) struct Network {
    pub calls: Calls,
    pub log: Log,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: ReplicaId, node: &NodeId) -> Peer {
        Peer { node: *node, id, lane: Lane::Data, calls: self.calls.clone(), log: self.log.clone() }
    }

    async fn new_heartbeat_client(&mut self, id: ReplicaId, node: &NodeId) -> Peer {
        Peer { lane: Lane::Insight, ..self.new_client(id, node).await }
    }
}

pub(super) struct Peer {
    node: NodeId,
    id: ReplicaId,
    /// The lane of its appends.
    lane: Lane,
    calls: Calls,
    log: Log,
}

fn unreachable(why: &str) -> Unreachable<Types> {
    Unreachable::new(&io::Error::other(why))
}

fn unanswered() -> Unreachable<Types> {
    unreachable("it did not answer")
}

impl Peer {
    fn call(&self, request: Request, lane: Lane) -> Answer {
        self.calls.call((self.node, self.id), Some(request), Runs::new(), lane)
    }

    async fn elect(&self, request: VoteRequest<Types>, trial: bool) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let sponsor = request.leadership_transfer_from.map(Into::into);
        let elect = Elect { vote: request.vote.into(), last: request.last_log_id.into(), sponsor, trial };
        match self.call(Request::Elect(elect), Lane::Insight).await {
            Ok(Verdict::Voted(Voted { vote, last, granted })) => {
                Ok(VoteResponse::new(Vote::from(vote), last.into(), granted))
            }
            _ => Err(unanswered().into()),
        }
    }

    /// Gives the receiver's vote.
    async fn send_snapshot(&self, vote: Vote, snapshot: SnapshotOf<Types, Files>) -> Option<Vote> {
        let Snapshot { meta, snapshot: files } = snapshot;
        let (commit, errand) = files?;
        let (errand, sending, mut window) = (Arc::new(errand), unique(), VecDeque::new());
        self.call(Request::Part(Part { sending, ..Part::default() }), Lane::Data).await.ok()?;
        self.log.safe(commit).await.ok()?;
        for (name, size) in errand.files() {
            for offset in (0..size).step_by(PART_BYTES) {
                let (errand, file) = (errand.clone(), name.clone());
                let read = unblock(move || errand.read(&file, offset, PART_BYTES.min((size - offset) as usize)));
                let bytes = read.await.ok()?.inspect_err(|error| self.suspect(error)).ok()?;
                window.push_back(
                    self.call(Request::Part(Part { sending, name: name.clone(), offset, bytes }), Lane::Data),
                );
                if window.len() == WINDOW_PARTS {
                    window.pop_front()?.await.ok()?;
                }
            }
        }
        for answer in window {
            answer.await.ok()?;
        }
        drop(errand);
        let install = Install { sending, vote: vote.into(), last: meta.last_log_id.into() };
        match self.call(Request::Install(install), Lane::Data).await.ok()? {
            Verdict::Done(last) => self.log.lock().set_matched(vote, self.id, last.into()),
            Verdict::HigherVote(higher) => return Some(higher.into()),
            Verdict::Unsound(cause) => {
                self.suspect(&cause.escape_debug());
                return None;
            }
            Verdict::Conflict(_) | Verdict::Voted(_) => return None,
        }
        Some(vote)
    }

    fn suspect(&self, cause: &dyn std::fmt::Display) {
        let mut state = self.log.lock();
        if !state.is_suspect() {
            state.suspected_at = Some(tokio::time::Instant::now());
            tracing::warn!("a copy of this replica has failed, so another is asked to lead and send one: {cause}");
        }
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Peer {
    async fn vote(&mut self, ask: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect(ask, false).await
    }

    async fn pre_vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.elect(ask, true).await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) = ((*request.from_leader()).into(), request.last_log_id().copied().into());
        let hand_over = HandOver { vote, last, successor: *request.to_node_id() };
        // It follows the entries that it names, for which the successor would wait only a moment.
        self.call(Request::HandOver(hand_over), Lane::Data).await.map_err(|_| unanswered())?;
        Ok(Ok(()))
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = Files;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Files>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.send_snapshot(vote, snapshot) => Ok(SnapshotResponse::new(vote.ok_or_else(unanswered)?)),
        }
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let mut pipe = Pipe { peer: self, requests: Some(requests), started: false, flying: VecDeque::new(), bytes: 0 };
        std::future::ready(Ok(stream::poll_fn(move |context| pipe.poll(context)).boxed())).boxed()
    }
}

/// Sends appends as far as the window allows, without waiting for the answers to earlier ones.
struct Pipe<'a, S> {
    peer: &'a Peer,
    /// Until they end.
    requests: Option<S>,
    started: bool,
    flying: VecDeque<(Answer, Vote, usize)>,
    bytes: usize,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipe<'_, S> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Appended>> {
        while self.bytes < WINDOW_BYTES
            && self.flying.len() < WINDOW_APPENDS
            && let Some(requests) = &mut self.requests
            && let Poll::Ready(request) = requests.poll_next_unpin(context)
        {
            match request.map(|request| self.send(request)) {
                Some(Ok(())) => {}
                Some(Err(error)) => return self.end(error),
                None => self.requests = None,
            }
        }
        let Some((answer, vote, bytes)) = self.flying.front_mut() else {
            return if self.requests.is_some() { Poll::Pending } else { Poll::Ready(None) };
        };
        let Some(result) = ready!(answer.poll_unpin(context)).ok().and_then(Verdict::appended) else {
            return self.end(unanswered());
        };
        if let Ok(matched) = result {
            self.peer.log.lock().set_matched(*vote, self.peer.id, position(matched));
        }
        self.bytes -= *bytes;
        self.flying.pop_front();
        Poll::Ready(Some(Ok(result)))
    }

    fn end(&mut self, error: Unreachable<Types>) -> Poll<Option<Appended>> {
        (self.requests, self.bytes) = (None, 0);
        self.flying.clear();
        Poll::Ready(Some(Err(error.into())))
    }

    fn send(&mut self, request: AppendEntriesRequest<Types>) -> Result<(), Unreachable<Types>> {
        let (Peer { node, id, lane, calls, log }, vote) = (self.peer, request.vote);
        let state = log.lock();
        // Raft purges nothing that a stream has yet to send, so a follower that never catches up must lose its stream.
        if *lane == Lane::Data && position(request.prev_log_id).index < state.abandoned {
            return Err(unreachable("it is too far behind"));
        }
        // This would only say that more is committed, and the next append or heartbeat says so soon enough.
        if std::mem::replace(&mut self.started, true) && request.entries.is_empty() {
            return Ok(());
        }
        let (append, runs) = Append::new(request, &state, *id);
        let bytes = bytes_of(&runs);
        self.flying.push_back((calls.call((*node, *id), Some(Request::Append(append)), runs, *lane), vote, bytes));
        self.bytes += bytes;
        Ok(())
    }
}
