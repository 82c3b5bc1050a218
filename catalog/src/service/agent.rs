//! Every node's side of the conversation: it finds the leader, fills the feed, renews the lease, and submits requests.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use warren_proto::CatalogIndex;

use super::conversation::{Down, Hello, Route, Up, VERSION};
use crate::client::Pins;
use crate::{
    Client, ClusterId, Cursor, Feed, LEASE, Lease, RENEW_EVERY, Registration, Request, Submission, Update, Verdict,
};

/// A node gives up this much of its lease, in case its clock runs slower than the leader's.
const DRIFT_ALLOWANCE: Duration = Duration::from_millis(250);

/// Renewals in a row that may pass without a word from a voter, before the next voter is tried.
const MAX_SILENT_RENEWALS: u32 = 2;

/// The pause between attempts doubles from the first to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

/// Requests, and bytes of their arguments, that share one log entry and one sync. The rest wait for the next.
const MAX_BATCH_REQUESTS: usize = 128;
const MAX_BATCH_BYTES: usize = 256 * 1024;

/// A node's link to the catalog.
pub struct Agent {
    pub(super) own: Registration,
    /// This node's Raft id, if it votes.
    pub(super) member: Option<u64>,
    pub(super) voters: Vec<(String, Route)>,
    pub(super) feed: Feed,
    pub(super) lease: Lease,
    pub(super) pins: Pins,
    pub(super) submissions: mpsc::Receiver<Submission>,
    pub(super) stopping: watch::Receiver<bool>,
    pub(super) progress: Progress,
}

/// What outlasts a conversation.
#[derive(Default)]
pub(super) struct Progress {
    position: Option<(ClusterId, CatalogIndex)>,
    /// The open batch, which is sent again under the same serial until it is answered.
    serial: u64,
    requests: Vec<Request>,
    replies: Vec<oneshot::Sender<Verdict>>,
}

/// How a conversation ended.
enum End {
    Lost { was_served: bool },
    Redirected(String),
    Refused(String),
    Left,
}

impl Agent {
    /// An agent that may ask these voters, with the client that it serves and the start of its feed. It leaves when
    /// `stopping` turns true.
    pub fn new(
        own: Registration,
        voters: Vec<(String, Route)>,
        stopping: watch::Receiver<bool>,
    ) -> (Self, Client, Cursor) {
        let (feed, lease, progress) = (Feed::default(), Lease::lapsed(), Progress::default());
        let (client, submissions) = Client::new(lease.clone());
        let (cursor, pins) = (feed.cursor(), client.pins());
        (Self { own, member: None, voters, feed, lease, pins, submissions, stopping, progress }, client, cursor)
    }

    /// Runs until the node has left, or has been refused for good.
    pub async fn run(mut self) -> Result<(), String> {
        let (mut voter, mut pause) = (0, RETRY_PAUSES.0);
        loop {
            let next = (voter + 1) % self.voters.len();
            voter = match self.converse(self.voters[voter].1.clone()).await {
                End::Left => return Ok(()),
                End::Refused(why) => return Err(why),
                End::Lost { was_served: false } if *self.stopping.borrow() => return Ok(()),
                End::Redirected(leader) => self.voters.iter().position(|(name, _)| *name == leader).unwrap_or(next),
                End::Lost { was_served } => {
                    if was_served {
                        tracing::warn!("lost the catalog's leader, {:?}", self.voters[voter].0);
                        pause = RETRY_PAUSES.0;
                    }
                    next
                }
            };
            sleep(pause).await;
            pause = RETRY_PAUSES.1.min(pause * 2);
        }
    }

