//! `warren queue`

use super::admin::Target;
use super::admin::moves::Move;
use crate::Error;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Move queues to other nodes while they are in use; the move goes on if this is interrupted
    Move {
        #[command(flatten)]
        wish: Move,
        #[command(flatten)]
        target: Target,
    },
}

pub(super) fn run(Command::Move { wish, target }: Command) -> Result<(), Error> {
    target.run(async |admin| wish.run(admin).await)
}
