//! `warren migrate`
//!
//! It keeps no state of its own. What is left to do is whatever the source has and the target lacks, so a run that was
//! interrupted is finished by the next.

mod broker;
mod definitions;
mod drain;
mod entrance;
mod finding;
mod migration;
mod queues;
mod report;
mod selection;

use std::cell::Cell;
use std::time::Duration;

use clap::value_parser;
use serde_json::json;
use tokio::time::sleep;

use self::broker::Broker;
use self::definitions::List;
use self::drain::Drain;
use self::migration::Migration;
use self::report::Report;
use self::selection::{Rules, Scope, Selection, select};
use crate::failure::{Exit, Result, catch_signals};
use crate::http::{Api, Options};
use crate::login::SourceLogin;
use crate::output;

/// What its connections are called.
const NAME: &str = "warren migrate";
/// How long what is on its way may take to be confirmed after a signal. Then it is left at the source.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) const EXIT_CODES: &str = "Exit codes: 0 the source has, or would have, no messages and no clients left, \
    8 it is still needed, 6 the target refuses the definitions, 1 failed, 2 bad usage, 3 broker unreachable, \
    4 access denied, 5 not found, 7 broker degraded";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Go ahead: import the definitions and move the messages. Without this, it only reports
    #[arg(long)]
    go: bool,
    /// Leave the other part alone
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// Only this vhost, with the users that have permissions in it; may be repeated [default: all]
    #[arg(long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Import shovels too, which start at once
    #[arg(long)]
    with_shovels: bool,
    /// How many queues are drained at a time
    #[arg(long, value_name = "QUEUES", default_value_t = 8, value_parser = value_parser!(u16).range(1..=256))]
    parallel: u16,
    /// How many messages of a queue are on their way, which is the most that an interruption repeats
    #[arg(long, value_name = "MESSAGES", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    window: u16,
    #[command(flatten)]
    target: Options,
    /// The target's AMQP address [default: the host of --url, at the port that it reports]
    #[arg(long, value_name = "URL", help_heading = "Broker")]
    amqp: Option<String>,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
struct Source {
    /// The management API of the broker to leave, such as http://rabbit:15672
    #[arg(long, value_name = "URL")]
    from: String,
    /// Its AMQP address [default: the host of --from, at the port that it reports]
    #[arg(long, value_name = "URL")]
    from_amqp: Option<String>,
    #[command(flatten)]
    login: SourceLogin,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Definitions,
    Messages,
}

pub(crate) async fn run(args: Args) -> Result {
    let Args { go, only, vhosts, with_shovels, parallel, window, source, target, amqp } = args;
    let source_login = source.login.beside(&target.login);
    let (source_api, target_api) = (Api::at(&source.from, &source_login)?, Api::new(&target)?);
    let source = Broker::reach(source_api, &source_login, source.from_amqp, "--from-amqp").await?;
    let target = Broker::reach(target_api, &target.login, amqp, "--amqp").await?;
    let is_unknown = |name: &&String| !source.definitions.list(List::Vhosts).iter().any(|it| it["name"] == **name);
    if let Some(name) = vhosts.iter().find(is_unknown) {
        return Err(Exit::NotFound.because(format_args!("the source has no vhost {name:?}")));
    }
    source.prove_apart_from(&target).await?;
    target.prove_apart_from(&source).await?;

    let (scope, exchange_types) = (Scope(&vhosts), &target.exchange_types());
    let rules =
        Rules { scope, with_shovels, login: target.user(), exchange_types, target_is_warren: target.is_warren() };
    let Selection { import, present, mut findings } = match only {
        Some(Part::Messages) => Selection::default(),
        _ => select(&source.definitions, &target.definitions, &rules),
    };
    let checked = target.check(&import).await.map(|warnings| findings.extend(warnings));
    let report = Report {
        source: source.description(),
        target: target.description(),
        definitions: import.counts(),
        definitions_present: present,
        findings,
        ..Report::default()
    };
    let is_interrupted = &Cell::new(false);
    let drain =
        Drain { source: &source, target: &target, window, parallel, is_interrupted, tallies: Default::default() };
    let mut migration = Migration { drain, scope, import, report };
    let (with_messages, json) = (only != Some(Part::Definitions), target.api.json);
    if with_messages {
        migration.plan().await?;
    }
    if !json {
        say(&migration.report.plan())?;
    }

    let result = match checked {
        Ok(()) if go => go_ahead(&mut migration, with_messages, json).await,
        Ok(()) => {
            output::note("Nothing was changed. Add --go to go ahead.");
            Ok(())
        }
        refused => refused,
    };
    let result = result.and_then(|()| migration.report.verdict());
    if json {
        let mut report = json!(migration.report);
        report["error"] = json!(result.as_ref().err().map(|failure| &failure.text));
        say(&output::tame_json(&format!("{report:#}")))?;
    }
    result
}

async fn go_ahead(migration: &mut Migration<'_>, with_messages: bool, json: bool) -> Result {
    migration.import().await?;
    if !with_messages {
        output::note("The definitions are imported.");
        return Ok(());
    }
    let (mut signals, is_interrupted) = (catch_signals()?, migration.drain.is_interrupted);
    let signals = async {
        signals.next().await;
        is_interrupted.set(true);
        sleep(STOP_PATIENCE).await;
    };
    let result = tokio::select! {
        result = migration.take_turns() => result,
        () = signals => Err(Exit::Interrupted.because("interrupted; what was not confirmed stays at the source")),
    };
    migration.sum_up();
    if !json {
        say(&format!("\n{}", migration.report.outcome()))?;
    }
    result
}

/// A reader that has gone must neither stop a migration nor make it seem a success.
fn say(text: &str) -> Result {
    Exit::OutputClosed.or_default(output::say(text.trim_end()))
}