    async fn converse(&mut self, route: Route) -> End {
        // A node that is the whole catalog cannot be cut off from it.
        let is_whole = self.voters.len() == 1 && matches!(route, Route::Local(_));
        let (up, mut downs) = route.open();
        let position = self.progress.position;
        let registration = Registration { returning: position.is_some(), ..self.own.clone() };
        _ = up.send(Up::Hello(Hello { version: VERSION, registration, position, member: self.member })).await;

        let began = Instant::now();
        let mut renewals = interval(RENEW_EVERY);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopping = self.stopping.clone();
        let (mut was_served, mut silent_renewals, mut has_left) = (false, 0, false);
        let mut owed =
            Owed { renewal: false, acknowledgement: true, batch: !self.progress.requests.is_empty(), leave: false };
        loop {
            let is_idle = self.progress.requests.is_empty();
            // Sending is one branch among the others, so that two full channels cannot lock each other.
            tokio::select! {
                biased;
                down = downs.next() => {
                    silent_renewals = 0;
                    match down {
                        None if has_left => return End::Left,
                        None => return End::Lost { was_served },
                        Some(Down::Redirect(leader)) => return End::Redirected(leader),
                        Some(Down::Refused(why)) => return End::Refused(why),
                        Some(Down::Alive) => {}
                        Some(Down::Update(update)) => {
                            self.publish(update);
                            owed.acknowledgement = true;
                        }
                        Some(Down::Verdicts(verdicts)) => self.answer(verdicts),
                        Some(Down::Grant { .. }) if has_left => {}
                        Some(Down::Grant { sent_ms, expiries }) => {
                            let until = began + Duration::from_millis(sent_ms) + LEASE - DRIFT_ALLOWANCE;
                            self.lease.grant((!is_whole).then_some(until), expiries);
                            was_served = true;
                        }
                    }
                }
                Ok(permit) = up.reserve(), if owed.any() => {
                    if let Some(message) = self.next_message(&mut owed, began) {
                        permit.send(message);
                    }
                }
                _ = renewals.tick() => {
                    if silent_renewals >= MAX_SILENT_RENEWALS && !is_whole {
                        return End::Lost { was_served };
                    }
                    silent_renewals += 1;
                    owed.renewal = true;
                }
                Some(first) = self.submissions.recv(), if is_idle && !has_left => {
                    self.gather(first);
                    owed.batch = true;
                }
                _ = stopping.wait_for(|&stopping| stopping), if is_idle && !has_left => {
                    self.lease.revoke();
                    (owed.leave, has_left) = (true, true);
                }
            }
        }
    }

    fn next_message(&self, owed: &mut Owed, began: Instant) -> Option<Up> {
        use std::mem::take;
        let Progress { position, serial, ref requests, .. } = self.progress;
        if take(&mut owed.renewal) {
            Some(Up::Renew { sent_ms: began.elapsed().as_millis() as u64, oldest: self.pins.oldest() })
        } else if take(&mut owed.acknowledgement) {
            position.filter(|_| self.own.roles.front).map(|(_, index)| Up::Acknowledge(index))
        } else if take(&mut owed.batch) {
            Some(Up::Submit { serial, requests: requests.clone() })
        } else {
            take(&mut owed.leave).then_some(Up::Leave)
        }
    }

    fn publish(&mut self, update: Arc<Update>) {
        let known = self.progress.position.map(|(cluster, _)| cluster);
        let cluster = update.snapshot.as_ref().map(|snapshot| snapshot.cluster).or(known);
        self.progress.position = cluster.map(|cluster| (cluster, update.index));
        self.feed.publish(update);
    }

    /// Opens a batch with whatever is waiting.
    fn gather(&mut self, first: Submission) {
        self.progress.serial += 1;
        let (mut next, mut bytes) = (Some(first), 0);
        while let Some((request, reply)) = next {
            bytes += request.arguments().len();
            self.progress.requests.push(request);
            self.progress.replies.push(reply);
            let has_room = self.progress.requests.len() < MAX_BATCH_REQUESTS && bytes < MAX_BATCH_BYTES;
            next = has_room.then(|| self.submissions.try_recv().ok()).flatten();
        }
    }

    fn answer(&mut self, verdicts: Vec<Verdict>) {
        self.progress.requests.clear();
        for (reply, verdict) in self.progress.replies.drain(..).zip(verdicts) {
            _ = reply.send(verdict);
        }
    }
}

/// What is yet to be sent.
struct Owed {
    renewal: bool,
    acknowledgement: bool,
    batch: bool,
    leave: bool,
}

impl Owed {
    fn any(&self) -> bool {
        self.renewal || self.acknowledgement || self.batch || self.leave
    }
}
