//! A message's properties: a `basic` content header from its property flags on.
//!
//! To change some, parse, assign to the fields and write: the others come out byte for byte.

use crate::table::{Table, TableError, TableWriter, Value, split_short, write_short};

/// The header whose strings are extra routing keys.
pub const CC: &str = "CC";
/// Like [`CC`], but consumers never see it.
pub const BCC: &str = "BCC";

/// The two lowest bits of the property flags, which stand for no property.
const SPARE_FLAGS: u16 = 0b11;

/// Why bytes are not a message's properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PropertiesError {
    /// The flags name a property that is not all there.
    #[error("a content header ends in the middle of its properties")]
    Truncated,
    /// Bytes follow the last property.
    #[error("a content header goes on after its last property")]
    TrailingBytes,
    /// The headers are not a field table.
    #[error(transparent)]
    Headers(#[from] TableError),
}

/// A `CC` or `BCC` header that is not an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BadCopies<'a> {
    /// [`CC`] or [`BCC`].
    pub header: &'static str,
    /// What it holds.
    pub value: Value<'a>,
}

/// Properties borrowed from a buffer. Strings need not be UTF-8, and hold at most 255 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are AMQP's, in its order")]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Table<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
    /// AMQP's `type`.
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
    /// Flags that stand for no property. They are ignored, and written again.
    pub spare_flags: u16,
}

impl<'a> Properties<'a> {
    /// Checks and reads all of `bytes`. Inlined, so that a caller pays only to skip the fields that it ignores.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, PropertiesError> {
        let (flags, rest) = bytes.split_first_chunk().ok_or(PropertiesError::Truncated)?;
        let flags = u16::from_be_bytes(*flags);
        let mut reader = Reader { flags, rest };
        let properties = Self {
            content_type: reader.short()?,
            content_encoding: reader.short()?,
            headers: reader.next(|bytes| Ok(Table::split_first(bytes)?))?,
            delivery_mode: reader.fixed()?.map(u8::from_be_bytes),
            priority: reader.fixed()?.map(u8::from_be_bytes),
            correlation_id: reader.short()?,
            reply_to: reader.short()?,
            expiration: reader.short()?,
            message_id: reader.short()?,
            timestamp: reader.fixed()?.map(u64::from_be_bytes),
            kind: reader.short()?,
            user_id: reader.short()?,
            app_id: reader.short()?,
            cluster_id: reader.short()?,
            spare_flags: flags & SPARE_FLAGS,
        };
        if reader.rest.is_empty() { Ok(properties) } else { Err(PropertiesError::TrailingBytes) }
    }

    /// Whether the delivery mode asks for the disk.
    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }

    /// Whether the headers hold `CC` or `BCC`, each of which must be an array.
    #[inline]
    pub fn has_copies(&self) -> Result<bool, BadCopies<'a>> {
        self.headers.map_or(Ok(false), has_copies)
    }

    /// Appends the properties.
    pub fn write(&self, out: &mut Vec<u8>) {
        let copy = |headers: Table<'a>| {
            move |table: &mut TableWriter<'_>| headers.fields().for_each(|field| _ = table.copy(field))
        };
        self.write_parts(self.headers.map(copy), out);
    }

    /// Appends the properties, with whatever `fill` writes as their headers.
    pub fn write_with_headers(&self, out: &mut Vec<u8>, fill: impl FnOnce(&mut TableWriter<'_>)) {
        self.write_parts(Some(fill), out);
    }

    /// Appends the properties with one header set. It goes last, and any others of that name are left out.
    pub fn write_with_header(&self, name: &str, value: Value<'_>, out: &mut Vec<u8>) {
        self.write_with_headers(out, |table| {
            self.copy_headers_but(name, table);
            table.put(name, value);
        });
    }

    /// Appends the properties without the headers of this name.
    pub fn write_without_header(&self, name: &str, out: &mut Vec<u8>) {
        self.write_with_headers(out, |table| self.copy_headers_but(name, table));
    }

    fn copy_headers_but(&self, name: &str, table: &mut TableWriter<'_>) {
        for field in self.headers.unwrap_or_default().fields().filter(|field| field.name != name.as_bytes()) {
            table.copy(field);
        }
    }

    fn write_parts(&self, headers: Option<impl FnOnce(&mut TableWriter<'_>)>, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; 2]);
        let mut writer = Writer { flags: 0, out };
        writer.next(self.content_type, write_short);
        writer.next(self.content_encoding, write_short);
        writer.next(headers, |fill, out| TableWriter::sized(out, fill));
        for octet in [self.delivery_mode, self.priority] {
            writer.next(octet, |octet, out| out.push(octet));
        }
        for text in [self.correlation_id, self.reply_to, self.expiration, self.message_id] {
            writer.next(text, write_short);
        }
        writer.next(self.timestamp, |seconds, out| out.extend_from_slice(&seconds.to_be_bytes()));
        for text in [self.kind, self.user_id, self.app_id, self.cluster_id] {
            writer.next(text, write_short);
        }
        let flags = (writer.flags << SPARE_FLAGS.count_ones()) | (self.spare_flags & SPARE_FLAGS);
        out[start..start + 2].copy_from_slice(&flags.to_be_bytes());
    }
}

fn has_copies(headers: Table<'_>) -> Result<bool, BadCopies<'_>> {
    let mut found = false;
    for (name, value) in headers.iter() {
        let header = match name {
            b"CC" => CC,
            b"BCC" => BCC,
            _ => continue,
        };
        if !matches!(value, Value::Array(_)) {
            return Err(BadCopies { header, value });
        }
        found = true;
    }
    Ok(found)
}

/// Reads properties in order. The top bit of `flags` says whether the next is there.
struct Reader<'a> {
    flags: u16,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn next<T>(
        &mut self,
        split: impl FnOnce(&'a [u8]) -> Result<(T, &'a [u8]), PropertiesError>,
    ) -> Result<Option<T>, PropertiesError> {
        let present = self.flags & 0x8000 != 0;
        self.flags <<= 1;
        if !present {
            return Ok(None);
        }
        let value;
        (value, self.rest) = split(self.rest)?;
        Ok(Some(value))
    }

    #[inline(always)]
    fn short(&mut self) -> Result<Option<&'a [u8]>, PropertiesError> {
        self.next(|bytes| split_short(bytes).ok_or(PropertiesError::Truncated))
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<Option<[u8; N]>, PropertiesError> {
        Ok(self.next(|bytes| bytes.split_first_chunk().ok_or(PropertiesError::Truncated))?.copied())
    }
}

/// Writes properties in order, and gathers their flags.
struct Writer<'a> {
    flags: u16,
    out: &'a mut Vec<u8>,
}

