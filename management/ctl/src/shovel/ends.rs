//! The flags that name a shovel's source and sink.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use clap::value_parser;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use warren_ramps::encoding::{Body, Encode, Json};
use warren_ramps::{
    Broker, BrokerSink, BrokerSource, Declare, Endpoint, FileSink, FileSource, Origin, Queue, Sink, Source, Target,
    Webhook,
};

use crate::amqp::Amqp;
use crate::failure::{Exit, Result};
use crate::login::{Login, parse_url};
use crate::messages::short;

#[derive(clap::Args)]
pub(super) struct From {
    /// An amqp:// or amqps:// URL, a JSON Lines file, or - for standard input
    #[arg(long, required = true, value_name = "PLACE")]
    from: Option<String>,
    /// The queue to take messages out of
    #[arg(long, value_name = "NAME", value_parser = short)]
    from_queue: Option<String>,
    /// An exchange to listen to, for as long as the connection lasts
    #[arg(long, value_name = "NAME", value_parser = short, conflicts_with_all = ["from_queue", "until_empty"])]
    from_exchange: Option<String>,
    /// A key to bind to that exchange with; it may be repeated
    #[arg(long, value_name = "KEY", value_parser = short, requires = "from_exchange", default_value = "#")]
    from_key: Vec<String>,
    /// The line of a file to start at
    #[arg(long, value_name = "NUMBER", value_parser = value_parser!(u64).range(1..))]
    from_line: Option<u64>,
}

#[derive(clap::Args)]
pub(super) struct To {
    /// An amqp:// or amqps:// URL, an http:// or https:// webhook, a JSON Lines file, or - for standard output
    #[arg(long, required = true, value_name = "PLACE")]
    to: Option<String>,
    /// The queue to put messages in; it is declared durable if it is missing
    #[arg(long, value_name = "NAME", value_parser = short, group = "target")]
    to_queue: Option<String>,
    /// Keep each message's routing key on the way to that queue, by way of a temporary exchange
    #[arg(long, requires = "to_queue", conflicts_with_all = ["to_exchange", "republish"])]
    keep_keys: bool,
    /// The exchange to publish to
    #[arg(long, value_name = "NAME", value_parser = short, group = "target")]
    to_exchange: Option<String>,
    /// The routing key for that exchange [default: each message's own]
    #[arg(long, value_name = "KEY", value_parser = short, requires = "to_exchange", conflicts_with_all = ["to_queue", "republish"])]
    to_key: Option<String>,
    /// Publish each message to its own exchange, with its own key
    #[arg(long, group = "target")]
    republish: bool,
    /// Add to a file that is not empty
    #[arg(long)]
    append: bool,
    /// Write or post only each message's body, and not its JSON form
    #[arg(long)]
    body_only: bool,
    /// A file of `Name: value` lines, which are sent to a webhook with every request
    #[arg(long, value_name = "FILE")]
    headers_file: Option<PathBuf>,
    /// How many requests to a webhook may be out at once; more than one gives up the order [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
}

enum Place<'a> {
    Broker(&'a str),
    Webhook(&'a str),
    /// A file, or else a standard stream.
    Lines(Option<PathBuf>),
}

impl<'a> Place<'a> {
    /// Errors never quote it, as it may hold a password.
    fn parse(flag: &str, text: Option<&'a str>) -> Result<Self> {
        let text = text.unwrap_or_default();
        Ok(match text.split_once("://") {
            Some(("amqp" | "amqps", _)) => Self::Broker(text),
            Some(("http" | "https", _)) => Self::Webhook(text),
            Some(("file", _)) => {
                let path = reqwest::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                Self::Lines(Some(path.ok_or_else(|| usage(format_args!("{flag} must look like file:///PATH")))?))
            }
            None if text == "-" => Self::Lines(None),
            None if !text.is_empty()
                && !["amqp:", "amqps:", "http:", "https:"].iter().any(|it| text.starts_with(it)) =>
            {
                Self::Lines(Some(text.into()))
            }
            _ => return Err(usage(format_args!("{flag} must be a URL such as amqp://HOST:PORT, a file, or -"))),
        })
    }
}

fn usage(text: impl std::fmt::Display) -> crate::failure::Failure {
    Exit::Usage.because(text)
}

/// Fails if a flag is given that has no meaning for this kind of place.
fn only_for(kind: &str, is_that_kind: bool, flags: &[(&str, bool)]) -> Result {
    match flags.iter().find(|(_, is_given)| *is_given && !is_that_kind) {
        Some((flag, _)) => Err(usage(format_args!("{flag} is only for {kind}"))),
        None => Ok(()),
    }
}

impl From {
    pub fn is_lines(&self) -> bool {
        matches!(Place::parse("--from", self.from.as_deref()), Ok(Place::Lines(_)))
    }
}

impl To {
    /// Messages will be written where the progress bar would be.
    pub fn is_terminal(&self) -> bool {
        self.to.as_deref() == Some("-") && io::stdout().is_terminal()
    }

    fn check(&self, place: &Place<'_>) -> Result {
        let (is_broker, is_webhook) = (matches!(place, Place::Broker(_)), matches!(place, Place::Webhook(_)));
        let (queue, exchange) = (self.to_queue.is_some(), self.to_exchange.is_some());
        let for_broker = [("--to-queue", queue), ("--to-exchange", exchange), ("--republish", self.republish)];
        only_for("an amqp:// URL", is_broker, &for_broker)?;
        if is_broker && !for_broker.iter().any(|(_, is_given)| *is_given) {
            return Err(usage("say where messages go, with --to-queue, --to-exchange or --republish"));
        }
        only_for("a file", matches!(place, Place::Lines(Some(_))), &[("--append", self.append)])?;
        only_for("a file or a webhook", !is_broker, &[("--body-only", self.body_only)])?;
        let for_webhook =
            [("--headers-file", self.headers_file.is_some()), ("--concurrency", self.concurrency.is_some())];
        only_for("a webhook", is_webhook, &for_webhook)
    }

    fn target(&self) -> Target {
        match self.to_queue.clone() {
            Some(name) => {
                let queue = Queue { name, declare: Declare::IfMissing(Default::default()) };
                Target::Queue { queue, keep_keys: self.keep_keys }
            }
            None => Target::Exchange { name: self.to_exchange.clone(), key: self.to_key.clone() },
        }
    }

    fn headers(&self) -> Result<HeaderMap> {
        let Some(path) = &self.headers_file else { return Ok(HeaderMap::new()) };
        let text = std::fs::read_to_string(path).map_err(Exit::Usage.while_doing("cannot read the headers file"))?;
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty());
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        let wrong = |number: u64| usage(format_args!("line {number} of the headers file is not `Name: value`"));
        lines.map(|(number, line)| header(line).ok_or_else(|| wrong(number))).collect()
    }
}

