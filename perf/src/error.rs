//! Why a run could not be carried out. Each is one line, and none quotes the URL, which may hold a password.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(&'static str),
    #[error(transparent)]
    Broker(#[from] warren_client::Error),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    System(io::Error),
}

impl Error {
    pub fn protocol(cause: impl ToString) -> Self {
        warren_client::Error::protocol(cause).into()
    }
}
