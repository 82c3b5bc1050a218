//! Flags that several commands share.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Map, Value};
use warren_show::input::{Pair, pair, time_or_seconds};

use crate::failure::{Exit, Result};
use crate::http::Api;
use crate::output::Column;

pub(crate) const VHOST_VARIABLE: &str = "WARREN_VHOST";

/// The most that the API gives at a time.
const PAGE_ITEMS: usize = 500;

#[derive(clap::Args)]
pub(crate) struct Vhost {
    /// The vhost
    #[arg(long, env = VHOST_VARIABLE, default_value = "/", value_name = "NAME")]
    pub vhost: String,
}

#[derive(clap::Args)]
pub(crate) struct AnyVhost {
    /// Only those of this vhost
    #[arg(long, env = VHOST_VARIABLE, value_name = "NAME")]
    pub vhost: Option<String>,
}

impl AnyVhost {
    /// The path of a list that takes the vhost behind its name.
    pub fn after<'a>(&'a self, list: &'a str) -> Vec<&'a str> {
        [list].into_iter().chain(self.vhost.as_deref()).collect()
    }

    /// The path of a list that is found under its vhost.
    pub fn before<'a>(&'a self, list: &'a str) -> Vec<&'a str> {
        self.vhost.as_deref().map_or(vec![list], |vhost| vec!["vhosts", vhost, list])
    }
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only those whose name this regular expression matches
    #[arg(value_name = "REGEX")]
    pattern: Option<String>,
    /// The heading of the column to sort by
    #[arg(long, value_name = "COLUMN", default_value = "name")]
    sort: String,
    /// The largest first
    #[arg(long)]
    reverse: bool,
    /// No more than this many
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl Selection {
    /// Has the broker select and sort, and prints the result.
    pub async fn print(&self, api: &Api, path: &[&str], columns: &[Column]) -> Result {
        let field = |(_, pointer): &Column| pointer[1..].replace('/', ".");
        let Some(sort) = columns.iter().find(|(heading, _)| heading.eq_ignore_ascii_case(&self.sort)) else {
            let known = Vec::from_iter(columns.iter().map(|(heading, _)| heading.to_lowercase())).join(", ");
            return Err(Exit::Usage.because(format_args!("cannot sort by {:?}; the columns are {known}", self.sort)));
        };
        let mut query = vec![("sort", field(sort)), ("sort_reverse", self.reverse.to_string())];
        query.extend((!api.json).then(|| ("columns", Vec::from_iter(columns.iter().map(field)).join(","))));
        // A table shows a count that nobody knows as a dash. A script could take it for zero, so JSON fails instead.
        query.push(("disable_stats", (!api.json).to_string()));
        query.extend(self.pattern.iter().flat_map(|regex| [("name", regex.clone()), ("use_regex", "true".into())]));

        // One request, since the order may change from one page to the next.
        let limit = self.limit.map_or(usize::MAX, |limit| limit as usize);
        let request = api.request(Method::GET, path)?.query(&query);
        let mut items = match limit {
            ..=PAGE_ITEMS => api.answer::<Page>(request.query(&[("page", 1), ("page_size", limit)])).await?.items,
            _ => api.answer(request).await?,
        };
        items.truncate(limit);
        api.print(columns, items)
    }
}

#[derive(serde::Deserialize)]
struct Page {
    items: Vec<Value>,
}

pub(crate) fn time(text: &str) -> std::result::Result<Duration, &'static str> {
    let time = time_or_seconds(text).filter(|time| (0.001..=1e9).contains(&time.as_secs_f64()));
    time.ok_or("it must be a time above zero, such as 500ms, 5s or a number of seconds")
}

pub(crate) fn object(pairs: Vec<Pair>) -> Map<String, Value> {
    pairs.into_iter().collect()
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An argument, whose value is JSON or else text; may be repeated
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<Pair>,
}

impl Arguments {
    pub fn object(self) -> Map<String, Value> {
        object(self.arguments)
    }
}

#[derive(clap::Args)]
pub(crate) struct Properties {
    /// A header, whose value is JSON or else text; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<Pair>,
    /// A property, such as content_type=text/plain or priority=5; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<Pair>,
}

impl Properties {
    /// As the HTTP API spells them.
    pub fn object(self) -> Map<String, Value> {
        let mut properties = object(self.properties);
        properties.extend((!self.headers.is_empty()).then(|| ("headers".into(), object(self.headers).into())));
        properties
    }
}

fn property(text: &str) -> std::result::Result<Pair, String> {
    const NUMBERS: [&str; 3] = ["delivery_mode", "priority", "timestamp"];
    const TEXTS: [&str; 9] = [
        "content_type",
        "content_encoding",
        "correlation_id",
        "reply_to",
        "expiration",
        "message_id",
        "type",
        "user_id",
        "app_id",
    ];
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    let name = name.replace('-', "_");
    if NUMBERS.contains(&&*name) {
        value.parse::<u64>().map(|number| (name, number.into())).map_err(|_| "that property is a whole number".into())
    } else if TEXTS.contains(&&*name) {
        Ok((name, value.into()))
    } else {
        Err(format!("the properties are {}, {}", TEXTS.join(", "), NUMBERS.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_json_if_it_reads_so_and_broken_json_is_not_taken_for_text() {
        let values = ["a=5", "a=\"5\"", "a=b=c", "a=[\"x\"]", "a=", "a=007"].map(|text| pair(text).unwrap().1);
        assert_eq!(values, [json!(5), json!("5"), json!("b=c"), json!(["x"]), json!(""), json!("007")]);
        assert!(["a=[x]", "a", "=1"].iter().all(|text| pair(text).is_err()));
    }

    #[test]
    fn a_property_has_the_type_that_amqp_gives_it() {
        assert_eq!(property("message-id=7"), Ok(("message_id".into(), json!("7"))));
        assert_eq!(property("priority=7"), Ok(("priority".into(), json!(7))));
        assert!(property("priority=high").is_err() && property("colour=red").is_err());
    }
}
