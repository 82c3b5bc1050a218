//! The one error of the library and its commands.

use std::fmt::Display;

/// Why a command failed: what was being done and what went wrong, in one line for each cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// Puts what was being done in front of a cause.
pub(crate) trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("{doing}: {cause}")))
    }
}
