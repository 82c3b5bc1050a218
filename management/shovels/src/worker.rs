//! The life of one shovel on one node: it runs while it has leave, and deletes its parameter when its work is done.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use warren_access::Dialer;
use warren_catalog::{Client, Edit, Parameter, Setting};
use warren_observe::ShovelReport;
use warren_ramps::{FaultKind, State, Status, Until};
use warren_show::text;

use crate::assemble::Parts;
use crate::gauge::Gauge;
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
    /// Another try could cost a message, so it waits to be restarted.
    Halted(String),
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
                    Ending::Halted(why) => (why, None),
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
            Err(fault) if !is_interrupted && fault.kind == FaultKind::Worn => Ending::Halted(fault.text),
            Err(fault) if !is_interrupted => Ending::Failed(fault.text),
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
