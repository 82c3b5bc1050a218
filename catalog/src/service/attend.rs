//! A voter's side of the conversation with one node.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use warren_proto::{CatalogIndex, SessionId};

use super::clerk::{Clerk, Office, Standing};
use super::conversation::{Down, Hello, Up, VERSION};
use crate::{Command, Request};

impl Clerk {
    /// Serves a node until either side goes away, or this voter's term ends. The node then starts over.
    pub(super) async fn attend(&self, mut ups: BoxStream<'static, Up>, down: &mpsc::Sender<Down>) -> Option<()> {
        let Up::Hello(hello) = ups.next().await? else { return None };
        let mut standing = self.standing.subscribe();
        let known = standing.wait_for(|it| !matches!(it, Standing::Leaderless)).await.ok()?.clone();
        match known {
            Standing::Leaderless => None,
            Standing::Following(leader) => down.send(Down::Redirect(leader)).await.ok(),
            Standing::Leading(office) => {
                let attendance = Attendance { voter: self, office, session: hello.registration.session };
                tokio::select! {
                    biased;
                    _ = standing.changed() => None,
                    end = attendance.run(hello, ups, down) => end,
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

impl Attendance<'_> {
    async fn run(&self, hello: Hello, mut ups: BoxStream<'static, Up>, down: &mpsc::Sender<Down>) -> Option<()> {
        if let Err(why) = self.admit(&hello).await? {
            return down.send(Down::Refused(why)).await.ok();
        }
        let mut position = hello.position.map(|(_, index)| index);
        let mut state = self.voter.state.clone();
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
                    Up::Renew { sent_ms, oldest } => pending.push(self.renew(sent_ms, oldest).boxed()),
                    Up::Submit { serial, requests } => pending.push(self.submit(serial, requests).boxed()),
                    Up::Acknowledge(index) => self.office.leases.send_modify(|it| it.acknowledge(self.session, index)),
                    Up::Leave => return self.voter.write_and_reconcile(&self.office, &Command::Expire(self.session)).await,
                    Up::Hello(_) => return None,
                },
                changed = state.changed() => changed.ok()?,
            }
        }
    }

    /// Registers the node, or says why that can never be.
    async fn admit(&self, hello: &Hello) -> Option<Result<(), String>> {
        let Hello { version, registration, position, member } = hello;
        if *version != VERSION {
            return Some(Err(format!("the catalog speaks protocol version {VERSION}, and this node {version}")));
        }
        let (cluster, index) = {
            let state = self.voter.state.borrow();
            (state.cluster(), state.index())
        };
        if position.is_some_and(|position| position.0 != cluster || position.1 > index) {
            return Some(Err("the catalog's data has been replaced since this node started".into()));
        }
        self.voter.write_and_reconcile(&self.office, &Command::Register(registration.clone())).await?;
        if self.voter.state.borrow().node_of(self.session).is_none() {
            return Some(Err(format!("another process has started as node {:?}", registration.name)));
        }
        if let Some(member) = *member {
            self.office.members.send_modify(|members| _ = members.insert(registration.name.clone(), member));
        }
        Some(Ok(()))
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
        let disk_full = !self.voter.log.has_room();
        self.voter.log.write(&Command::Submit { session: self.session, serial, requests, disk_full }).await?;
        let (verdicts, index) = {
            let state = self.voter.state.borrow();
            (state.verdicts(self.session, serial)?.to_vec(), state.index())
        };
        self.office.leases.subscribe().wait_for(|leases| leases.all_have(index, self.session)).await.ok()?;
        Some(Down::Verdicts(verdicts))
    }
}
