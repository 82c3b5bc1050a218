//! The long-lived tasks of a node, and the order in which they stop.

use std::collections::BTreeMap;
use std::fmt::Display;

use tokio::task::JoinSet;
use warren_runtime::{Phase, Shard};

use crate::error::{Context, Error};

pub(super) struct Tasks {
    shard: Shard,
    running: JoinSet<(Phase, Result<(), Error>)>,
    /// How many of them end in each phase.
    counts: BTreeMap<Phase, usize>,
}

impl Tasks {
    pub(super) fn new(shard: Shard) -> Self {
        Self { shard, running: JoinSet::new(), counts: BTreeMap::new() }
    }

    /// Starts a task on shard `index`. It should run until the node reaches the phase `until`.
    pub(super) fn spawn<E: Display + Send + 'static, T: Future<Output = Result<(), E>> + 'static>(
        &mut self,
        name: &'static str,
        index: u16,
        until: Phase,
        start: impl FnOnce(Shard) -> T + Send + 'static,
    ) {
        let shard = self.shard.clone();
        *self.counts.entry(until).or_default() += 1;
        self.running.spawn(async move {
            let failed = format!("the {name} failed");
            (until, shard.run_on(index, start).await.context(&failed).and_then(|result| result.context(&failed)))
        });
    }

    /// Completes when a task ends before it was told to.
    pub(super) async fn failure(&mut self) -> Error {
        self.next().await.err().unwrap_or_else(|| Error("a service stopped by itself".into()))
    }

    /// Moves the node to `phase`, and waits for the tasks that end in it. Gives the first failure of any task.
    pub(super) async fn finish(&mut self, phase: Phase) -> Result<(), Error> {
        self.shard.shutdown().advance(phase);
        let mut result = Ok(());
        while self.counts.get(&phase).is_some_and(|&count| count > 0) && !self.running.is_empty() {
            result = result.and(self.next().await);
        }
        result
    }

    async fn next(&mut self) -> Result<(), Error> {
        let Some(ended) = self.running.join_next().await else { return std::future::pending().await };
        let (phase, result) = ended.context("a task failed")?;
        self.counts.entry(phase).and_modify(|count| *count -= 1);
        result
    }
}
