//! A voter's side of the conversation with one node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use warren_proto::{CatalogIndex, NodeId, SessionId};

use super::clerk::{Clerk, Office, Presence, Standing};
use super::conversation::{Down, Hello, Up};
use crate::{Command, Outcome, RENEW_EVERY, Request};

/// How long a node's earlier process gets to show that it is still running. It is more than the time between renewals,
/// and less than the newcomer waits for a word.
const RIVAL_WAIT: Duration = Duration::from_millis(RENEW_EVERY.as_millis() as u64 * 3 / 2);

impl Clerk {
    /// Serves a node until either side goes away, or this voter's term ends. The node then starts over.
    pub(super) async fn attend(&self, mut ups: BoxStream<'static, Up>, down: &mpsc::Sender<Down>) -> Option<()> {
        let Up::Hello(hello) = ups.next().await? else { return None };
        let mut standing = self.standing.subscribe();
        let known = standing.wait_for(|it| !matches!(it, Standing::Leaderless)).await.ok()?.clone();
        match known {
            Standing::Leaderless => None,
            Standing::Following(leader) => {
                down.send(Down::Voters(self.voters())).await.ok()?;
                down.send(Down::Redirect(leader)).await.ok()
            }
            Standing::Leading(office) => {
                let attendance = Attendance { voter: self, office, session: hello.registration.session };
                tokio::select! {
                    biased;
                    _ = standing.changed() => None,
                    end = attendance.run(*hello, ups, down) => end,
                }
            }
        }
    }
}

struct Attendance<'a> {
    voter: &'a Clerk,
    office: Arc<Office>,
    session: SessionId,
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.office.present.send_modify(|present| _ = present.remove(&self.session));
    }
}

