//! What is wrong with a topology, and where.

use std::collections::BTreeMap;
use std::fmt::Display;

/// The most mistakes that are listed. A file with more is hardly a topology, and the rest are only counted.
const MAX_LISTED: usize = 100;

/// Where a table and its keys are in the file, as byte offsets.
#[derive(Default)]
pub(super) struct Place {
    pub(super) table: usize,
    pub(super) keys: BTreeMap<&'static str, usize>,
}

impl Place {
    /// Where the key is, or the table if it lacks the key.
    pub(super) fn of(&self, key: &str) -> usize {
        self.keys.get(key).copied().unwrap_or(self.table)
    }
}

/// Each is a problem, a semicolon and a suggestion, at a byte offset.
#[derive(Default)]
pub(super) struct Mistakes {
    listed: Vec<(usize, String)>,
    unlisted: usize,
}

impl Mistakes {
    pub(super) fn add(&mut self, at: usize, mistake: impl Display) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push((at, mistake.to_string().replace(char::is_control, " ")));
        } else {
            self.unlisted += 1;
        }
    }

    /// Adds a mistake unless one is known there, of which it would only be a consequence.
    pub(super) fn add_first(&mut self, at: usize, mistake: impl Display) {
        if !self.listed.iter().any(|(known, _)| *known == at) {
            self.add(at, mistake);
        }
    }

    /// The choice that `word` is most likely a slip for.
    pub(super) fn nearest<'a>(&self, word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let word = word.to_lowercase();
        let slips = word.len().div_ceil(3).min(3);
        let choices = choices.into_iter().take_while(|_| self.unlisted == 0);
        let choices = choices.filter(|choice| choice.len().abs_diff(word.len()) <= slips);
        let distances = choices.map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice));
        distances.min().filter(|(distance, _)| *distance <= slips).map(|(_, choice)| choice)
    }

    /// Fails with one line for each mistake, in the file's order.
    pub(super) fn verdict(mut self, text: &str) -> Result<(), Vec<String>> {
        self.listed.sort_by_key(|(at, _)| *at);
        let line = |at| 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        let mut lines: Vec<_> =
            self.listed.into_iter().map(|(at, what)| format!("line {}: {what}", line(at))).collect();
        lines.dedup();
        lines.extend((self.unlisted > 0).then(|| format!("and {} more", self.unlisted)));
        if lines.is_empty() { Ok(()) } else { Err(lines) }
    }
}
