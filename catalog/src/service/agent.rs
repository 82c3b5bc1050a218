//! Every node's side of the conversation: it finds the leader, fills the feed, renews the lease, and submits requests.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use warren_proto::CatalogIndex;
use warren_transport::ClusterKey;

use super::conversation::{Down, Hello, Member, Route, Up, VERSION};
use crate::client::{Pins, Reports};
use crate::grpc::Dialer;
use crate::{
    Change, Client, ClusterId, Cursor, Feed, LEASE, Lease, RENEW_EVERY, Registration, Request, Submission, Update,
    Verdict, Voter,
};

/// A node gives up this much of its lease, in case its clock runs slower than the leader's.
const DRIFT_ALLOWANCE: Duration = Duration::from_millis(250);

/// Renewals in a row that may pass without a word from a voter, before the next voter is tried.
const MAX_SILENT_RENEWALS: u32 = 2;

/// The pause between attempts doubles from the first to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

/// How often a node looks at its oldest batch while a move waits for that.
const HURRIED_EVERY: Duration = Duration::from_millis(5);

/// Requests, and bytes of their arguments, that share one log entry and one sync. The rest wait for the next.
const MAX_BATCH_REQUESTS: usize = 128;
const MAX_BATCH_BYTES: usize = 256 * 1024;

/// A node's link to the catalog.
pub struct Agent {
    pub(super) own: Registration,
    pub(super) member: Option<Member>,
    /// Every voter that it has heard of.
    pub(super) voters: Vec<(String, Route)>,
    /// Those that it was last told vote.
    current: Vec<Voter>,
    /// For dialling voters that it hears of.
    pub(super) key: Option<ClusterKey>,
    /// The node is the whole broker, so it cannot be cut off from the catalog.
    pub(super) is_whole: bool,
    pub(super) dismissed: watch::Sender<bool>,
    reports: Reports,
    feed: Feed,
    lease: Lease,
    pins: Pins,
    submissions: mpsc::Receiver<Submission>,
    pub(super) stopping: watch::Receiver<bool>,
    progress: Progress,
}

