//! `warren definitions`

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::Value;
use warren_show::text::line;

use crate::failure::{Exit, Result};
use crate::http::{Api, PATIENCE};
use crate::output;
use crate::remote::Action;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Write everything but the messages, in RabbitMQ's format
    Export {
        /// Where to write it, for its owner's eyes only [default: standard output]
        file: Option<PathBuf>,
        /// Only this vhost's policies, queues, exchanges and bindings
        #[arg(long, value_name = "NAME")]
        vhost: Option<String>,
    },
    /// Add what is in a file in RabbitMQ's format: all of it, or nothing
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Put its policies, queues, exchanges and bindings in this vhost
        #[arg(long, value_name = "NAME")]
        vhost: Option<String>,
        /// Only check it
        #[arg(long)]
        dry_run: bool,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::Export { file, vhost } => {
                let request = api.request(Method::GET, &[&["definitions"], vhost.as_deref().as_slice()].concat())?;
                let text = api
                    .send(request.timeout(api.timeout * PATIENCE))
                    .await?
                    .text()
                    .await
                    .map_err(|error| api.unreachable(&error))?;
                let text = output::tame_json(&text);
                let Some(path) = file else { return output::write(text.as_bytes()) };
                let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
                file.and_then(|mut file| file.write_all(text.as_bytes()))
                    .map_err(Exit::Failed.while_doing(format_args!("cannot write {}", path.display())))
            }
            Self::Import { file, vhost, dry_run } => {
                let text =
                    read(&file).map_err(Exit::Usage.while_doing(format_args!("cannot read {}", file.display())))?;
                let request =
                    api.request(Method::POST, &[&["warren", "definitions"], vhost.as_deref().as_slice()].concat())?;
                let report: Value = api
                    .answer(request.query(&[("dry_run", dry_run)]).body(text).timeout(api.timeout * PATIENCE))
                    .await?;
                if api.json {
                    return output::json(&report);
                }
                for warning in report["warnings"].as_array().into_iter().flatten() {
                    output::note(&format!("warning: {}", output::cell(warning)));
                }
                output::say(&line(output::cell(&report["summary"])))
            }
        }
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return fs::read(path);
    }
    let mut text = Vec::new();
    io::stdin().read_to_end(&mut text).map(|_| text)
}