impl Attendance<'_> {
    async fn run(&self, hello: Hello, mut ups: BoxStream<'static, Up>, down: &mpsc::Sender<Down>) -> Option<()> {
        if let Err(why) = self.admit(&hello).await? {
            return down.send(Down::Refused(why)).await.ok();
        }
        let mut position = hello.position.map(|(_, index)| index);
        let (mut state, mut roster) = (self.voter.state.clone(), self.voter.roster.subscribe());
        roster.mark_changed();
        let (mut pending, mut answer) = (FuturesUnordered::<BoxFuture<Option<Down>>>::new(), None);
        loop {
            let updates = state.borrow_and_update().updates_after(position);
            for update in updates {
                position = Some(update.index);
                down.send(Down::Update(update)).await.ok()?;
            }
            if let Some(answer) = answer.take() {
                down.send(answer).await.ok()?;
            }
            tokio::select! {
                biased;
                Some(done) = pending.next() => answer = Some(done?),
                up = ups.next() => match up? {
                    Up::Renew { sent_ms, oldest, reports } => {
                        let presence = Presence { renewed_at: self.voter.now(), reports };
                        self.office.present.send_modify(|present| _ = present.insert(self.session, presence));
                        pending.push(self.renew(sent_ms, oldest).boxed());
                        answer = self.is_dismissed(&hello.registration.name).then_some(Down::Dismissed);
                    }
                    Up::Submit { serial, requests } => pending.push(self.submit(serial, requests).boxed()),
                    Up::Acknowledge(index) => self.office.leases.send_modify(|it| it.acknowledge(self.session, index)),
                    Up::Oldest(index) => self.office.leases.send_modify(|it| it.note_oldest(self.session, index)),
                    Up::Leave => return self.voter.write_and_reconcile(&self.office, &Command::Expire(self.session)).await,
                    Up::Hello(_) => return None,
                },
                changed = state.changed() => changed.ok()?,
                Ok(()) = roster.changed() => answer = Some(Down::Voters(self.voter.voters())),
            }
        }
    }

    /// Registers the node, or says why that can never be.
    async fn admit(&self, hello: &Hello) -> Option<Result<(), String>> {
        let Hello { registration, member, .. } = hello;
        let name = &registration.name;
        if self.check(hello).is_err() {
            // A refusal is final, and a leader that was deposed while it was paused would judge by an old state.
            self.voter.log.confirm_quorum().await?;
            if let Err(why) = self.check(hello) {
                return Some(Err(why));
            }
        }
        if !registration.returning && self.has_rival(name).await? {
            return Some(Err(format!("another process is running as node {name:?}")));
        }
        // Nodes call again when syncs are slow. If each call cost another sync, they would keep each other out for good.
        if self.voter.state.borrow().needs_registering(self.session) {
            self.voter.log.write(&Command::Register(registration.clone())).await?;
        }
        self.voter.reconcile(&self.office);
        if self.voter.state.borrow().node_of(self.session).is_none() {
            return Some(Err(format!(
                "another process has started as node {name:?}, or the catalog has been recovered"
            )));
        }
        // Peers come and go under any number of names, and never have a seat.
        if !registration.profile.is_peer {
            self.office.members.send_modify(|members| _ = members.insert(name.clone(), member.clone()));
        }
        Some(Ok(()))
    }

    fn check(&self, Hello { version, registration, position, member }: &Hello) -> Result<(), String> {
        self.voter.check_caller(*version, registration.cluster.as_deref())?;
        let (state, name) = (self.voter.state.borrow(), &registration.name);
        if position.is_some_and(|(cluster, index)| cluster != state.cluster() || index > state.index()) {
            return Err("the catalog's data has been replaced since this node started".into());
        }
        if state.is_removed(NodeId::of(name)) {
            return Err(format!(
                "node {name:?} has been removed from the cluster; `warren node remove --undo {name}` lets it join again"
            ));
        }
        let is_peer = registration.profile.is_peer;
        if state.node_named(name).is_some_and(|known| known.profile.is_peer != is_peer) {
            let holder = if is_peer { "a node of the cluster" } else { "a peer in an application" };
            return Err(format!("{holder} has the name {name:?}"));
        }
        if is_peer && registration.returning && state.node_of(self.session).is_none() {
            return Err(format!("peer {name:?} was cut off for so long that the cluster has forgotten it"));
        }
        // Its log may disagree with the group's under the same terms, which Raft cannot mend.
        let is_stranger = |id| self.voter.roster.borrow().iter().all(|seat| seat.id != id);
        if member.as_ref().is_some_and(|member| member.veteran && is_stranger(member.id))
            && state.node_of(self.session).is_none()
            && !state.head().removed.contains(&NodeId::of(name))
        {
            return Err(
                "its `catalog` folder is not that of a voter of this cluster; move that away, and it is rebuilt".into(),
            );
        }
        Ok(())
    }

    /// Whether another process is running under this name. One that was killed is gone at once, with its connection.
    /// Of one that is only silent nothing can be said while its lease lasts, so the newcomer has to call again.
    async fn has_rival(&self, name: &str) -> Option<bool> {
        let earlier = self.voter.state.borrow().node_named(name).map(|node| node.session);
        let Some(earlier) = earlier.filter(|&earlier| earlier != self.session) else { return Some(false) };
        let (since, mut present) = (self.voter.now(), self.office.present.subscribe());
        _ = tokio::time::timeout(RIVAL_WAIT, present.wait_for(|present| !present.contains_key(&earlier))).await;
        match self.office.present.borrow().get(&earlier).map(|presence| presence.renewed_at) {
            Some(at) if at > since => Some(true),
            Some(at) if self.voter.now() < at + crate::LEASE => None,
            _ => Some(false),
        }
    }

    fn is_dismissed(&self, name: &str) -> bool {
        self.voter.state.borrow().is_dismissed(NodeId::of(name))
            && self.voter.roster.borrow().iter().all(|seat| seat.name != name)
    }

    async fn renew(&self, sent_ms: u64, oldest: CatalogIndex) -> Option<Down> {
        let mut is_live = false;
        self.office.leases.send_modify(|leases| is_live = leases.renew(self.session, oldest, self.voter.now()));
        is_live.then_some(())?;
        self.voter.log.confirm_quorum().await?;
        let expiries =
            self.voter.state.clone().wait_for(|state| !state.is_restarting()).await.ok()?.expiries(self.session);
        Some(Down::Grant { sent_ms, expiries })
    }

    async fn submit(&self, serial: u64, requests: Vec<Request>) -> Option<Down> {
        let verdicts = if requests.iter().all(|request| *request == Request::Confirm) {
            vec![Ok(Outcome::Done); requests.len()]
        } else {
            let disk_full = !self.voter.log.has_room();
            self.voter.log.write(&Command::Submit { session: self.session, serial, requests, disk_full }).await?;
            self.voter.state.borrow().verdicts(self.session, serial)?.to_vec()
        };
        let index = self.voter.state.borrow().index();
        self.office.leases.subscribe().wait_for(|leases| leases.all_have(index, self.session)).await.ok()?;
        Some(Down::Verdicts(verdicts))
    }
}
