//! What is wrong with a file, and where.

use std::collections::HashMap;
use std::fmt::Display;

use warren_show::text::{self, counted};

/// More problems than anyone mends at once, and more kinds of warning than anyone reads. The rest are only counted.
const MAX_NOTES: usize = 1000;

/// How much of a note is kept, since it may quote a name of any length.
const MAX_NOTE_COLUMNS: usize = 600;

/// The text of a file of definitions.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    /// What to call the file. A request's body has no name.
    pub name: Option<&'a str>,
    pub text: &'a str,
}

/// Something in one of the files. There is one for each binding, so it is small.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub file: u16,
    pub offset: u32,
    /// The list that it is in, and its position there.
    pub item: Option<(&'static &'static str, u32)>,
}

#[derive(Default)]
pub(super) struct Notes {
    /// Each with the number of times that it was made again.
    notes: Vec<(Place, String, u64)>,
    by_kind: HashMap<String, usize>,
    left_out: u64,
}

impl Notes {
    pub fn add(&mut self, place: Place, what: impl Display) {
        match self.notes.len() < MAX_NOTES {
            true => self.notes.push((place, text::clip(&text::line(what.to_string()), MAX_NOTE_COLUMNS), 0)),
            false => self.left_out += 1,
        }
    }

    /// Adds a note, or counts it with the first that said the same.
    pub fn tally(&mut self, place: Place, what: impl Display) {
        let (what, position) = (what.to_string(), self.notes.len());
        if let Some(&first) = self.by_kind.get(&what) {
            self.notes[first].2 += 1;
            return;
        }
        self.add(place, &what);
        self.by_kind.extend((position < MAX_NOTES).then_some((what, position)));
    }

    pub fn count(&self) -> u64 {
        self.notes.len() as u64 + self.left_out
    }

    /// In the order of the files. Each file is read once for all its line numbers.
    pub fn lines(mut self, sources: &[Source<'_>]) -> Vec<String> {
        self.notes.sort_by_key(|(place, ..)| (place.file, place.offset));
        let (mut seen, mut line, mut column) = (Place::default(), 1, 1);
        let spell = |(place, what, repeats): (Place, String, u64)| {
            if place.file != seen.file {
                (seen.offset, line, column) = (0, 1, 1);
            }
            let Source { name, text } = sources[usize::from(place.file)];
            for letter in text.get(seen.offset as usize..place.offset as usize).unwrap_or_default().chars() {
                (line, column) = if letter == '\n' { (line + 1, 1) } else { (line, column + 1) };
            }
            seen = place;
            let file = name.map(|name| format!("{name}, ")).unwrap_or_default();
            let item = place.item.map(|(list, position)| format!(", {list}[{position}]")).unwrap_or_default();
            let repeats =
                if repeats > 0 { format!(" (and in {})", counted(repeats, "other place")) } else { String::new() };
            format!("{file}line {line}, column {column}{item}: {what}{repeats}")
        };
        let rest = (self.left_out > 0).then(|| format!("and {} more", text::count(self.left_out)));
        self.notes.into_iter().map(spell).chain(rest).collect()
    }
}