fn endpoint(url: &str, login: &Login) -> Result<Endpoint> {
    Ok(Amqp::new(url, login, |url| login.credentials(url))?.0)
}

/// Some services put `@` in the path. That is no sign of a login gone astray unless there is a colon before it.
fn webhook_url(text: &str) -> Result<(reqwest::Url, bool)> {
    let login = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map(|(before, _)| before);
    match reqwest::Url::parse(text) {
        Ok(url) if login.is_some_and(|it| !it.contains(':')) => {
            let is_tls = url.scheme() == "https";
            Ok((url, is_tls))
        }
        _ => parse_url(text, "http"),
    }
}

pub(super) fn build(
    from: &From,
    from_login: &Login,
    to: &To,
    login: &Login,
) -> Result<(Box<dyn Source>, Box<dyn Sink>)> {
    let (origin, target) = (Place::parse("--from", from.from.as_deref())?, Place::parse("--to", to.to.as_deref())?);
    let for_broker = [("--from-queue", from.from_queue.is_some()), ("--from-exchange", from.from_exchange.is_some())];
    only_for("an amqp:// URL", matches!(origin, Place::Broker(_)), &for_broker)?;
    only_for("a file", from.is_lines(), &[("--from-line", from.from_line.is_some())])?;
    to.check(&target)?;
    if let (Place::Lines(Some(one)), Place::Lines(Some(other))) = (&origin, &target) {
        let [one, other] = [one, other].map(|path| path.metadata().ok().map(|it| (it.dev(), it.ino())));
        if one.is_some() && one == other {
            return Err(usage("--from and --to are the same file"));
        }
    }

    let mut source_broker = None;
    let source: Box<dyn Source> = match origin {
        Place::Webhook(_) => return Err(usage("a webhook can only be a destination")),
        Place::Lines(path) => {
            if let Some(path) = &path {
                path.metadata().map_err(Exit::Usage.while_doing("cannot read the file that --from names"))?;
            }
            Box::new(FileSource::new(path, Json, from.from_line.unwrap_or(1)))
        }
        Place::Broker(url) => {
            let origin = match (&from.from_queue, &from.from_exchange) {
                (Some(name), _) => Origin::Queue(Queue::existing(name)),
                (_, Some(name)) => Origin::Exchange { name: name.clone(), keys: from.from_key.clone() },
                _ => return Err(usage("say where messages come from, with --from-queue or --from-exchange")),
            };
            let endpoint = endpoint(url, from_login)?;
            source_broker = Some(endpoint.to_string());
            Box::new(BrokerSource::new(Broker::remote(vec![endpoint]), origin))
        }
    };
    let encoder: Box<dyn Encode> = if to.body_only { Box::new(Body) } else { Box::new(Json) };
    let sink: Box<dyn Sink> = match target {
        Place::Lines(path) => Box::new(FileSink::new(path, encoder, to.append)),
        Place::Broker(url) => {
            let endpoint = endpoint(url, login)?;
            if source_broker == Some(endpoint.to_string()) && to.to_queue.is_some() && from.from_queue == to.to_queue {
                return Err(usage("the source and the destination are the same queue"));
            }
            Box::new(BrokerSink::new(Broker::remote(vec![endpoint]), to.target()))
        }
        Place::Webhook(url) => {
            let ((url, is_tls), concurrency) = (webhook_url(url)?, to.concurrency.unwrap_or(1).into());
            let (headers, tls, timeout) = (to.headers()?, login.tls(is_tls)?, login.timeout());
            Box::new(Webhook { url, headers, tls, timeout, concurrency, encoder })
        }
    };
    Ok((source, sink))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_may_have_an_at_sign_in_its_path_but_no_stray_password() {
        let urls = ["https://example.com/hook/a@b/in", "https://ada:pw@example.com", "https://ada:1/pw@example.com"];
        assert_eq!(urls.map(|url| webhook_url(url).is_ok()), [true, true, false]);
    }
}
