//! What a node's agent and the leader say to each other: over gRPC, or by pointer within one process.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tonic::{Response, Status, Streaming};
use warren_proto::CatalogIndex;

use super::clerk::Clerk;
use crate::codec::pb::catalog_client::CatalogClient;
use crate::codec::pb::catalog_server::{Catalog, CatalogServer};
use crate::codec::{Assembler, Codec, parts, pb};
use crate::grpc::{Dialer, MAX_MESSAGE_BYTES};
use crate::{ClusterId, Registration, Report, Request, Update, Verdict, Voter};

/// The version of this conversation. A node with another is refused.
pub(super) const VERSION: u32 = 2;

/// Messages on their way in each direction. At the limit, the sender waits.
const MAX_IN_FLIGHT: usize = 64;

/// From a node to a voter.
#[derive(Debug)]
#[allow(missing_docs, reason = "others only carry it")]
pub enum Up {
    /// The first message.
    Hello(Box<Hello>),
    /// Asks for a [`Down::Grant`], and names the index of the node's oldest batch.
    Renew { sent_ms: u64, oldest: CatalogIndex, reports: Vec<Report> },
    /// The index of the node's oldest batch, between renewals, while a move waits for the horizon.
    Oldest(CatalogIndex),
    /// A front's feed has reached this index.
    Acknowledge(CatalogIndex),
    /// Asks for [`Down::Verdicts`]. Only one is open at a time.
    Submit { serial: u64, requests: Vec<Request> },
    /// Ends the session, and then the conversation.
    Leave,
}

#[derive(Debug)]
pub struct Hello {
    pub(crate) version: u32,
    pub(crate) registration: Registration,
    /// Where the node's feed is, once it has begun.
    pub(crate) position: Option<(ClusterId, CatalogIndex)>,
    /// Set if it has the catalog role.
    pub(crate) member: Option<Member>,
}

/// A node's claim to a seat in the catalog's Raft group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub(crate) id: u64,
    pub(crate) address: String,
    /// Its directory had been part of a group when the node started.
    pub(crate) veteran: bool,
}

/// From a voter to a node. A grant or a verdict follows every update that was made before it.
#[derive(Debug)]
#[allow(missing_docs, reason = "others only carry it")]
pub enum Down {
    Update(Arc<Update>),
    /// Nothing yet, but the leader is there.
    Alive,
    /// A lease that counts from when it was asked for, and how often the session has expired.
    Grant {
        sent_ms: u64,
        expiries: u64,
    },
    Verdicts(Vec<Verdict>),
    /// The voter with this name leads.
    Redirect(String),
    /// Who votes now, which the node's topology may not say.
    Voters(Vec<Voter>),
    /// The node is being removed and holds nothing any more, so it should stop.
    Dismissed,
    /// This node can never be served, and this is why.
    Refused(String),
}

/// The way to a voter.
#[derive(Clone)]
pub enum Route {
    /// It is in this process.
    Local(Arc<Clerk>),
    /// It is elsewhere, and this carries a conversation there: over gRPC, or a simulated network.
    Remote(Arc<dyn Fn(mpsc::Receiver<Up>) -> BoxStream<'static, Down> + Send + Sync>),
}

impl Route {
    pub(super) fn dialing(dialer: Dialer) -> Self {
        Self::Remote(Arc::new(move |ups| stream::once(call(dialer.clone(), ups)).flatten().boxed()))
    }

    /// Starts a conversation. The stream ends when the voter cannot be reached, or goes away.
    pub fn open(&self) -> (mpsc::Sender<Up>, BoxStream<'static, Down>) {
        let (up, ups) = mpsc::channel(MAX_IN_FLIGHT);
        let downs = match self {
            Self::Local(voter) => converse(voter.clone(), received(ups).boxed()).boxed(),
            Self::Remote(carry) => carry(ups),
        };
        (up, downs)
    }
}

async fn call(dialer: Dialer, ups: mpsc::Receiver<Up>) -> BoxStream<'static, Down> {
    let mut client = CatalogClient::new(dialer.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    match client.attend(encoded(ups)).await {
        Ok(reply) => {
            let mut assembler = Assembler::default();
            decoded(reply.into_inner(), move |record| assembler.take(record)).boxed()
        }
        Err(error) => {
            tracing::debug!("cannot reach the catalog at {}: {error}", dialer.address);
            stream::empty().boxed()
        }
    }
}

/// Runs the voter's side as a task, which ends when either stream does.
fn converse(voter: Arc<Clerk>, ups: BoxStream<'static, Up>) -> impl Stream<Item = Down> {
    let (down, downs) = mpsc::channel(MAX_IN_FLIGHT);
    tokio::spawn(async move {
        tokio::select! {
            _ = voter.attend(ups, &down) => {}
            () = down.closed() => {}
        }
    });
    received(downs)
}

fn received<T>(mut receiver: mpsc::Receiver<T>) -> impl Stream<Item = T> {
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

fn encoded(ups: mpsc::Receiver<Up>) -> impl Stream<Item = pb::Up> + Send + 'static {
    received(ups).map(|up| up.to_record())
}

/// Ends at the first record that does not arrive or makes no sense.
fn decoded<R, T>(records: Streaming<R>, mut decode: impl FnMut(R) -> Option<T>) -> impl Stream<Item = T> {
    records.scan((), move |(), record| std::future::ready(record.ok().and_then(&mut decode)))
}

/// The service by which other nodes reach a voter.
pub(super) fn catalog_service(voter: Arc<Clerk>) -> CatalogServer<Remote> {
    CatalogServer::new(Remote(voter)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(super) struct Remote(Arc<Clerk>);

#[tonic::async_trait]
impl Catalog for Remote {
    type AttendStream = BoxStream<'static, Result<pb::Down, Status>>;

    async fn attend(&self, request: tonic::Request<Streaming<pb::Up>>) -> Result<Response<Self::AttendStream>, Status> {
        let downs = converse(self.0.clone(), decoded(request.into_inner(), Up::from_record).boxed());
        Ok(Response::new(downs.flat_map(|down| stream::iter(parts(down))).map(Ok).boxed()))
    }

    async fn operate(&self, request: tonic::Request<pb::Call>) -> Result<Response<pb::Answer>, Status> {
        Ok(Response::new(pb::Answer { kind: self.0.operate(request.into_inner()).await }))
    }
}
