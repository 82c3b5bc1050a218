//! `warren shovel`, which moves messages for as long as it runs.

mod ends;
mod progress;

use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use ends::{From, To};
use progress::Progress;
use warren_ramps::{GiveUp, Options, Refusals, Rewrite, Shovel, State, Status, Until};
use warren_show::text::counted;

use crate::commands::shovel::Verb;
use crate::failure::{Exit, Failure, Result, catch_signals, conclude};
use crate::login::{Login, SourceLogin};
use crate::output;
use crate::remote::Remote;

const REDRAW_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub(crate) struct Command {
    #[command(flatten)]
    args: Args,
    #[command(subcommand)]
    lasting: Option<Remote<Verb>>,
}

impl Command {
    pub fn run(self) -> ExitCode {
        self.lasting.map_or_else(|| conclude(run(self.args)), Remote::run)
    }
}

#[derive(clap::Args)]
struct Args {
    /// Stop when the queue has no message left
    #[arg(long)]
    until_empty: bool,
    /// Stop after this many messages
    #[arg(long, short = 'n', conflicts_with = "until_empty", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// How many messages may be on their way, and so be repeated after a failure
    #[arg(long, value_name = "COUNT", default_value_t = Options::default().window, value_parser = value_parser!(u16).range(1..))]
    window: u16,
    /// Reject what the destination refuses; a queue with no dead-letter exchange then drops it [default: leave it]
    #[arg(long, requires = "from_queue")]
    dead_letter: bool,
    /// Move the user_id property to a header, for a destination that would refuse it from this user
    #[arg(long)]
    move_user_id: bool,
    #[command(flatten, next_help_heading = "Source")]
    from: From,
    #[command(flatten)]
    from_login: SourceLogin,
    #[command(flatten, next_help_heading = "Destination")]
    to: To,
    #[command(flatten)]
    login: Login,
}

async fn run(
    Args { until_empty, count, window, dead_letter, move_user_id, from, from_login, to, login }: Args,
) -> Result {
    let (source, sink) = ends::build(&from, &from_login.beside(&login), &to, &login)?;
    let until = count.map_or(if until_empty { Until::Empty } else { Until::Stopped }, Until::Count);
    let options = Options {
        window,
        until,
        refusals: if dead_letter { Refusals::DeadLetter } else { Refusals::Keep },
        give_up: GiveUp::OnFirstFailure,
        rewrite: Rewrite { move_user_id, ..Rewrite::default() },
        ..Options::default()
    };
    let (mut signals, progress) = (catch_signals()?, Progress::new(until, to.is_terminal()));
    let shovel = Shovel::new(source, sink, options).on_notice(progress.teller());
    let (handle, mut redraw) = (shovel.handle(), tokio::time::interval(REDRAW_PERIOD));
    let mut running = std::pin::pin!(shovel.run());
    let result = loop {
        tokio::select! {
            result = &mut running => break result,
            () = signals.next() => handle.stop(),
            _ = redraw.tick() => progress.show(&handle.status()),
        }
    };
    drop(progress);

    let status = handle.status();
    let mut account = account(&status);
    if let Some(line) = status.resume_at.filter(|_| from.is_lines() && status.state != State::Finished) {
        account += &format!("; go on with --from-line {line}");
    }
    let was_to_finish = until != Until::Stopped || from.is_lines();
    let Failure { exit, text } = match result {
        Err(fault) => fault.into(),
        Ok(_) if status.state == State::Stopped && was_to_finish => Exit::Interrupted.because("interrupted"),
        Ok(_) if status.kept > 0 => Exit::Refused.because("the destination did not take everything"),
        Ok(_) => {
            output::note(&account);
            return Ok(());
        }
    };
    Err(exit.because(format_args!("{text}\n{account}")))
}

fn account(status: &Status) -> String {
    let others =
        [(status.kept, "left behind"), (status.dead_lettered, "dead-lettered"), (status.resent, "may have sent twice")];
    let others = others.iter().filter(|(count, _)| *count > 0);
    others.fold(format!("moved {}", counted(status.moved, "message")), |text, (count, what)| {
        format!("{text}, {what} {}", warren_show::text::count(*count))
    })
}
