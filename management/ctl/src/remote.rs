//! Gives every command in a tree the flags that say where the HTTP API is.

use std::process::ExitCode;

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, Subcommand};

use crate::failure::{EXIT_CODES, Result, conclude};
use crate::http::{Api, Options};

/// A command that works through the HTTP API.
pub(crate) trait Action {
    async fn run(self, api: &Api) -> Result;
}

/// Subcommands whose leaves all take [`Options`]. Clap's global flags would also reach commands mounted beside them.
pub(crate) struct Remote<T> {
    action: T,
    options: Options,
}

impl<T: Action> Remote<T> {
    pub fn run(self) -> ExitCode {
        conclude(async { self.action.run(&Api::new(&self.options)?).await })
    }
}

fn with_options(command: Command) -> Command {
    match command.has_subcommands() {
        true => command.mut_subcommands(with_options),
        false => Options::augment_args(command).after_long_help(EXIT_CODES),
    }
}

impl<T: Subcommand> Subcommand for Remote<T> {
    fn augment_subcommands(command: Command) -> Command {
        let own = with_options(T::augment_subcommands(Command::default()));
        // They are listed where they are mounted.
        command.subcommands(own.get_subcommands().map(|it| it.clone().display_order(None)))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        T::has_subcommand(name)
    }
}

impl<T: FromArgMatches> FromArgMatches for Remote<T> {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, Error> {
        let leaf = std::iter::successors(Some(matches), |matches| Some(matches.subcommand()?.1)).last();
        Ok(Self { action: T::from_arg_matches(matches)?, options: Options::from_arg_matches(leaf.unwrap_or(matches))? })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> std::result::Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
