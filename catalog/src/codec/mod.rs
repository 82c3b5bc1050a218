//! The catalog's types as the records of `proto/catalog.proto`.

mod cluster;
mod commands;
mod conversation;
mod definitions;
mod edits;
mod settings;

use std::io;

pub(crate) use cluster::{nodes, numbers};
pub(crate) use conversation::{Assembler, parts};
use prost::Message;

#[allow(missing_docs, clippy::all, reason = "generated")]
pub(crate) mod pb {
    tonic::include_proto!("warren.catalog");
}

/// A type that is stored or sent as a record.
pub(crate) trait Codec: Sized {
    type Record: Message + Default;

    fn to_record(&self) -> Self::Record;

    /// `None` if a field is missing or out of range.
    fn from_record(record: Self::Record) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        self.to_record().encode_to_vec()
    }

    fn encoded_len(&self) -> usize {
        self.to_record().encoded_len()
    }

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        Self::from_record(Self::Record::decode(bytes)?).ok_or_else(|| {
            let name = std::any::type_name::<Self>();
            io::Error::new(io::ErrorKind::InvalidData, format!("a record of {name} is damaged, or of a newer version"))
        })
    }
}

pub(crate) fn to_records<T: Codec>(items: &[T]) -> Vec<T::Record> {
    items.iter().map(T::to_record).collect()
}

pub(crate) fn from_records<T: Codec>(records: Vec<T::Record>) -> Option<Vec<T>> {
    records.into_iter().map(T::from_record).collect()
}

/// A field that older records lack.
fn or_default<T: Codec>(record: Option<T::Record>) -> Option<T> {
    T::from_record(record.unwrap_or_default())
}

/// A field that may be unset. The outer `None` says that it is damaged.
pub(crate) fn optional<T: Codec>(record: Option<T::Record>) -> Option<Option<T>> {
    record.map_or(Some(None), |record| T::from_record(record).map(Some))
}
