//! Many edits that are checked as a whole, and then all made.
//!
//! An import can be far larger than a log entry. So it is stored in the catalog part by part, which changes nothing,
//! and its last part commits it. From then on the catalog's leader sees it through, whatever becomes of the importer.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use crate::codec::{Codec, pb};
use crate::{Definitions, Edit, Refusal, State};

/// A part is one log entry and then one update, of a size that holds up neither leases nor shards.
const MAX_PART_EDITS: usize = 1024;
const PART_BYTES: usize = 128 * 1024;

/// Every voter holds a whole import in memory. This is room for about five million bindings; more is refused.
const MAX_IMPORT_BYTES: usize = 256 * 1024 * 1024;

/// Edits that make or change things, each after whatever it refers to. They are kept encoded, which is compact.
#[derive(Clone, Default)]
pub struct Import {
    parts: Vec<Vec<u8>>,
    edits_in_last: usize,
    len: usize,
    bytes: usize,
    /// What is wrong with edits whatever the definitions are.
    faults: Vec<Fault>,
}

/// An import that [`Import::check`] has passed.
#[derive(Clone)]
pub struct CheckedImport {
    pub(crate) parts: Vec<Bytes>,
}

/// An edit of an import that is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// How many edits were pushed before it.
    pub position: usize,
    /// Why.
    pub refusal: Refusal,
}

/// Why an import that passed its check was not made, or not all of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    /// The definitions have changed since the check, and these edits no longer pass. Nothing was made.
    #[error("nothing was imported, because of changes that were made meanwhile")]
    Refused(Vec<Fault>),
    /// Other changes came between the parts of a large import. All but these edits were made; at most 100 are listed.
    #[error("some definitions were not imported, because of changes that were made meanwhile")]
    Overtaken(Vec<Fault>),
    /// The catalog has no room or did not answer. In the second case all of the import may yet be made, or none of it.
    #[error("{}", .0.reason())]
    Failed(#[from] Refusal),
}

/// One request of an import.
#[derive(Clone, PartialEq, Eq)]
pub enum ImportStep {
    /// Stores some edits. The first part drops whatever the node left uncommitted, and the last commits.
    #[allow(missing_docs, reason = "only the client makes one")]
    Part { edits: Bytes, first: bool, last: bool },
    /// Asks what has become of the node's import.
    Outcome,
}

impl std::fmt::Debug for ImportStep {
    /// The edits hold password hashes.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ImportStep").finish_non_exhaustive()
    }
}

impl Import {
    /// Adds an edit. Whatever is wrong with it comes out in [`Self::check`].
    pub fn push(&mut self, edit: Edit) {
        let mut checked = edit.check();
        if edit.is_deletion() {
            checked = Err(Refusal::precondition("an import cannot delete anything"));
        }
        // A refused edit leaves an empty record, so that later ones keep their positions.
        let record = if checked.is_ok() { edit.to_record() } else { pb::Edit::default() };
        let (position, was_within_limit) = (self.len, self.bytes <= MAX_IMPORT_BYTES);
        (self.len, self.bytes) = (position + 1, self.bytes + record.encoded_len());
        if self.bytes <= MAX_IMPORT_BYTES {
            self.append(&record);
        } else if was_within_limit {
            checked = Err(Refusal::precondition(format_args!("the import is over {} MiB", MAX_IMPORT_BYTES >> 20)));
        }
        self.faults.extend(checked.err().map(|refusal| Fault { position, refusal }));
    }

    fn append(&mut self, record: &pb::Edit) {
        let encoded = record.encode_length_delimited_to_vec();
        match self.parts.last_mut() {
            Some(part) if part.len() < PART_BYTES && self.edits_in_last < MAX_PART_EDITS => {
                part.extend(encoded);
                self.edits_in_last += 1;
            }
            _ => {
                self.parts.last_mut().into_iter().for_each(Vec::shrink_to_fit);
                self.parts.push(encoded);
                self.edits_in_last = 1;
            }
        }
    }

    /// How many edits have been pushed.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none has.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the edits so far would make of `definitions`, without those that would be refused.
    pub fn outcome(&self, definitions: &Definitions) -> Definitions {
        State::rehearse(definitions, BTreeMap::new(), &Vec::from_iter(self.parts.iter().cloned().map(Bytes::from))).1
    }

    /// Tries every edit on a copy of `definitions`, and gives all that are refused, in order. It takes time in
    /// proportion to the import, so a large one belongs on a thread that may block.
    pub fn check(self, definitions: &Definitions) -> Result<CheckedImport, Vec<Fault>> {
        let (parts, mut faults): (Vec<_>, _) = (self.parts.into_iter().map(Bytes::from).collect(), self.faults);
        faults.extend(State::rehearse(definitions, BTreeMap::new(), &parts).0);
        faults.sort_by_key(|fault| fault.position);
        if faults.is_empty() { Ok(CheckedImport { parts }) } else { Err(faults) }
    }
}

impl CheckedImport {
    /// The requests that store and commit it, in order.
    pub fn steps(&self) -> impl Iterator<Item = ImportStep> {
        (1..).zip(&self.parts).map(|(number, edits)| ImportStep::Part {
            edits: edits.clone(),
            first: number == 1,
            last: number == self.parts.len(),
        })
    }
}

impl std::fmt::Debug for CheckedImport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CheckedImport").field("parts", &self.parts.len()).finish()
    }
}

/// The edits of a part, with `None` in the place of one that was refused when it was pushed.
pub(crate) fn edits_in(mut part: &[u8]) -> impl Iterator<Item = Option<Edit>> {
    std::iter::from_fn(move || pb::Edit::decode_length_delimited(&mut part).ok().map(Edit::from_record))
}