impl Writer<'_> {
    fn next<T>(&mut self, value: Option<T>, write: impl FnOnce(T, &mut Vec<u8>)) {
        self.flags = (self.flags << 1) | u16::from(value.is_some());
        if let Some(value) = value {
            write(value, self.out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: &[u8] =
        b"\xff\xfd\x01a\x01b\0\0\0\x04\x01kt\x07\x02\x09\x01c\x01d\x011\x01e\0\0\0\0\0\0\0\x05\x01f\x01g\x01h\x01\xff";

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes);
        bytes
    }

    #[test]
    fn every_property_is_read_and_written_again_byte_for_byte() {
        let all = Properties::parse(ALL).unwrap();
        assert_eq!((all.delivery_mode, all.priority, all.timestamp), (Some(2), Some(9), Some(5)));
        assert_eq!([all.reply_to, all.expiration, all.user_id].map(Option::unwrap), [b"d", b"1", b"g"]);
        assert_eq!(written(|out| all.write(out)), ALL);
    }

    #[test]
    fn too_few_or_too_many_bytes_do_not_parse() {
        assert!((0..ALL.len()).all(|size| Properties::parse(&ALL[..size]).is_err()));
        assert_eq!(Properties::parse(b"\0\0\0"), Err(PropertiesError::TrailingBytes));
    }

    #[test]
    fn setting_a_header_adds_the_table_or_replaces_the_old_value() {
        let once = written(|out| Properties::parse(b"\x10\0\x02").unwrap().write_with_header("n", Value::U8(1), out));
        let twice = written(|out| Properties::parse(&once).unwrap().write_with_header("n", Value::U8(7), out));
        assert_eq!(twice, b"\x30\0\0\0\0\x04\x01nB\x07\x02");
    }

    #[test]
    fn copies_must_be_arrays() {
        let with = |headers| Properties { headers: Table::parse(headers).ok(), ..Properties::default() }.has_copies();
        assert_eq!(with(b"\x02ccV"), Ok(false));
        assert_eq!(with(b"\x02CCA\0\0\0\0"), Ok(true));
        assert_eq!(with(b"\x02CCA\0\0\0\0\x03BCCV"), Err(BadCopies { header: BCC, value: Value::Void }));
    }
}
