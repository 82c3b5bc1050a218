//! A run from beginning to end: declare, connect, watch, report, and clean up whatever happened.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinError, JoinSet};
use warren_client::{Connection, Signals};

use crate::consumer::Consumer;
use crate::error::Error;
use crate::plan::Plan;
use crate::publisher::Publisher;
use crate::report::{Progress, Report, expected_deliveries};
use crate::tally::{Phase, Shared};
use crate::topology;

/// How often the tally is looked at. Times in the report come from the tally, so this does not round them.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

async fn cut_short<T>(signals: &mut Signals, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => Err(Error::Interrupted),
    }
}

/// Says whether the check passed.
pub async fn run(plan: Plan) -> Result<bool, Error> {
    let broker = plan.connect().await?;
    let mut signals = Signals::catch().map_err(Error::System)?;
    let shared = Arc::new(Shared::new(plan));
    let outcome = match cut_short(&mut signals, topology::declare(&shared.plan, broker)).await {
        Ok(backlog) => Run::new(shared.clone(), backlog).perform(&mut signals).await,
        Err(error) => Err(error),
    };
    let cleaned = cut_short(&mut signals, topology::delete(&shared.plan)).await;
    outcome.and_then(|passed| cleaned.map(|()| passed))
}

struct Run {
    shared: Arc<Shared>,
    publishers: JoinSet<Result<(), Error>>,
    consumers: JoinSet<Result<Connection, Error>>,
    /// With no publisher: how many messages end the run, unless only time does.
    drain: Option<u64>,
    start: Instant,
}

pub fn joined<T>(result: Result<Result<T, Error>, JoinError>) -> Result<T, Error> {
    result.map_err(|error| Error::System(error.into()))?
}

impl Run {
    fn new(shared: Arc<Shared>, backlog: u64) -> Self {
        let plan = &shared.plan;
        let goal = plan.args.count.map(u64::from).or(plan.duration.is_none().then_some(backlog));
        let drain = goal.filter(|_| plan.args.publishers == 0);
        Self { shared, publishers: JoinSet::new(), consumers: JoinSet::new(), drain, start: Instant::now() }
    }

    async fn perform(mut self, signals: &mut Signals) -> Result<bool, Error> {
        cut_short(signals, self.connect()).await?;
        let stalled = self.watch(signals).await?;
        if stalled {
            self.publishers = JoinSet::new();
        }
        let connections = cut_short(signals, self.stop_consumers(stalled)).await?;

        let report = Report::new(&self.shared, self.start, self.drain, stalled);
        let text = if self.shared.plan.args.json { report.to_json() } else { report.to_string() };
        writeln!(std::io::stdout(), "{text}").map_err(Error::System)?;
        cut_short(signals, self.close_publishers()).await?;

        let hold = self.shared.plan.args.hold.unwrap_or_default();
        let mut closing =
            JoinSet::from_iter(connections.into_iter().map(|connection| hold_and_close(connection, hold)));
        loop {
            tokio::select! {
                closed = closing.join_next() => match closed {
                    Some(closed) => joined(closed)?,
                    None => break,
                },
                () = signals.next() => break,
            }
        }
        Ok(report.passed)
    }

    async fn connect(&mut self) -> Result<(), Error> {
        let args = &self.shared.plan.args;
        for index in 0..args.consumers {
            self.consumers.spawn(Consumer::connect(self.shared.clone(), index).await?.run());
        }
        for index in 0..args.publishers {
            self.publishers.spawn(Publisher::connect(self.shared.clone(), index).await?.run());
        }
        // A backlog has been draining since the first consumer connected.
        if args.publishers > 0 {
            self.start = Instant::now();
        }
        self.shared.tally().last_progress = Instant::now();
        self.shared.phase.send_replace(Phase::Publishing(self.start));
        Ok(())
    }

    /// Waits until everything has arrived or nothing moves any more, and says whether it was the latter.
    async fn watch(&mut self, signals: &mut Signals) -> Result<bool, Error> {
        let shared = self.shared.clone();
        let (plan, mut progress) = (&shared.plan, Progress::new(self.start));
        let mut time_up =
            std::pin::pin!(tokio::time::sleep_until((self.start + plan.duration.unwrap_or_default()).into()));
        let mut ticks = tokio::time::interval(WATCH_INTERVAL);
        let mut settling = false;
        loop {
            tokio::select! {
                Some(finished) = self.publishers.join_next() => joined(finished)?,
                Some(failed) = self.consumers.join_next() => drop(joined(failed)?),
                () = &mut time_up, if plan.duration.is_some() && !settling => settling = true,
                () = signals.next() => {
                    if std::mem::replace(&mut settling, true) {
                        return Err(Error::Interrupted);
                    }
                }
                _ = ticks.tick() => {}
            }
            if settling {
                shared.phase.send_if_modified(|phase| std::mem::replace(phase, Phase::Settling) != Phase::Settling);
            }
            let tally = shared.tally();
            progress.show(&tally);
            if plan.args.publishers == 0 && settling {
                self.drain = None;
                return Ok(false);
            }
            let Some(expected) = expected_deliveries(plan, &tally.counts, self.drain) else { continue };
            if self.publishers.len() == tally.waiting_publishers && tally.counts.received >= expected {
                return Ok(false);
            }
            if tally.last_progress.elapsed() > plan.patience() {
                return Ok(true);
            }
        }
    }

    async fn close_publishers(&mut self) -> Result<(), Error> {
        let limit = self.shared.plan.args.timeout;
        let silent = |_| warren_client::Error::Silent(limit);
        while let Some(closed) = tokio::time::timeout(limit, self.publishers.join_next()).await.map_err(silent)? {
            joined(closed)?;
        }
        Ok(())
    }

    /// A broker that has stalled may not answer, and then the report is worth more than a second complaint.
    async fn stop_consumers(&mut self, stalled: bool) -> Result<Vec<Connection>, Error> {
        self.shared.phase.send_replace(Phase::Stopping);
        let (mut connections, limit) = (Vec::new(), self.shared.plan.args.timeout);
        loop {
            match tokio::time::timeout(limit, self.consumers.join_next()).await {
                Ok(Some(stopped)) => connections.push(joined(stopped)?),
                Ok(None) => return Ok(connections),
                Err(_) if stalled => return Ok(connections),
                Err(_) if self.shared.tally().last_progress.elapsed() < limit => {}
                Err(_) => return Err(warren_client::Error::Silent(limit).into()),
            }
        }
    }
}

async fn hold_and_close(mut connection: Connection, hold: Duration) -> Result<(), Error> {
    match tokio::time::timeout(hold, connection.idle()).await {
        Ok(error) => Err(error.into()),
        Err(_) => Ok(connection.close().await?),
    }
}
