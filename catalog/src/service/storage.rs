//! The state machine as Raft drives it, and as the rows of a checkpoint.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::sync::watch;

use crate::codec::Codec;
use crate::raft::{Machine, RowKey, Rows};
use crate::state::Stored;
use crate::update::Kind;
use crate::{Command, State, Update};

// Each thing is a row in the table with the number of its `Kind`. These two tables come after those.
const HEAD: u8 = 128;
const HISTORY: u8 = 129;

pub(super) struct Storage {
    state: watch::Sender<State>,
    /// The updates since the checkpoint.
    unsaved: Vec<Arc<Update>>,
    /// The checkpoint's horizon and index, between which it has history.
    saved_history: (u64, u64),
}

impl Storage {
    pub(super) fn new(state: watch::Sender<State>) -> Self {
        Self { state, unsaved: Vec::new(), saved_history: (0, 0) }
    }
}

fn history_bounds(state: &State) -> (u64, u64) {
    (state.head().horizon.0, state.index().0)
}

impl Machine for Storage {
    fn apply(&mut self, command: &[u8]) -> io::Result<()> {
        let command = Command::decode(command)?;
        self.state.send_modify(|state| self.unsaved.extend(state.apply(&command)));
        Ok(())
    }

    fn take_changed_rows(&mut self) -> Vec<(RowKey, Option<Vec<u8>>)> {
        let (state, unsaved) = (self.state.borrow(), std::mem::take(&mut self.unsaved));
        let (horizon, _) = history_bounds(&state);
        let (saved_horizon, saved_index) = std::mem::replace(&mut self.saved_history, history_bounds(&state));

        let latest: BTreeMap<_, _> =
            unsaved.iter().flat_map(|update| &update.changes).map(|it| (it.key(), it)).collect();
        let things = (latest.into_iter().filter(|&((kind, _), _)| kind != Kind::Horizon))
            .map(|((kind, id), change)| ((kind as u8, id), change.result().map(|thing| thing.encode())));
        let passed = (saved_horizon + 1..=horizon.min(saved_index)).map(|index| ((HISTORY, index), None));
        let history = (unsaved.iter().filter(|update| update.index.0 > horizon))
            .map(|update| ((HISTORY, update.index.0), Some(update.encode())));
        things.chain([((HEAD, 0), Some(state.head().encode()))]).chain(passed).chain(history).collect()
    }

    fn restore(&mut self, rows: Rows) -> io::Result<()> {
        let mut state = State::default();
        for row in rows {
            let ((table, _), value) = row?;
            state.restore(match table {
                HEAD => Stored::Head(Codec::decode(&value)?),
                HISTORY => Stored::History(Codec::decode(&value)?),
                _ => Stored::Thing(Codec::decode(&value)?),
            });
        }
        self.unsaved.clear();
        self.saved_history = history_bounds(&state);
        self.state.send_replace(state);
        Ok(())
    }
}
