//! The course of a migration: look, import, and then drain and look again until nothing more can be moved.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use warren_show::text::counted;

use super::definitions::{Definitions, List, text};
use super::drain::Drain;
use super::entrance;
use super::finding::{Effect, Finding, Kind};
use super::queues::{Destination, Key, Queue};
use super::report::{Report, Row};
use super::selection::{Scope, allows_everything};
use crate::failure::{Exit, Result};

/// How often a queue is emptied in one run. Dead letters, and what consumers give back, take a second turn.
const MAX_TURNS: u32 = 5;
/// How long the API's figures are given to agree that a queue is empty. RabbitMQ renews them every five seconds.
const FIGURES_PATIENCE: Duration = Duration::from_secs(20);
/// The pause before a broker is asked again.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Migration<'a> {
    pub drain: Drain<'a>,
    pub scope: Scope<'a>,
    /// What the target is to be given.
    pub import: Definitions,
    pub report: Report,
}

/// Both brokers at one moment.
struct Survey {
    clients: Vec<Finding>,
    queues: Vec<Queue>,
    twins: HashMap<Key, Queue>,
}

impl Migration<'_> {
    async fn survey(&self) -> Result<Survey> {
        let Drain { source, target, .. } = self.drain;
        // In this order, whatever a client did before it left is counted.
        let clients = source.clients(self.scope).await?;
        let queues = source.queues(self.scope, |_| true).await?;
        let twins = target.queues(self.scope, Queue::has_length_limit).await?;
        Ok(Survey { clients, queues, twins: twins.into_iter().map(|twin| (twin.key(), twin)).collect() })
    }

    /// The permissions of the target's login, once the import is done.
    fn permissions(&self) -> impl Iterator<Item = &Value> {
        let target = self.drain.target;
        target.definitions.permissions_of(target.user()).chain(self.import.permissions_of(target.user()))
    }

    /// Puts into the report what would become of the messages.
    pub async fn plan(&mut self) -> Result {
        let survey = self.survey().await?;
        let (movable, findings) = self.assess(&survey);
        self.report.findings.extend(findings);
        let Drain { source, target, .. } = self.drain;
        let vhosts = HashSet::<_>::from_iter(movable.iter().map(|queue| queue.vhost.as_str()));
        let narrow = |side, permission: &Value| {
            let vhost = text(permission, "vhost");
            let finding = Finding::new(Kind::NarrowPermission, None, format!("vhost {vhost}")).with(side);
            (vhosts.contains(vhost) && !allows_everything(permission)).then_some(finding)
        };
        let at_source = source.definitions.permissions_of(source.user()).filter_map(|it| narrow("at the source", it));
        let mut cautions =
            Vec::from_iter(at_source.chain(self.permissions().filter_map(|it| narrow("at the target", it))));
        let may_impersonate =
            |user: &&Value| user["tags"].as_array().is_some_and(|it| it.contains(&"impersonator".into()));
        let login = target.definitions.list(List::Users).iter().find(|user| user["name"] == target.user());
        let login = login.filter(|user| !movable.is_empty() && !may_impersonate(user));
        cautions.extend(login.map(|user| List::Users.finding(Kind::UserId, user)));
        self.report.findings.extend(cautions);
        Ok(())
    }

    /// The queues that can be drained now, and what there is to say of all. The report's counts are renewed.
    fn assess<'s>(&mut self, survey: &'s Survey) -> (Vec<&'s Queue>, Vec<Finding>) {
        let destination = Destination {
            queues: &survey.twins,
            is_awaiting_import: !self.report.imported && !self.import.is_empty(),
            vhosts: &self.permissions().map(|permission| text(permission, "vhost").into()).collect(),
        };
        let (mut movable, mut findings, mut rows) = (Vec::new(), survey.clients.clone(), Vec::new());
        let tallies = self.drain.tallies.borrow();
        for queue in &survey.queues {
            let mut row =
                Row { vhost: queue.vhost.clone(), name: queue.name.clone(), left: queue.messages(), ..Row::default() };
            match (destination.takes(queue, &mut findings), tallies.get(&queue.key())) {
                (false, _) => {}
                (true, Some(tally)) if let Some(why) = &tally.failure => {
                    findings.push(queue.finding(Kind::Failed).with(why))
                }
                (true, Some(tally)) if tally.turns >= MAX_TURNS => {
                    findings.push(queue.finding(Kind::Refilled).with(counted(queue.ready(), "message")));
                }
                (true, _) => {
                    row.movable = queue.ready();
                    movable.push(queue);
                }
            }
            rows.extend((row.left > 0).then_some(row));
        }
        self.report.queues = rows;
        (movable, findings)
    }

    pub async fn import(&mut self) -> Result {
        self.patiently(async || self.drain.target.import(&self.import).await).await?;
        self.report.imported = true;
        Ok(())
    }

    /// Puts into the report what has been moved.
    pub fn sum_up(&mut self) {
        let rows = self.report.queues.drain(..).map(|row| ((row.vhost.clone(), row.name.clone()), row));
        let mut rows = BTreeMap::from_iter(rows);
        for (key, tally) in self.drain.tallies.take() {
            let row = rows.entry(key.clone()).or_insert(Row { vhost: key.0, name: key.1, ..Row::default() });
            row.moved = tally.moved;
            // These have left since the source was last asked.
            (row.left, row.movable) = (row.left.saturating_sub(tally.recent), row.movable.saturating_sub(tally.recent));
        }
        self.report.queues = rows.into_values().collect();
    }

    /// Drains until nothing is left that can be moved.
    pub async fn take_turns(&mut self) -> Result {
        let mut drained_at = Instant::now();
        loop {
            let survey = self.patiently(async || self.survey().await).await?;
            self.drain.tallies.borrow_mut().values_mut().for_each(|tally| tally.recent = 0);
            let (movable, findings) = self.assess(&survey);
            self.report.findings.retain(|finding| finding.effect != Effect::Unfinished);
            self.report.findings.extend(findings.into_iter().filter(|finding| finding.effect == Effect::Unfinished));
            if !movable.is_empty() {
                let entrances = entrance::definitions(&movable);
                self.patiently(async || self.drain.target.import(&entrances).await).await?;
                self.drain.run(&movable, &survey.twins).await?;
                drained_at = Instant::now();
            } else if survey.queues.iter().any(Queue::is_in_doubt) && drained_at.elapsed() < FIGURES_PATIENCE {
                sleep(PAUSE).await;
            } else {
                return Ok(());
            }
        }
    }

    /// Tries again while a broker is away, for as long as the timeout.
    async fn patiently<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.drain.source.api.timeout;
        loop {
            if self.drain.is_interrupted.get() {
                return Err(Exit::Interrupted.because("interrupted; run it again to go on"));
            }
            match attempt().await {
                Err(it) if matches!(it.exit, Exit::Unreachable | Exit::Degraded) && Instant::now() < deadline => {
                    sleep(PAUSE).await;
                }
                result => return result,
            }
        }
    }
}
