//! The process's log, on standard error.

use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Error;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Log {
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long = "log", global = true, env = "WARREN_LOG", value_name = "LEVEL", default_value = "info")]
    level: LevelFilter,
    /// How the log is written
    #[arg(long, global = true, env = "WARREN_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Lines for people
    Text,
    /// One JSON object on each line
    Json,
}

impl Log {
    pub(super) fn start(self) {
        // What libraries log is for their own developers. Their failures reach Warren as errors, which it words itself.
        let libraries = if self.level == LevelFilter::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
        // Or a closed log would be reported to that log, by a macro that panics.
        let lines =
            tracing_subscriber::fmt::layer().log_internal_errors(false).with_target(false).with_writer(io::stderr);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
        };
        let wanted = Targets::new().with_target("warren", self.level).with_default(libraries);
        tracing_subscriber::registry().with(lines).with(wanted).init();
    }

    /// Says why the process ends.
    pub(super) fn fail(self, error: &Error) {
        if self.log_format == Format::Json && self.level != LevelFilter::OFF {
            tracing::error!("{error}");
        } else {
            let _ = writeln!(io::stderr(), "error: {error}");
        }
    }

    /// The arguments that make a child process log alike.
    pub(super) fn arguments(self) -> [String; 2] {
        let format = if self.log_format == Format::Json { "json" } else { "text" };
        [format!("--log={}", self.level), format!("--log-format={format}")]
    }

    /// A line of a child's output, marked with the name of its node. Names are padded to `width`.
    pub(super) fn mark(self, node: &str, width: usize, line: &[u8]) -> Vec<u8> {
        match line.strip_prefix(b"{").filter(|_| self.log_format == Format::Json) {
            // A node's name needs no escaping.
            Some(fields) => [format!(r#"{{"node":"{node}","#).as_bytes(), fields, b"\n"].concat(),
            None => [format!("{node:width$} | ").as_bytes(), line, b"\n"].concat(),
        }
    }
}
