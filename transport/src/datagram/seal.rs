//! Encrypts and authenticates datagrams.
//!
//! ```text
//! 0       1         9        17       25
//! ┌───────┬─────────┬────────┬────────┬───────────────────────┬──────────┐
//! │ flags │ session │ serial │ number │ a packet, encrypted   │ tag (16) │
//! └───────┴─────────┴────────┴────────┴───────────────────────┴──────────┘
//! ```
//!
//! Each stream has its own AES-128-GCM key, derived from the cluster's secret, the sender's session, the stream's random
//! serial, and the receiver's session unless it goes to a group. The nonce is the packet's kind and its number, which
//! only counts up. So no two senders, and no two runs of one, share a key, and no key meets a nonce twice.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};
use bytes::{Buf, BufMut};
use warren_proto::SessionId;

use super::packet::Kind;

pub(super) const HEADER_BYTES: usize = 25;
pub(super) const TAG_BYTES: usize = 16;

/// The top four bits of the flags. A datagram of another version is dropped.
const VERSION: u8 = 1 << 4;
const TO_GROUP: u8 = 1 << 3;

/// What keys are derived from: the node's own secret, then the other that it accepts during a rotation.
pub(crate) struct Secrets(Vec<Prk>);

impl Secrets {
    pub(crate) fn new<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let salt = Salt::new(HKDF_SHA256, b"warren datagram secret");
        Self(secrets.into_iter().map(|secret| salt.extract(secret)).collect())
    }
}

/// Names a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StreamId {
    pub session: SessionId,
    pub serial: u64,
    pub to_group: bool,
}

/// What a datagram says in the clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub kind: Kind,
    pub stream: StreamId,
    pub number: u64,
}

impl Header {
    pub fn read(datagram: &[u8]) -> Option<Self> {
        let mut fields = datagram.get(..HEADER_BYTES)?;
        let flags = fields.get_u8();
        let kind = Kind::ALL.into_iter().find(|&kind| flags & !TO_GROUP == VERSION | kind as u8)?;
        let (session, serial) = (SessionId(fields.get_u64_le()), fields.get_u64_le());
        let stream = StreamId { session, serial, to_group: flags & TO_GROUP != 0 };
        Some(Self { kind, stream, number: fields.get_u64_le() })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u8(VERSION | if self.stream.to_group { TO_GROUP } else { 0 } | self.kind as u8);
        [self.stream.session.0, self.stream.serial, self.number].into_iter().for_each(|field| out.put_u64_le(field));
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [self.kind as u8; 12];
        nonce[4..].copy_from_slice(&self.number.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

/// One stream's key under each secret.
pub(super) struct Seal {
    pub stream: StreamId,
    audience: Option<SessionId>,
    keys: Vec<LessSafeKey>,
}

impl Seal {
    /// For a new stream from `session`, to one run of a node or else to a group.
    pub fn fresh(secrets: &Secrets, session: SessionId, audience: Option<SessionId>) -> Option<Self> {
        let mut serial = [0; 8];
        aws_lc_rs::rand::fill(&mut serial).ok()?;
        let stream = StreamId { session, serial: u64::from_le_bytes(serial), to_group: audience.is_none() };
        Some(Self::derive(secrets, stream, audience))
    }

    /// For a stream that has reached the run `own`.
    pub fn of(secrets: &Secrets, stream: StreamId, own: SessionId) -> Self {
        Self::derive(secrets, stream, (!stream.to_group).then_some(own))
    }

    /// Follows a change of secret.
    pub fn renew(&mut self, secrets: &Secrets) {
        *self = Self::derive(secrets, self.stream, self.audience);
    }

    fn derive(secrets: &Secrets, stream: StreamId, audience: Option<SessionId>) -> Self {
        let words = [stream.session.0, stream.serial].into_iter().chain(audience.map(|session| session.0));
        let info: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        let key = |secret: &Prk| Some(LessSafeKey::new(UnboundKey::from(secret.expand(&[&info], &AES_128_GCM).ok()?)));
        Self { stream, audience, keys: secrets.0.iter().map_while(key).collect() }
    }

    /// A datagram of about `size` with the packet that `write` appends. No kind and number may be sealed twice.
    pub fn close(&self, kind: Kind, number: u64, size: usize, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let (header, mut datagram) = (Header { kind, stream: self.stream, number }, Vec::with_capacity(size));
        header.write(&mut datagram);
        write(&mut datagram);
        let (clear, packet) = datagram.split_at_mut(HEADER_BYTES);
        let seal = |key: &LessSafeKey| key.seal_in_place_separate_tag(header.nonce(), Aad::from(clear), packet).ok();
        match self.keys.first().and_then(seal) {
            Some(tag) => datagram.extend_from_slice(tag.as_ref()),
            // Nothing leaves in the clear. To receivers it is a loss.
            None => datagram.truncate(HEADER_BYTES),
        }
        datagram
    }

    /// The packet in a datagram, if that is genuine.
    pub fn open<'a>(&self, header: &Header, datagram: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let (clear, sealed) = datagram.split_at_checked(HEADER_BYTES)?;
        let (sealed, tag) = sealed.split_last_chunk::<TAG_BYTES>()?;
        scratch.resize(sealed.len(), 0);
        let opens = |key: &LessSafeKey| {
            key.open_separate_gather(header.nonce(), Aad::from(clear), sealed, tag, scratch).is_ok()
        };
        self.keys.iter().any(opens).then_some(scratch)
    }
}
