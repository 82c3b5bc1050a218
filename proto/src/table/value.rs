use super::{Array, Table, TableError};

/// A field's value, with its tag in brackets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// `[t]`
    Bool(bool),
    /// `[b]`
    I8(i8),
    /// `[B]`
    U8(u8),
    /// `[s]`
    I16(i16),
    /// `[u]`
    U16(u16),
    /// `[I]`
    I32(i32),
    /// `[i]`
    U32(u32),
    /// `[l]`, or `[L]` when reading.
    I64(i64),
    /// `[f]`
    F32(f32),
    /// `[d]`
    F64(f64),
    /// `[D]` The number of decimal places, and the digits.
    Decimal(u8, u32),
    /// `[S]` A long string, which need not be UTF-8.
    String(&'a [u8]),
    /// `[x]`
    Bytes(&'a [u8]),
    /// `[T]` Seconds since the Unix epoch.
    Timestamp(u64),
    /// `[A]`
    Array(Array<'a>),
    /// `[F]`
    Table(Table<'a>),
    /// `[V]`
    Void,
}

impl<'a> Value<'a> {
    /// The tagged value at the start of `bytes`, and what follows it. Does not look inside tables and arrays.
    #[inline(always)]
    pub(super) fn split_first(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), TableError> {
        #[inline(always)]
        fn fixed<'a, const N: usize>(
            bytes: &'a [u8],
            value: impl FnOnce([u8; N]) -> Value<'a>,
        ) -> Result<(Value<'a>, &'a [u8]), TableError> {
            bytes.split_first_chunk().map(|(raw, rest)| (value(*raw), rest)).ok_or(TableError::Truncated)
        }

        let (&tag, bytes) = bytes.split_first().ok_or(TableError::Truncated)?;
        match tag {
            b't' => fixed(bytes, |[raw]| Self::Bool(raw != 0)),
            b'b' => fixed(bytes, |raw| Self::I8(i8::from_be_bytes(raw))),
            b'B' => fixed(bytes, |[raw]| Self::U8(raw)),
            b's' => fixed(bytes, |raw| Self::I16(i16::from_be_bytes(raw))),
            b'u' => fixed(bytes, |raw| Self::U16(u16::from_be_bytes(raw))),
            b'I' => fixed(bytes, |raw| Self::I32(i32::from_be_bytes(raw))),
            b'i' => fixed(bytes, |raw| Self::U32(u32::from_be_bytes(raw))),
            b'l' | b'L' => fixed(bytes, |raw| Self::I64(i64::from_be_bytes(raw))),
            b'f' => fixed(bytes, |raw| Self::F32(f32::from_be_bytes(raw))),
            b'd' => fixed(bytes, |raw| Self::F64(f64::from_be_bytes(raw))),
            b'D' => fixed(bytes, |[places, a, b, c, d]| Self::Decimal(places, u32::from_be_bytes([a, b, c, d]))),
            b'T' => fixed(bytes, |raw| Self::Timestamp(u64::from_be_bytes(raw))),
            b'S' => split_long(bytes).map(|(raw, rest)| (Self::String(raw), rest)),
            b'x' => split_long(bytes).map(|(raw, rest)| (Self::Bytes(raw), rest)),
            b'A' => split_long(bytes).map(|(raw, rest)| (Self::Array(Array(raw)), rest)),
            b'F' => split_long(bytes).map(|(raw, rest)| (Self::Table(Table(raw)), rest)),
            b'V' => Ok((Self::Void, bytes)),
            _ => Err(TableError::UnknownType(tag)),
        }
    }

    /// Appends the tag and the value.
    pub(super) fn write(self, out: &mut Vec<u8>) {
        let mut put = |tag: u8, head: &[u8], tail: &[u8]| {
            out.push(tag);
            out.extend_from_slice(head);
            out.extend_from_slice(tail);
        };
        let size = |raw: &[u8]| (raw.len() as u32).to_be_bytes();
        match self {
            Self::Bool(value) => put(b't', &[value.into()], &[]),
            Self::I8(value) => put(b'b', &value.to_be_bytes(), &[]),
            Self::U8(value) => put(b'B', &[value], &[]),
            Self::I16(value) => put(b's', &value.to_be_bytes(), &[]),
            Self::U16(value) => put(b'u', &value.to_be_bytes(), &[]),
            Self::I32(value) => put(b'I', &value.to_be_bytes(), &[]),
            Self::U32(value) => put(b'i', &value.to_be_bytes(), &[]),
            Self::I64(value) => put(b'l', &value.to_be_bytes(), &[]),
            Self::F32(value) => put(b'f', &value.to_be_bytes(), &[]),
            Self::F64(value) => put(b'd', &value.to_be_bytes(), &[]),
            Self::Decimal(places, digits) => put(b'D', &[places], &digits.to_be_bytes()),
            Self::Timestamp(seconds) => put(b'T', &seconds.to_be_bytes(), &[]),
            Self::String(raw) => put(b'S', &size(raw), raw),
            Self::Bytes(raw) => put(b'x', &size(raw), raw),
            Self::Array(Array(raw)) => put(b'A', &size(raw), raw),
            Self::Table(Table(raw)) => put(b'F', &size(raw), raw),
            Self::Void => put(b'V', &[], &[]),
        }
    }

    /// The number, if it is an integer of any width.
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    /// The number, if it is a float of either width.
    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
    }

    /// The text, if it is a long string.
    pub fn as_string(self) -> Option<&'a [u8]> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Whether both say the same, whatever the widths of their numbers. An integer never equals a float.
    pub fn equivalent(self, other: Value<'_>) -> bool {
        match (self, other) {
            (Self::Table(this), Value::Table(other)) => this.equivalent(other),
            (Self::Array(this), Value::Array(other)) => this.equivalent(other),
            (Self::F32(_) | Self::F64(_), _) => self.as_float().map(f64::to_bits) == other.as_float().map(f64::to_bits),
            _ => self.as_integer().map_or_else(|| self == other, |number| other.as_integer() == Some(number)),
        }
    }

    /// What RabbitMQ's reply texts call its type.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal(..) => "decimal",
            Self::String(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Timestamp(_) => "timestamp",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }
}

/// The bytes behind a 32-bit size at the start of `bytes`, and what follows them.
#[inline]
pub(super) fn split_long(bytes: &[u8]) -> Result<(&[u8], &[u8]), TableError> {
    let (size, rest) = bytes.split_first_chunk().ok_or(TableError::Truncated)?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize).ok_or(TableError::Truncated)
}
