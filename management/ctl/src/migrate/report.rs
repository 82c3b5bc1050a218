//! What a migration says: first what it would do, and then what it has done.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use warren_show::text::{count, counted, line};

use super::definitions::{List, text};
use super::finding::{Effect, Finding};
use crate::failure::{Exit, Result};

/// How many subjects of one kind of finding are named, unless the report is JSON.
const MAX_NAMED: usize = 10;

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub source: Value,
    pub target: Value,
    /// How many things of each list the target lacked.
    pub definitions: BTreeMap<List, u64>,
    pub definitions_present: u64,
    pub imported: bool,
    /// Those that had messages.
    pub queues: Vec<Row>,
    pub findings: Vec<Finding>,
}

#[derive(Default, Serialize)]
pub(super) struct Row {
    pub vhost: String,
    pub name: String,
    /// Confirmed by the target in this run.
    pub moved: u64,
    /// Still at the source, when it was last asked.
    pub left: u64,
    /// Those of `left` that nothing keeps there.
    pub movable: u64,
}

impl Report {
    /// How many messages there are of a sort, and in how many queues.
    fn total(&self, sort: fn(&Row) -> u64) -> String {
        let numbers = || self.queues.iter().map(sort).filter(|&number| number > 0);
        let messages = counted(numbers().fold(0, u64::saturating_add), "message");
        format!("{messages} of {}", counted(numbers().count() as u64, "queue"))
    }

    pub fn plan(&self) -> String {
        let broker = |it: &Value| {
            let [product, url, amqp, user] = ["product", "url", "amqp", "user"].map(|field| line(text(it, field)));
            format!("{product} at {url} and {amqp}, as {user}")
        };
        let things = self.definitions.iter().map(|(&list, &number)| match list {
            List::Policies if number != 1 => format!("{} policies", count(number)),
            _ => counted(number, list.noun()),
        });
        let mut things = things.reduce(|all, next| format!("{all}, {next}")).unwrap_or("nothing".into());
        if self.definitions_present > 0 {
            things += &format!(" (the target has {} already)", counted(self.definitions_present, "definition"));
        }
        let (source, target, messages) = (broker(&self.source), broker(&self.target), self.total(|row| row.movable));
        format!("From    {source}\nTo      {target}\nImport  {things}\nMove    {messages}\n{}", self.spell(|_| true))
    }

    pub fn outcome(&self) -> String {
        let findings = self.spell(|finding| finding.effect == Effect::Unfinished);
        format!("Moved   {}\nLeft    {}\n{findings}", self.total(|row| row.moved), self.total(|row| row.left))
    }

    fn spell(&self, is_wanted: fn(&Finding) -> bool) -> String {
        let mut findings = Vec::from_iter(self.findings.iter().filter(|finding| is_wanted(finding)));
        findings.sort();
        let mut page = String::new();
        for section in findings.chunk_by(|this, next| this.effect == next.effect) {
            page += match section[0].effect {
                Effect::LeftOut => "\nLeft out\n",
                Effect::Caution => "\nTake care\n",
                Effect::Unfinished => "\nStays at the source\n",
            };
            for alike in section.chunk_by(|this, next| this.kind == next.kind) {
                page += &format!("  {}:\n", alike[0].kind.meaning().1);
                page.extend(alike.iter().take(MAX_NAMED).map(|it| format!("    {}\n", line(it.to_string()))));
                if alike.len() > MAX_NAMED {
                    page += &format!("    and {} more, which --json lists\n", count((alike.len() - MAX_NAMED) as u64));
                }
            }
        }
        page
    }

    /// It fails unless the source can be switched off without the loss of a message, once the movable ones are moved.
    pub fn verdict(&self) -> Result {
        match self.findings.iter().filter(|finding| finding.effect == Effect::Unfinished).count() {
            0 => Ok(()),
            number => Err(Exit::Unfinished
                .because(format_args!("the source is still needed, for {}", counted(number as u64, "reason")))),
        }
    }
}