/// What outlasts a conversation.
#[derive(Default)]
pub(super) struct Progress {
    position: Option<(ClusterId, CatalogIndex)>,
    /// The latest start or switch of a move, and the oldest batch that has been reported since the first.
    switch: CatalogIndex,
    reported: CatalogIndex,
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
        let cursor = feed.cursor();
        let agent = Self {
            own,
            member: None,
            voters,
            current: Vec::new(),
            key: None,
            is_whole: false,
            dismissed: watch::Sender::default(),
            reports: client.reports(),
            feed,
            lease,
            pins: client.pins(),
            submissions,
            stopping,
            progress,
        };
        (agent, client, cursor)
    }

    /// Runs until the node has left, or has been refused for good.
    pub async fn run(mut self) -> Result<(), String> {
        // Voters are asked in turn. A redirect takes no turn, since the leader that it names may be dead.
        let (mut turn, mut voter, mut pause) = (0, 0, RETRY_PAUSES.0);
        let mut lost = BTreeSet::new();
        loop {
            lost.remove(&voter);
            let end = self.converse(self.voters[voter].1.clone()).await;
            self.feed.wake_followers();
            let leader = match end {
                End::Left => return Ok(()),
                End::Refused(why) => return Err(why),
                End::Lost { was_served: false } if *self.stopping.borrow() => return Ok(()),
                End::Redirected(leader) => self.voters.iter().position(|(name, _)| *name == leader),
                End::Lost { was_served } => {
                    if was_served {
                        tracing::warn!("lost the catalog's leader, {:?}", self.voters[voter].0);
                        pause = RETRY_PAUSES.0;
                    }
                    lost.insert(voter);
                    None
                }
            };
            if leader.is_none() {
                turn = self.voter_after(turn, &lost);
            }
            voter = leader.unwrap_or(turn);
            sleep(pause).await;
            pause = RETRY_PAUSES.1.min(pause * 2);
        }
    }

    /// While there is a lease to save, time goes last to a node that has ceased to vote, or was `lost` when last asked.
    fn voter_after(&self, last: usize, lost: &BTreeSet<usize>) -> usize {
        let votes = |name: &str| self.current.iter().any(|voter| voter.name == name);
        let doubt = |next: &usize| (!votes(&self.voters[*next].0), lost.contains(next));
        let round = (1..=self.voters.len()).map(|step| (last + step) % self.voters.len());
        round.min_by_key(doubt).filter(|_| self.lease.holds()).unwrap_or((last + 1) % self.voters.len())
    }

    fn learn(&mut self, voters: Vec<Voter>) {
        for Voter { name, address } in voters.iter().cloned() {
            if let Some(key) = self.key.clone().filter(|_| self.voters.iter().all(|(known, _)| *known != name)) {
                self.voters.push((name, Route::dialing(Dialer { key, address })));
            }
        }
        self.current = voters;
    }

    async fn converse(&mut self, route: Route) -> End {
        let (up, mut downs) = route.open();
        let position = self.progress.position;
        let registration = Registration { returning: position.is_some(), ..self.own.clone() };
        _ = up
            .send(Up::Hello(Box::new(Hello { version: VERSION, registration, position, member: self.member.clone() })))
            .await;

        let began = Instant::now();
        let mut renewals = interval(RENEW_EVERY);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut glances = interval(HURRIED_EVERY);
        glances.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopping = self.stopping.clone();
        let (mut was_served, mut silent_renewals, mut has_left) = (false, 0, false);
        let mut owed = Owed {
            renewal: false,
            oldest: false,
            acknowledgement: true,
            batch: !self.progress.requests.is_empty(),
            leave: false,
        };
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
                        Some(Down::Voters(voters)) => self.learn(voters),
                        Some(Down::Dismissed) => _ = self.dismissed.send_replace(true),
                        Some(Down::Update(update)) => {
                            self.publish(update);
                            owed.acknowledgement = true;
                        }
                        Some(Down::Verdicts(verdicts)) => {
                            self.answer(verdicts);
                            self.feed.wake_followers();
                        }
                        Some(Down::Grant { .. }) if has_left => {}
                        Some(Down::Grant { sent_ms, expiries }) => {
                            let until = began + Duration::from_millis(sent_ms) + LEASE - DRIFT_ALLOWANCE;
                            self.lease.grant((!self.is_whole).then_some(until), expiries);
                            was_served = true;
                        }
                    }
                }
                Ok(permit) = up.reserve(), if owed.any() => {
                    if let Some(message) = self.next_message(&mut owed, began) {
                        permit.send(message);
                    }
                }
                // A client waits for the verdict that may be on its way, and each follower costs a thread's waking.
                () = yield_now(), if self.feed.has_followers_to_wake() => self.feed.wake_followers(),
                _ = renewals.tick() => {
                    if silent_renewals >= MAX_SILENT_RENEWALS && !self.is_whole {
                        return End::Lost { was_served };
                    }
                    silent_renewals += 1;
                    owed.renewal = true;
                }
                _ = glances.tick(), if self.progress.reported < self.progress.switch => {
                    let oldest = self.pins.oldest();
                    owed.oldest |= std::mem::replace(&mut self.progress.reported, oldest) != oldest;
                }
                Some(first) = self.submissions.recv(), if is_idle && !has_left => {
                    self.gather(first);
                    owed.batch = !self.progress.requests.is_empty();
                }
                Ok(_) = stopping.wait_for(|&stopping| stopping), if is_idle && !has_left => {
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
            let sent_ms = began.elapsed().as_millis() as u64;
            Some(Up::Renew { sent_ms, oldest: self.pins.oldest(), reports: self.reports.all() })
        } else if take(&mut owed.oldest) {
            Some(Up::Oldest(self.pins.oldest()))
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
        let switches = update.changes.iter().filter_map(|change| match change {
            Change::QueueAdded(queue) | Change::QueueChanged { after: queue, .. } => {
                Some(queue.moving?.awaited_horizon())
            }
            _ => None,
        });
        if self.own.roles.front || self.own.roles.queue {
            self.progress.switch = switches.fold(self.progress.switch, Ord::max);
        }
        self.feed.wake_followers();
        self.feed.append(update);
    }

    /// Opens a batch with whatever is waiting.
    fn gather(&mut self, first: Submission) {
        self.progress.serial += 1;
        let (mut next, mut bytes) = (Some(first), 0);
        while let Some((request, reply)) = next {
            // Its client has been told that it failed, and may have done something else since.
            if !(reply.is_closed() && request.may_be_given_up()) {
                bytes += request.weight();
                self.progress.requests.push(request);
                self.progress.replies.push(reply);
            }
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
    oldest: bool,
    acknowledgement: bool,
    batch: bool,
    leave: bool,
}

impl Owed {
    fn any(&self) -> bool {
        self.renewal || self.oldest || self.acknowledgement || self.batch || self.leave
    }
}
