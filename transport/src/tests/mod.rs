//! The transport's promises, checked with a parcel that means nothing.

pub(crate) mod links;
mod mailboxes;

use bytes::Bytes;
use warren_proto::parcel::Lane;
use warren_proto::wire::{Decoder, Encoder, Field, Malformed, Wire};
use warren_proto::{Address, NodeId, Port};

use crate::Event;

const FRONT: Port = Port::Front(0);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Note {
    Data(Bytes),
    Insight(u64),
}

impl Field for Note {
    fn encode(&self, frame: &mut Encoder) {
        match self {
            Self::Data(bytes) => Ok(bytes.clone()),
            Self::Insight(number) => Err(*number),
        }
        .encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(Result::decode(frame)?.map_or_else(Self::Insight, Self::Data))
    }
}

impl Wire for Note {
    fn lane(&self) -> Lane {
        if self.refusable() { Lane::Data } else { Lane::Insight }
    }

    fn size(&self) -> usize {
        if let Self::Data(bytes) = self { bytes.len() } else { 0 }
    }

    fn refusable(&self) -> bool {
        matches!(self, Self::Data(_))
    }
}

fn data(bytes: impl Into<Bytes>) -> Note {
    Note::Data(bytes.into())
}

fn front_of(name: &str) -> Address {
    Address { node: NodeId::of(name), port: FRONT }
}

fn from(name: &str, parcel: Note) -> Event<Note> {
    Event::Parcel { from: front_of(name), to: FRONT, parcel }
}
