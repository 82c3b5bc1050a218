//! The life of one shovel on one node: it runs while it has leave, and deletes its parameter when its work is done.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use warren_access::Dialer;
use warren_catalog::{Client, Edit, Parameter, Setting};
use warren_observe::{ShovelReport, ShovelState};
use warren_ramps::{Handle, State, Status, Until};
use warren_runtime::now;
use warren_show::text;

use crate::assemble::Parts;
use crate::spec::Reconnect;
use crate::{Permit, Spec};

/// The pause before another try at what the ramps do not retry: reading files, and deleting the parameter.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Whether a shovel may run, or why not. Each new one ends the present run.
pub(crate) type Leave = Result<Permit, String>;

pub(crate) struct Worker {
    pub parameter: Arc<Parameter>,
    pub spec: Spec,
    /// It is closed when the shovel is no longer this node's.
    pub leave: watch::Receiver<Leave>,
    pub gauge: Arc<Gauge>,
    pub cluster: String,
    pub dialer: Dialer,
    pub catalog: Client,
}

enum Ending {
    /// It has moved all that it was to move.
    Finished,
    /// Its leave has changed.
    Interrupted,
    Failed(String),
}

impl Worker {
    pub async fn live(mut self) {
        while self.leave.has_changed().is_ok() {
            let leave = self.leave.borrow_and_update().clone();
            let (why, pause) = match leave {
                Err(why) => (why, None),
                Ok(permit) => match self.run(permit).await {
                    Ending::Finished => return self.retire().await,
                    Ending::Interrupted => continue,
                    Ending::Failed(why) => (why, self.pause()),
                },
            };
            if self.gauge.halt(&why) {
                tracing::warn!(vhost = ?self.parameter.vhost, shovel = ?self.parameter.name, "it is not running: {}", text::line(&why));
            }
            tokio::select! {
                _ = self.leave.changed() => {}
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
    }

    fn pause(&self) -> Option<Duration> {
        match self.spec.reconnect {
            Reconnect::BackingOff => Some(RETRY_PAUSE),
            Reconnect::After(delay) => Some(delay),
            Reconnect::Never => None,
        }
    }

    async fn run(&mut self, permit: Permit) -> Ending {
        let ShovelReport { forwarded, refused, .. } = self.gauge.read();
        let until = match self.spec.until {
            Until::Count(count) => Until::Count(count.saturating_sub(forwarded + refused)),
            other => other,
        };
        let (parameter, spec) = (self.parameter.clone(), self.spec.clone());
        let parts = Parts { parameter, spec, permit, cluster: self.cluster.clone(), dialer: self.dialer.clone() };
        let assembled = spawn_blocking(move || parts.assemble(until)).await;
        let shovel = match assembled.map_err(|error| error.to_string()).flatten() {
            Ok(shovel) => shovel,
            Err(why) => return Ending::Failed(why),
        };
        let (vhost, name) = (self.parameter.vhost.clone(), self.parameter.name.clone());
        tracing::info!(?vhost, shovel = ?name, "starting, from {} to {}", self.spec.source.uri(), self.spec.sink.uri());
        let shovel = shovel.on_notice(move |notice| tracing::warn!(?vhost, shovel = ?name, "{notice}"));
        let (handle, mut run) = (shovel.handle(), pin!(shovel.run()));
        self.gauge.begin(handle.clone(), until);
        let (outcome, is_interrupted) = tokio::select! {
            biased;
            _ = self.leave.changed() => {
                handle.stop();
                (run.await, true)
            }
            outcome = &mut run => (outcome, false),
        };
        self.gauge.end();
        match outcome {
            Ok(Status { state: State::Finished, .. }) => Ending::Finished,
            Err(fault) if !is_interrupted => Ending::Failed(fault.to_string()),
            _ => Ending::Interrupted,
        }
    }

    /// Whatever has replaced the parameter meanwhile stays.
    async fn retire(mut self) {
        let (Parameter { vhost, name, .. }, moved) = (&*self.parameter, self.gauge.read().forwarded);
        tracing::info!(?vhost, shovel = ?name, "deleting itself, having moved {}", text::counted(moved, "message"));
        self.gauge.halt("it has done its work, and is deleting itself");
        let delete = async {
            while self.catalog.edit(Edit::Retire(Setting::Parameter(self.parameter.clone()))).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        };
        // A node that is stopping waits a while too, or the work would be done again elsewhere.
        let give_up = async {
            while self.leave.changed().await.is_ok() {}
            sleep(RETRY_PAUSE).await;
        };
        tokio::select! {
            () = delete => {}
            () = give_up => {}
        }
    }
}

/// How a shovel is doing, for any thread to read.
pub(crate) struct Gauge(Mutex<Readings>);

struct Readings {
    /// As of the end of its last run.
    earlier: ShovelReport,
    run: Option<(Handle, Until)>,
}

impl Gauge {
    pub fn new(Parameter { vhost, name, .. }: &Parameter) -> Self {
        let earlier =
            ShovelReport { vhost: vhost.clone(), name: name.clone(), since: now(), ..ShovelReport::default() };
        Self(Mutex::new(Readings { earlier, run: None }))
    }

    fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self) -> ShovelReport {
        self.lock().sum()
    }

    fn begin(&self, handle: Handle, until: Until) {
        let mut readings = self.lock();
        (readings.earlier.since, readings.run) = (now(), Some((handle, until)));
    }

    fn end(&self) {
        let mut readings = self.lock();
        let earlier = ShovelReport { state: ShovelState::Starting, reason: None, pending: 0, ..readings.sum() };
        *readings = Readings { earlier, run: None };
    }

    /// Says whether that is news.
    pub fn halt(&self, why: &str) -> bool {
        let report = &mut self.lock().earlier;
        report.state = ShovelState::Terminated;
        report.reason.replace(why.into()).is_none_or(|before| before != why)
    }
}

impl Readings {
    fn sum(&self) -> ShovelReport {
        let earlier = self.earlier.clone();
        let Some((handle, until)) = &self.run else { return earlier };
        let status = handle.status();
        let refused = status.kept + status.dead_lettered;
        let limit = match *until {
            Until::Count(count) => Some(count),
            Until::Backlog => status.backlog,
            Until::Stopped | Until::Empty => None,
        };
        ShovelReport {
            state: match status.state {
                State::Starting => ShovelState::Starting,
                State::Running | State::Finished | State::Stopped => ShovelState::Running,
                State::Paused => ShovelState::Terminated,
            },
            reason: status.fault.filter(|_| status.state == State::Paused),
            forwarded: earlier.forwarded + status.moved,
            pending: status.in_flight,
            refused: earlier.refused + refused,
            failures: earlier.failures + status.failures,
            remaining: limit.map(|limit| limit.saturating_sub(status.moved + refused)),
            ..earlier
        }
    }
}
