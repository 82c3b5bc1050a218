//! `warren queue`

use super::admin::Target;
use super::admin::moves::Move;
use crate::Error;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    #[command(flatten)]
    Daily(warren_ctl::QueueCommand),
    /// Move queues to other nodes while they are in use; the move goes on if this is interrupted
    Move(MoveArgs),
}

#[derive(clap::Args)]
pub(super) struct MoveArgs {
    #[command(flatten)]
    wish: Move,
    #[command(flatten)]
    target: Target,
}

pub(super) fn run_move(MoveArgs { wish, target }: MoveArgs) -> Result<(), Error> {
    target.run(async |admin| wish.run(admin).await)
}
