//! Reads JSON objects in place, so that each value has its place in the file and a large file needs no tree.
//!
//! No message quotes a value, which may be a password.

use std::borrow::Cow;
use std::fmt::{self, Display};

use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::notes::{Notes, Place};
use crate::json::{self, Object};
use crate::loose;

/// More fields than any list of the API gives for one thing. An object with more is refused.
const MAX_FIELDS: usize = 256;

/// Problems stop an import. Warnings name what it leaves out, or what will have no effect.
#[derive(Default)]
pub(super) struct Findings {
    pub problems: Notes,
    pub warnings: Notes,
}

/// An object, from which fields are taken one by one. A field that is `null` counts as absent.
pub(super) struct Fields<'a> {
    /// The whole file.
    text: &'a str,
    pub place: Place,
    left: Vec<(Text<'a>, &'a RawValue)>,
    pub findings: Findings,
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Vec<(Text<'a>, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut entries = Vec::with_capacity(8);
        while let Some(entry) = map.next_entry()? {
            entries.extend((entries.len() <= MAX_FIELDS).then_some(entry));
        }
        Ok(entries)
    }
}

impl<'a> Fields<'a> {
    pub fn new(text: &'a str, place: Place, findings: Findings) -> Self {
        Self { text, place, left: Vec::new(), findings }
    }

    /// Starts on the object that `part` of the file is, and says whether it is one.
    pub fn open(&mut self, part: &'a str) -> bool {
        self.place = self.place_of(part.trim_ascii_start());
        let mut parser = serde_json::Deserializer::from_str(part);
        self.left.clear();
        match parser.deserialize_map(Entries).and_then(|entries| parser.end().map(|()| entries)) {
            Ok(entries) if entries.len() > MAX_FIELDS => {
                self.refuse(format_args!("an object may have {MAX_FIELDS} fields"))
            }
            Ok(entries) => {
                self.left = entries;
                return true;
            }
            Err(error) if error.is_data() => self.refuse("this must be an object, in { }"),
            Err(error) => self.refuse_syntax(part, &error),
        }
        false
    }

    fn refuse_syntax(&mut self, part: &'a str, error: &serde_json::Error) {
        let line_start: usize = part.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let rest = &part[part.floor_char_boundary(line_start + error.column().saturating_sub(1))..];
        // Text that is pasted from a page, or saved by some editors, has characters that only look right or do not show.
        let stranger = rest.chars().next().filter(|letter| !letter.is_ascii_graphic() && !letter.is_ascii_whitespace());
        let hint = stranger.map(|it| format!("; delete the character U+{:04X}, or type it again", u32::from(it)));
        let error = error.to_string();
        let cause = error.split(" at line ").next().unwrap_or_default();
        self.findings
            .problems
            .add(self.place_of(rest), format_args!("this is not JSON: {cause}{}", hint.unwrap_or_default()));
    }

    fn place_of(&self, part: &str) -> Place {
        Place { offset: (part.as_ptr().addr() - self.text.as_ptr().addr()) as u32, ..self.place }
    }

    pub fn refuse(&mut self, why: impl Display) {
        self.findings.problems.add(self.place, why);
    }

    pub fn warn(&mut self, what: impl Display) {
        self.findings.warnings.tally(self.place, what);
    }

    /// Drops fields that only describe the file.
    pub fn skip(&mut self, names: &[&str]) {
        self.left.retain(|(name, _)| !names.contains(&&*name.0));
    }

    /// Warns of each field that nobody has taken.
    pub fn close(&mut self) {
        for (Text(name), value) in std::mem::take(&mut self.left) {
            let place = self.place_of(value.get());
            self.findings.warnings.tally(place, format_args!("`{name}` means nothing here, and is ignored"));
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.left.iter().any(|(key, value)| key.0 == name && value.get() != "null")
    }

    /// A field, if it is there and `read` takes it.
    fn take<T, E: Display>(&mut self, name: &str, read: impl FnOnce(&'a RawValue) -> Result<T, E>) -> Option<T> {
        let (_, value) = self.left.remove(self.left.iter().position(|(key, _)| key.0 == name)?);
        if let Some((_, again)) = self.left.iter().find(|(key, _)| key.0 == name) {
            self.findings.problems.add(self.place_of(again.get()), format_args!("`{name}` is given twice"));
            self.skip(&[name]);
        }
        let read = (value.get() != "null").then(|| read(value))?;
        read.map_err(|why| self.findings.problems.add(self.place_of(value.get()), format_args!("`{name}` {why}"))).ok()
    }

    pub fn text(&mut self, name: &str) -> Option<Cow<'a, str>> {
        self.take(name, |value| Text::deserialize(value).map(|text| text.0).map_err(|_| "must be a string, in quotes"))
    }

    /// Strings that must be there. Each one that is not is reported.
    pub fn texts<const N: usize>(&mut self, names: [&str; N]) -> Option<[Cow<'a, str>; N]> {
        let found = names.map(|name| self.require(name).text(name));
        found.iter().all(Option::is_some).then(|| found.map(Option::unwrap_or_default))
    }

    pub fn require(&mut self, name: &str) -> &mut Self {
        if !self.has(name) {
            self.refuse(format_args!("`{name}` is missing"));
        }
        self
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.take(name, |value| loose::flag(value).map_err(|_| "must be true or false"))
    }

    pub fn tags(&mut self, name: &str) -> Option<Vec<String>> {
        self.take(name, |value| loose::tags(value).map_err(|_| "must be a list of strings")).flatten()
    }

    pub fn json(&mut self, name: &str) -> Option<Json> {
        self.take(name, |value| Json::deserialize(value).map_err(|_| "is nested too deeply, or has too large a number"))
    }

    pub fn object(&mut self, name: &str) -> Option<Object> {
        self.take(name, object)
    }

    /// Arguments as a field table, after `amend` has seen them.
    pub fn table(&mut self, name: &str, amend: impl FnOnce(&mut Object)) -> Bytes {
        let mut arguments = self.object(name).unwrap_or_default();
        amend(&mut arguments);
        json::to_table(&arguments).map_err(|why| self.refuse(format_args!("`{name}`: {why}"))).unwrap_or_default()
    }

    pub fn list(&mut self, name: &str) -> Option<Vec<&'a RawValue>> {
        self.take(name, |value| Vec::deserialize(value).map_err(|_| "must be a list, in [ ]"))
    }
}

fn object(value: &RawValue) -> Result<Object, &'static str> {
    loose::object(value).map_err(|_| "must be an object, in { }, and not nested too deeply")
}
