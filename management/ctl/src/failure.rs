//! Why a command failed, and the exit code that tells a script.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use warren_client::Signals;
use warren_show::text::line;

/// The codes that commands end with. Scripts rely on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Nothing reads the output any more, which is no error.
    OutputClosed = 0,
    Failed = 1,
    /// As clap's own.
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    Refused = 6,
    Degraded = 7,
    /// A migration has left messages at the source, or would.
    Unfinished = 8,
    Interrupted = 130,
}

pub(crate) const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad usage, 3 broker unreachable, 4 access denied, \
    5 not found, 6 refused or unroutable, 7 broker degraded";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub exit: Exit,
    pub text: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Exit {
    pub fn because(self, text: impl Display) -> Failure {
        Failure { exit: self, text: text.to_string() }
    }

    /// For `map_err`: puts what was being done in front of a cause.
    pub fn while_doing<E: Display>(self, doing: impl Display) -> impl FnOnce(E) -> Failure {
        move |cause| self.because(format_args!("{doing}: {cause}"))
    }

    /// Takes a failure of this kind for an empty answer.
    pub fn or_default<T: Default>(self, result: Result<T>) -> Result<T> {
        result.or_else(|failure| if failure.exit == self { Ok(T::default()) } else { Err(failure) })
    }
}

impl Failure {
    pub fn of_output(error: io::Error) -> Self {
        let exit = if error.kind() == io::ErrorKind::BrokenPipe { Exit::OutputClosed } else { Exit::Failed };
        exit.because(format_args!("cannot write the output: {error}"))
    }
}

impl From<warren_client::Error> for Failure {
    fn from(error: warren_client::Error) -> Self {
        warren_ramps::Fault::from(error).into()
    }
}

impl From<warren_ramps::Fault> for Failure {
    fn from(fault: warren_ramps::Fault) -> Self {
        use warren_ramps::FaultKind::*;
        let exit = match fault.kind {
            Unreachable => Exit::Unreachable,
            Denied => Exit::Denied,
            NotFound => Exit::NotFound,
            Refused | Worn => Exit::Refused,
            Input => Exit::Usage,
            Broken | Failed => Exit::Failed,
        };
        exit.because(fault)
    }
}

pub(crate) fn catch_signals() -> Result<Signals> {
    Signals::catch().map_err(Exit::Failed.while_doing("cannot catch signals"))
}

/// Runs a command on a runtime of its own, and reports how it ended.
pub(crate) fn conclude(work: impl Future<Output = Result>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Exit::Failed.while_doing("cannot start a runtime")).and_then(|runtime| {
        let result = runtime.block_on(work);
        // A read of standard input, or a write to a full pipe, may never return.
        runtime.shutdown_background();
        result
    });
    let Err(Failure { exit, text }) = result else { return ExitCode::SUCCESS };
    if exit != Exit::OutputClosed {
        let lines: Vec<_> = text.lines().map(line).collect();
        let _ = writeln!(io::stderr(), "error: {}", lines.join("\n  "));
    }
    ExitCode::from(exit as u8)
}
