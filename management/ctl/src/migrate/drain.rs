//! Empties queues into the target, with a shovel for each and several at a time.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, interval};
use warren_ramps::{
    self as ramps, BrokerSink, BrokerSource, FaultKind, GiveUp, Notice, Options, Origin, Shovel, Status, Target, Until,
};
use warren_show::text::{counted, span};

use super::broker::Broker;
use super::queues::{Key, Queue, is_limited};
use super::{NAME, entrance};
use crate::failure::{Exit, Result};
use crate::output;

/// How often a shovel's progress is looked at.
const GLANCE: Duration = Duration::from_millis(100);
const BAR: &str = "{wide_bar} {human_pos}/{human_len} messages, {eta} to go";

/// What has become of one queue.
#[derive(Default)]
pub(super) struct Tally {
    pub moved: u64,
    /// Those of them that went after the source was last asked what it has.
    pub recent: u64,
    /// How often it has been emptied.
    pub turns: u32,
    /// After one it is left alone, as each try would count against its messages' delivery limit.
    pub failure: Option<String>,
}

pub(super) struct Drain<'a> {
    pub source: &'a Broker,
    pub target: &'a Broker,
    pub window: u16,
    pub parallel: u16,
    pub is_interrupted: &'a Cell<bool>,
    pub tallies: RefCell<HashMap<Key, Tally>>,
}

impl Drain<'_> {
    /// Gives each queue a turn. `twins` are the target's queues. It fails only if a broker stays away.
    pub async fn run(&self, queues: &[&Queue], twins: &HashMap<Key, Queue>) -> Result {
        let style = ProgressStyle::with_template(BAR).map_err(Exit::Failed.while_doing("cannot draw progress"))?;
        let bar = ProgressBar::new(queues.iter().map(|queue| queue.ready()).sum()).with_style(style);
        let turns = stream::iter(queues.iter().copied()).take_while(|_| async { !self.is_interrupted.get() }).map(Ok);
        let turn = |queue| self.turn(queue, is_limited(queue, twins.get(&queue.key())), &bar);
        let result = turns.try_for_each_concurrent(usize::from(self.parallel), turn).await;
        bar.finish_and_clear();
        result
    }

    /// A lost connection ends the turn of a queue that `is_limited`. Duplicates take room, and could push other messages
    /// out, so whether the rest fits has to be asked anew.
    async fn turn(&self, queue: &Queue, is_limited: bool, bar: &ProgressBar) -> Result {
        let subject = format!("queue {} in {}", queue.name, queue.vhost);
        let refusal = Arc::new(OnceLock::new());
        let give_up = if is_limited { GiveUp::Always } else { GiveUp::OnMistake };
        let shovel = self.shovel(queue, give_up).on_notice(teller(subject.clone(), bar.clone(), refusal.clone()));
        let (handle, mut run, mut glances) = (shovel.handle(), pin!(shovel.run()), interval(GLANCE));
        let (mut moved, mut moved_at, mut stall) = (0, Instant::now(), None);
        let patience = self.source.api.timeout;

        let ended = loop {
            let ended = tokio::select! { ended = &mut run => Some(ended), _ = glances.tick() => None };
            let status = handle.status();
            if status.moved > moved {
                let more = status.moved - moved;
                bar.inc(more);
                self.record(queue, |tally| (tally.moved, tally.recent) = (tally.moved + more, tally.recent + more));
                (moved, moved_at) = (status.moved, Instant::now());
            }
            if let Some(ended) = ended {
                break ended;
            }
            if moved_at.elapsed() >= patience {
                stall
                    .get_or_insert(status.fault.unwrap_or_else(|| format!("nothing has moved for {}", span(patience))));
            }
            // A queue that is still published to lets the others have their turn, unless the messages that a stop puts
            // back could pass a delivery limit.
            let is_refilling = moved > queue.ready() + u64::from(self.window) && queue.delivery_limit().is_none();
            if stall.is_some() || is_refilling || self.is_interrupted.get() {
                handle.stop();
            }
        };

        let has_stalled = stall.is_some();
        let is_cut_off = ended.as_ref().is_err_and(|fault| fault.kind == FaultKind::Unreachable);
        let failure = match ended {
            Ok(Status { kept: kept @ 1.., .. }) if let Some(cause) = refusal.get() => {
                Some(format!("the target refused {} ({cause})", counted(kept, "message")))
            }
            Ok(_) => stall,
            Err(fault) => Some(fault.text),
        };
        let but = failure.as_ref().map(|why| format!(", but {why}")).unwrap_or_default();
        bar.suspend(|| output::note(&format!("{subject}: moved {}{but}", counted(moved, "message"))));
        self.record(queue, |tally| (tally.turns, tally.failure) = (tally.turns + 1, failure.filter(|_| !is_cut_off)));
        if has_stalled {
            self.check_brokers(&queue.vhost).await?;
        }
        Ok(())
    }

    fn record(&self, queue: &Queue, change: impl FnOnce(&mut Tally)) {
        change(self.tallies.borrow_mut().entry(queue.key()).or_default());
    }

    fn shovel(&self, queue: &Queue, give_up: GiveUp) -> Shovel {
        let end = |broker: &Broker| ramps::Broker::remote(vec![broker.endpoint(&queue.vhost)]);
        let source = BrokerSource::new(end(self.source), Origin::Queue(ramps::Queue::existing(&queue.name)));
        let entrance = Target::Exchange { name: Some(entrance::name(&queue.name)), key: None };
        let options =
            Options { name: NAME.into(), window: self.window, until: Until::Empty, give_up, ..Options::default() };
        Shovel::new(source, BrokerSink::new(end(self.target), entrance), options)
    }

    /// Without this, each of thousands of queues would wait in turn for a broker that is gone.
    async fn check_brokers(&self, vhost: &str) -> Result {
        for broker in [self.source, self.target] {
            match broker.connect(vhost).await {
                Ok(connection) => connection.close().await?,
                Err(failure) if failure.exit == Exit::Unreachable => return Err(failure),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// Passes a shovel's notices on. Of its refusals, which may be thousands, only the first is told and remembered.
fn teller(subject: String, bar: ProgressBar, refusal: Arc<OnceLock<String>>) -> impl FnMut(&Notice) + Send {
    move |notice| match notice {
        Notice::Refused { cause, .. } if refusal.set(cause.clone()).is_err() => {}
        _ => bar.suspend(|| output::note(&format!("{subject}: {notice}"))),
    }
}
