//! Work on everything in a vhost: following a change of policy, or deleting it all.
//!
//! A sweep goes in steps, each of which is one update, so that other requests and messages pass between them.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_proto::{QueueId, VhostId};

use super::State;
use crate::policy::Subject;
use crate::{Applied, Change, Destination, Exchange, Policy, Queue, QueueSettings, Setting};

/// What one step may do, in units of trying a plain pattern. It comes to a thousand changes, or a few milliseconds.
const WORK_PER_STEP: usize = 1024 * CHANGE_WORK;
const CHANGE_WORK: usize = 256;
const VISIT_WORK: usize = 16;

/// Queues sort before exchanges.
const FIRST: Destination = Destination::Queue(QueueId(0));

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Sweep {
    /// The policies with these names have changed, and the things from `next` on have yet to follow.
    Reapply { changed: BTreeSet<String>, next: Destination },
    /// The vhost goes once it is empty. It has lost its permissions, so no client can add to it.
    Delete,
}

impl State {
    /// Starts over if a sweep is under way.
    pub(super) fn sweep_for(&mut self, setting: &Setting) {
        let Setting::Policy(policy) = setting else { return };
        let Some(vhost) = self.view.vhost(policy.vhost.as_bytes()) else { return };
        let sweep =
            self.head.sweeps.entry(vhost.id).or_insert(Sweep::Reapply { changed: BTreeSet::new(), next: FIRST });
        if let Sweep::Reapply { changed, next } = sweep {
            changed.insert(policy.name.clone());
            *next = FIRST;
        }
    }

    pub(super) fn sweep_away(&mut self, vhost: VhostId) {
        self.head.sweeps.insert(vhost, Sweep::Delete);
    }

    pub(super) fn is_being_deleted(&self, vhost: VhostId) -> bool {
        self.head.sweeps.get(&vhost) == Some(&Sweep::Delete)
    }

    /// Does one step's worth of whatever sweeps there are.
    pub(super) fn sweep(&mut self) {
        let mut work = 0;
        while work < WORK_PER_STEP
            && let Some((vhost, sweep)) = self.head.sweeps.pop_first()
        {
            let rest = match sweep {
                Sweep::Reapply { changed, next } => {
                    self.reapply(vhost, &changed, next, &mut work).map(|next| Sweep::Reapply { changed, next })
                }
                Sweep::Delete => self.empty(vhost, &mut work).then_some(Sweep::Delete),
            };
            self.head.sweeps.extend(rest.map(|rest| (vhost, rest)));
        }
    }

    fn resident(&self, vhost: VhostId, from: Destination) -> Option<Destination> {
        self.residents.range((vhost, from)..).next().filter(|(home, _)| *home == vhost).map(|(_, thing)| *thing)
    }

    /// Says whether there is more to do.
    fn empty(&mut self, vhost: VhostId, work: &mut usize) -> bool {
        while let Some(thing) = self.resident(vhost, FIRST) {
            if *work >= WORK_PER_STEP {
                return true;
            }
            let earlier = self.unannounced.len();
            self.delete(thing);
            *work += CHANGE_WORK * (self.unannounced.len() - earlier);
        }
        if let Some(vhost) = self.view.vhost_by_id(vhost) {
            self.make(Change::VhostRemoved(vhost.clone()));
        }
        false
    }

    /// Says where to go on, if there is more to do. All of a vhost's policies are tried only on what had or matches one
    /// that has changed.
    fn reapply(
        &mut self,
        vhost: VhostId,
        names: &BTreeSet<String>,
        mut next: Destination,
        work: &mut usize,
    ) -> Option<Destination> {
        let all = self.view.policies_in(vhost).to_vec();
        let changed: Vec<_> = all.iter().filter(|policy| names.contains(&policy.name)).cloned().collect();
        let (glance_work, choice_work) = (VISIT_WORK + work_of(&changed), CHANGE_WORK + work_of(&all));
        let renewed = |subject, name: &[u8], applied: &Option<Arc<Applied>>, work: &mut usize| {
            let had_one = applied.iter().flat_map(|applied| applied.names()).any(|name| names.contains(name));
            let is_concerned = had_one || changed.iter().any(|policy| policy.matches(subject, name));
            *work += glance_work + if is_concerned { choice_work } else { 0 };
            is_concerned.then(|| Applied::choose(&all, subject, name)).filter(|chosen| chosen != applied)
        };
        while let Some(thing) = self.resident(vhost, next) {
            if *work >= WORK_PER_STEP {
                return Some(thing);
            }
            match thing {
                Destination::Queue(id) => {
                    let before = self.view.queue_by_id(id)?.clone();
                    let subject = Subject::Queue(before.settings.kind);
                    if let Some(policies) = renewed(subject, &before.name, &before.policies, work) {
                        let after = Arc::new(self.regoverned(&before, policies));
                        self.make(Change::QueueChanged { before, after });
                    }
                    next = Destination::Queue(QueueId(id.0 + 1));
                }
                Destination::Exchange(mut id) => {
                    let before = self.view.exchange_by_id(id)?.clone();
                    // The default exchange routes by names alone.
                    if !before.name.is_empty()
                        && let Some(policies) = renewed(Subject::Exchange, &before.name, &before.policies, work)
                    {
                        let after = Arc::new(Exchange::clone(&before).under(policies));
                        self.make(Change::ExchangeChanged { before, after });
                    }
                    id.0 += 1;
                    next = Destination::Exchange(id);
                }
            }
        }
        None
    }

    fn regoverned(&self, queue: &Queue, policies: Option<Arc<Applied>>) -> Queue {
        let mut after =
            Queue { settings: QueueSettings::new(&queue.arguments, policies.as_deref()), policies, ..queue.clone() };
        let ttl = queue.settings.message_ttl;
        if ttl != after.settings.message_ttl {
            after.former_ttls = queue.former_ttls.ending(self.head.edited_at, ttl.map(|ttl| ttl.as_millis() as u64));
        }
        after
    }
}

fn work_of(policies: &[Arc<Policy>]) -> usize {
    policies.iter().map(|policy| policy.pattern.work()).sum()
}
