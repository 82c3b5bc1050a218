//! Imports, from their first stored part until the last has been carried out.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use warren_proto::{SessionId, VhostId};

use super::requests::check_room;
use super::{Head, State, Sweep};
use crate::import::edits_in;
use crate::{Definitions, Edit, Fault, ImportStep, Outcome, Refusal, Verdict};

/// The faults that a committed import keeps for its importer. It only leaves the others out.
const MAX_KEPT_FAULTS: usize = 100;

/// A session's import. Each has one at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Job {
    /// Its parts that have yet to be carried out, as keys of [`State::parts`].
    pub(crate) parts: VecDeque<u64>,
    pub(crate) committed: bool,
    /// How many of its edits have been tried, and those that were refused.
    pub(crate) tried: usize,
    pub(crate) faults: Vec<Fault>,
}

impl Job {
    pub(super) fn is_running(&self) -> bool {
        self.committed && !self.parts.is_empty()
    }
}

impl State {
    /// What would be refused and what would result, if these parts were carried out on `definitions` with these
    /// `sweeps` under way.
    pub(crate) fn rehearse(
        definitions: &Definitions,
        sweeps: BTreeMap<VhostId, Sweep>,
        parts: &[Bytes],
    ) -> (Vec<Fault>, Definitions) {
        // Far above the ids that are in use.
        let head = Head { last_id: u64::MAX / 2, last_partition: u32::MAX >> 9, sweeps, ..Head::default() };
        let mut stage = Self { head, view: definitions.clone(), ..Self::default() };
        let mut faults = Vec::new();
        for (position, edit) in parts.iter().flat_map(|part| edits_in(part)).enumerate() {
            let tried = match edit {
                // Nothing depends on a binding, so the most numerous things need not be kept.
                Some(Edit::Bind { vhost, binding }) => {
                    stage.located(&vhost, &binding).and_then(|binding| stage.view.check_bind(&binding)).map(drop)
                }
                Some(edit) => stage.edit(&edit, false),
                None => Ok(()),
            };
            stage.unannounced.clear();
            faults.extend(tried.err().map(|refusal| Fault { position, refusal }));
        }
        (faults, stage.view)
    }

    pub(super) fn import(&mut self, session: SessionId, step: &ImportStep, disk_full: bool) -> Verdict {
        let lost = || Refusal::internal("the node lost its lease, and with it its import");
        let ImportStep::Part { edits, first, last } = step else {
            return Ok(match self.head.imports.get(&session).ok_or_else(lost)? {
                _ if self.has_chores() => Outcome::Unfinished,
                job if job.faults.is_empty() => Outcome::Done,
                job => Outcome::Faults(job.faults.clone()),
            });
        };
        if self.head.imports.get(&session).is_some_and(Job::is_running) {
            return Err(Refusal::resource("an earlier import through this node is still being carried out"));
        }
        if *first || disk_full {
            self.drop_import(session);
        }
        check_room(disk_full)?;
        if *first && *last {
            // It is made in one update, so nothing can come between this check and its effect.
            let (mut faults, _) = Self::rehearse(&self.view, self.head.sweeps.clone(), std::slice::from_ref(edits));
            if !faults.is_empty() {
                faults.truncate(MAX_KEPT_FAULTS);
                return Ok(Outcome::Faults(faults));
            }
        }
        if *first {
            self.head.imports.insert(session, Job::default());
        }
        let job = self.head.imports.get_mut(&session).filter(|job| !job.committed).ok_or_else(lost)?;
        self.head.last_part += 1;
        job.parts.push_back(self.head.last_part);
        job.committed = *last;
        self.parts.insert(self.head.last_part, edits.clone());
        if *last {
            self.advance_import(session);
        }
        Ok(Outcome::Done)
    }

    /// Carries out the next part.
    pub(super) fn advance_import(&mut self, session: SessionId) {
        let Some(mut job) = self.head.imports.remove(&session) else { return };
        let part = job.parts.pop_front().and_then(|key| self.parts.remove(&key)).unwrap_or_default();
        for edit in edits_in(&part) {
            if let Some(Err(refusal)) = edit.map(|edit| self.edit(&edit, false))
                && job.faults.len() < MAX_KEPT_FAULTS
            {
                job.faults.push(Fault { position: job.tried, refusal });
            }
            job.tried += 1;
        }
        self.head.imports.insert(session, job);
        self.sweep();
    }

    /// Forgets the imports of sessions that have ended, but for those that have to be seen through.
    pub(super) fn drop_abandoned_imports(&mut self) {
        let is_abandoned = |(session, job): &(&SessionId, &Job)| !job.is_running() && !self.is_live(**session);
        for session in self.head.imports.iter().filter(is_abandoned).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.drop_import(session);
        }
    }

    fn drop_import(&mut self, session: SessionId) {
        for key in self.head.imports.remove(&session).into_iter().flat_map(|job| job.parts) {
            self.parts.remove(&key);
        }
    }
}
