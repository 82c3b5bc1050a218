//! What the commands share that work on a running cluster.
//!
//! A command only gives an order and watches. The cluster does the work, so a command can be interrupted, and run again.

pub(super) mod departure;
pub(super) mod moves;
pub(super) mod recover;
pub(super) mod status;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use warren_catalog::{Definitions, Node, Operator, Order, Queue, Survey};
use warren_proto::NodeId;
use warren_show::text::counted;

use super::process::block_on;
use crate::error::{Context, Error};
use crate::node::voters_among;
use crate::{Topology, secret};

/// The pause between looks at the cluster.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Target {
    /// The file that describes the cluster; its secret is the authority
    #[arg(long, value_name = "FILE")]
    topology: PathBuf,
}

impl Target {
    pub(super) fn run(&self, work: impl AsyncFnOnce(&mut Admin) -> Result<(), Error>) -> Result<(), Error> {
        let topology = Topology::read(&self.topology)?;
        let key = secret::read(&topology.secret_file)?;
        let operator = Operator::new(voters_among(&topology.members), key, topology.name.clone());
        block_on(work(&mut Admin { topology, operator }))
    }
}

pub(super) struct Admin {
    topology: Topology,
    operator: Operator,
}

impl Admin {
    async fn survey(&mut self) -> Result<Survey, Error> {
        self.operator.survey().await.map_err(|error| Error(error.to_string()))
    }

    async fn survey_queues(&mut self) -> Result<Survey, Error> {
        self.operator.survey_queues().await.map_err(|error| Error(error.to_string()))
    }

    async fn order(&mut self, order: Order, doing: &str) -> Result<Survey, Error> {
        self.operator.order(&order).await.context(format_args!("cannot {doing}"))
    }

    async fn look_again(&mut self) -> Result<Survey, Error> {
        tokio::time::sleep(LOOK_EVERY).await;
        self.survey().await.context("stopped watching, though the work goes on")
    }
}

/// A bar on standard error, if that is a terminal.
struct Progress {
    bar: ProgressBar,
    /// The nodes that were last said to be down.
    down: String,
}

impl Progress {
    fn new(doing: String) -> Result<Self, Error> {
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {percent:>3}% {elapsed} {wide_msg}");
        let style = style.context("cannot draw a progress bar")?.progress_chars("=> ");
        let bar = ProgressBar::new(1).with_style(style).with_prefix(doing).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, down: String::new() })
    }

    /// Shows that `left` steps remain, of which `moving` are queues that are being copied.
    fn show(&mut self, survey: &Survey, left: u64, moving: &[&Arc<Queue>], detail: &str) {
        /// So that a part of one queue shows.
        const UNITS: u64 = 1000;
        let copies = survey.copies();
        let figures = || moving.iter().filter_map(|queue| copies.get(&queue.id).copied());
        let partly: u64 = figures().map(|(copied, total)| copied.min(total) * UNITS / total.max(1)).sum();
        let length = self.bar.length().unwrap_or(0).max(left * UNITS);
        self.bar.set_length(length);
        self.bar.set_position(length - left * UNITS + partly);
        self.bar.set_message(match figures().reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1)) {
            Some((copied, total)) => format!("{detail}; {copied} of {total} messages copied"),
            None => detail.into(),
        });
        let down = survey.definitions.nodes().filter(|node| !node.live && node.roles.queue).map(|node| node.id);
        let down = names(&survey.definitions, down);
        if down != self.down && !down.is_empty() {
            self.remark(format_args!("this may have to wait for what is down: {down}"));
        }
        self.down = down;
    }

    /// Writes a line that stays, with or without a terminal.
    fn remark(&self, line: impl Display) {
        self.bar.suspend(|| _ = writeln!(io::stderr(), "{line}"));
    }
}

fn find_node<'a>(survey: &'a Survey, name: &str) -> Result<&'a Node, Error> {
    survey.definitions.node(NodeId::of(name)).map(|node| &**node).ok_or_else(|| {
        let known = names(&survey.definitions, survey.definitions.nodes().map(|node| node.id));
        Error(format!("the cluster has no node {name:?}, only {known}"))
    })
}

/// In order, between commas.
fn names(definitions: &Definitions, nodes: impl IntoIterator<Item = NodeId>) -> String {
    let name = |id| definitions.node(id).map_or("a removed node", |node| &node.name);
    let mut names: Vec<_> = nodes.into_iter().map(name).collect();
    names.sort_unstable();
    names.join(", ")
}

fn queue_name(definitions: &Definitions, queue: &Queue) -> String {
    let vhost = definitions.vhost_name(queue.vhost).map_or(&[][..], |name| name);
    format!("queue '{}' in vhost '{}'", queue.name.escape_ascii(), vhost.escape_ascii())
}
