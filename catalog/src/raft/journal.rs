//! The newest entries of the log, in a small file that is overwritten in place.
//!
//! A `redb` commit syncs about seven scattered pages, and an append here one, in half the time. When the journal is
//! full, its entries move to `redb` in one transaction, which also names a new salt and so voids every record here.
//!
//! ```text
//! record: salt (8 bytes) | length (4) | CRC-32 of the entries (4) | entries, each behind its length
//! ```

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use prost::Message;

use super::pb;

/// Room for the entries between two checkpoints. An append that does not fit goes to `redb`, with all that is here.
const JOURNAL_BYTES: usize = 256 * 1024;

const HEADER_BYTES: usize = 16;

pub(super) struct Journal {
    file: File,
    /// Marks the records of this use of the file.
    salt: u64,
    used_bytes: usize,
    entries: Vec<pb::Entry>,
}

impl Journal {
    /// Makes an empty journal. Its blocks are written, so that later syncs have no metadata to update.
    pub(super) fn create(path: &Path) -> io::Result<()> {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // A page at a time, or the kernel may cache the file in large folios and write a whole one for each sync.
        (0..JOURNAL_BYTES as u64).step_by(4096).try_for_each(|offset| file.write_all_at(&[0; 4096], offset))?;
        file.sync_all()
    }

    /// Reads the records with this salt. Only the last may be torn. Call [`Self::restart`] before appending.
    pub(super) fn open(path: &Path, salt: u64) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        let file = OpenOptions::new().read(true).write(true).open(path).map_err(named)?;
        let mut bytes = vec![0; JOURNAL_BYTES];
        file.read_exact_at(&mut bytes, 0).map_err(named)?;
        let (mut rest, mut entries) = (&bytes[..], Vec::new());
        while let Some(mut record) = record_at(rest, salt) {
            rest = &rest[HEADER_BYTES + record.len()..];
            while !record.is_empty() {
                entries.push(pb::Entry::decode_length_delimited(&mut record)?);
            }
        }
        // Only a stretch that has the salt's first byte can hold the start of a record.
        let stretches = (0..).step_by(64).zip(rest.chunks(64)).filter(|(_, bytes)| bytes.contains(&(salt as u8)));
        let mut offsets = stretches.flat_map(|(start, bytes)| start..start + bytes.len());
        if offsets.any(|offset| record_at(&rest[offset..], salt).is_some()) {
            return Err(named(io::Error::new(io::ErrorKind::InvalidData, "a record that was synced is damaged")));
        }
        Ok(Self { file, salt, used_bytes: JOURNAL_BYTES, entries })
    }

    pub(super) fn entries(&self) -> &[pb::Entry] {
        &self.entries
    }

    /// Makes the entries durable and takes them, or leaves them if they do not fit.
    pub(super) fn append(&mut self, entries: &mut Vec<pb::Entry>) -> io::Result<()> {
        let body: Vec<u8> = entries.iter().flat_map(Message::encode_length_delimited_to_vec).collect();
        if self.used_bytes + HEADER_BYTES + body.len() <= JOURNAL_BYTES {
            let (length, checksum) = ((body.len() as u32).to_le_bytes(), crc32fast::hash(&body).to_le_bytes());
            let record = [&self.salt.to_le_bytes()[..], &length, &checksum, &body].concat();
            self.file.write_all_at(&record, self.used_bytes as u64)?;
            self.file.sync_data()?;
            self.used_bytes += record.len();
            self.entries.append(entries);
        }
        Ok(())
    }

    /// The salt that has to be stored along with the entries, before [`Self::restart`].
    pub(super) fn next_salt(&self) -> u64 {
        self.salt.wrapping_add(1)
    }

    /// Forgets the entries, which are durable elsewhere now.
    pub(super) fn restart(&mut self) {
        (self.salt, self.used_bytes) = (self.next_salt(), 0);
        self.entries.clear();
    }
}

/// The entries of the whole record that `bytes` starts with.
fn record_at(bytes: &[u8], salt: u64) -> Option<&[u8]> {
    let (length, rest) = bytes.strip_prefix(&salt.to_le_bytes())?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
    (!body.is_empty() && crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(index: u64) -> pb::Entry {
        pb::Entry { id: Some(pb::LogId { index, ..Default::default() }), payload: None }
    }

    #[test]
    fn a_torn_or_stale_record_is_dropped_and_damage_before_the_end_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        Journal::create(&path).unwrap();
        let mut journal = Journal::open(&path, 7).unwrap();
        for indexes in [1..9, 11..14] {
            journal.restart();
            indexes.for_each(|index| journal.append(&mut vec![entry(index)]).unwrap());
        }
        let read = || Journal::open(&path, 9).map(|journal| journal.entries);
        assert_eq!(read().unwrap(), [11, 12, 13].map(entry));

        journal.file.write_all_at(b"?", journal.used_bytes as u64 - 1).unwrap();
        assert_eq!(read().unwrap(), [11, 12].map(entry));
        journal.file.write_all_at(b"?", 9).unwrap();
        assert_eq!(read().unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
