//! The state machine as Raft drives it, and as the rows of a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use tokio::sync::{Notify, watch};

use crate::codec::Codec;
use crate::raft::{Machine, RowKey, Rows};
use crate::state::Stored;
use crate::update::Kind;
use crate::{Change, Command, State, Update};

// Each thing is a row in the table with the number of its `Kind`. These tables come after those.
const HEAD: u8 = 128;
const HISTORY: u8 = 129;
const IMPORT_PARTS: u8 = 130;

/// Changes after which a checkpoint is made, however few entries made them. A checkpoint holds up the catalog's
/// thread, and one of this size is over well before a voter would miss its leader.
const MAX_UNSAVED_CHANGES: usize = 16 * 1024;

pub(super) struct Storage {
    state: watch::Sender<State>,
    /// The updates since the checkpoint.
    unsaved: Vec<Arc<Update>>,
    /// The checkpoint's horizon and index, between which it has history.
    saved_history: (u64, u64),
    saved_parts: BTreeSet<u64>,
    /// What a migration has changed without an update.
    migrated: Vec<Change>,
    unsaved_changes: usize,
    pub(super) checkpoint_due: Arc<Notify>,
}

impl Storage {
    pub(super) fn new(state: watch::Sender<State>) -> Self {
        let (unsaved, saved_history, saved_parts, migrated, unsaved_changes, checkpoint_due) = Default::default();
        Self { state, unsaved, saved_history, saved_parts, migrated, unsaved_changes, checkpoint_due }
    }
}

fn history_bounds(state: &State) -> (u64, u64) {
    (state.head().horizon.0, state.index().0)
}

impl Machine for Storage {
    fn apply(&mut self, command: &[u8]) -> io::Result<()> {
        let command = Command::decode(command)?;
        let mut updates = Vec::new();
        self.state.send_modify(|state| updates = state.apply(&command));
        self.unsaved_changes += updates.iter().map(|update| update.changes.len()).sum::<usize>();
        self.unsaved.append(&mut updates);
        if self.unsaved_changes > MAX_UNSAVED_CHANGES {
            self.checkpoint_due.notify_one();
        }
        Ok(())
    }

    fn take_changed_rows(&mut self) -> Vec<(RowKey, Option<Vec<u8>>)> {
        let (state, unsaved) = (self.state.borrow(), std::mem::take(&mut self.unsaved));
        let (horizon, _) = history_bounds(&state);
        let (saved_horizon, saved_index) = std::mem::replace(&mut self.saved_history, history_bounds(&state));
        let saved_parts = std::mem::replace(&mut self.saved_parts, state.parts().keys().copied().collect());
        let migrated = std::mem::take(&mut self.migrated);
        self.unsaved_changes = 0;

        let changes = migrated.iter().chain(unsaved.iter().flat_map(|update| &update.changes));
        let latest: BTreeMap<_, _> = changes.map(|it| (it.key(), it)).collect();
        let things = (latest.into_iter().filter(|&((kind, _), _)| kind != Kind::Horizon))
            .map(|((kind, id), change)| ((kind as u8, id), change.result().map(|thing| thing.encode())));
        let passed = (saved_horizon + 1..=horizon.min(saved_index)).map(|index| ((HISTORY, index), None));
        let history = (unsaved.iter().filter(|update| update.index.0 > horizon))
            .map(|update| ((HISTORY, update.index.0), Some(update.encode())));
        let parts = (saved_parts.symmetric_difference(&self.saved_parts))
            .map(|&key| ((IMPORT_PARTS, key), state.parts().get(&key).map(|edits| edits.to_vec())));
        things.chain([((HEAD, 0), Some(state.head().encode()))]).chain(passed).chain(history).chain(parts).collect()
    }

    fn restore(&mut self, rows: Rows) -> io::Result<()> {
        let mut state = State::restore(rows.map(|row| {
            let ((table, key), value) = row?;
            io::Result::Ok(match table {
                HEAD => Stored::Head(Codec::decode(&value)?),
                HISTORY => Stored::History(Codec::decode(&value)?),
                IMPORT_PARTS => Stored::Part(key, value.into()),
                _ => Stored::Thing(Codec::decode(&value)?),
            })
        }))?;
        (self.unsaved, self.unsaved_changes, self.migrated) = (Vec::new(), 0, state.migrate());
        self.saved_parts = state.parts().keys().copied().collect();
        self.saved_history = history_bounds(&state);
        self.state.send_replace(state);
        Ok(())
    }
}
