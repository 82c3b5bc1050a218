//! AMQP field tables, read in place and written without re-sorting.
//!
//! A table is a run of fields: a name behind a length byte, a type tag, and a big-endian value. The tags are
//! RabbitMQ's, which differ from the specification's. Here a table's bytes never include its own 32-bit size.

mod value;
mod writer;

pub use value::Value;
pub use writer::{ArrayWriter, TableWriter, write_short};

/// Levels of tables and arrays, the outermost included. It bounds the stack of whatever walks a table, and is far
/// beyond what applications send. A deeper table does not parse.
pub const MAX_NESTING_LEVELS: usize = 128;

/// Why bytes are not a field table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    /// A name or a value runs past the end.
    #[error("a field table ends in the middle of a field")]
    Truncated,
    /// The tag names no type.
    #[error("a field table holds a value of unknown type 0x{0:02x}")]
    UnknownType(u8),
    /// See [`MAX_NESTING_LEVELS`].
    #[error("a field table is nested more than {MAX_NESTING_LEVELS} levels deep")]
    TooDeep,
}

/// A well-formed field table. `==` compares bytes; see also [`Table::equivalent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Table<'a>(&'a [u8]);

/// A well-formed field array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Array<'a>(&'a [u8]);

/// One entry of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its value.
    pub value: Value<'a>,
    /// The name, tag and value as they were written.
    encoded: &'a [u8],
}

impl<'a> Table<'a> {
    /// The table with no fields.
    pub const EMPTY: Self = Self(&[]);

    /// Checks that `bytes` is exactly a run of fields, at every level.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, TableError> {
        check(bytes, true, MAX_NESTING_LEVELS).map(|()| Self(bytes))
    }

    /// The table behind a 32-bit size at the start of `bytes`, and what follows it.
    #[inline]
    pub fn split_first(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), TableError> {
        let (fields, rest) = value::split_long(bytes)?;
        Ok((Self::parse(fields)?, rest))
    }

    /// Its encoded fields.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether it has no fields.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Each field, in the order written. A name may come more than once.
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = Field<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (name, tail) = split_short(rest)?;
            let (value, tail) = Value::split_first(tail).ok()?;
            let encoded = &rest[..rest.len() - tail.len()];
            rest = tail;
            Some(Field { name, value, encoded })
        })
    }

    /// Each name and value, in the order written.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        self.fields().map(|field| (field.name, field.value))
    }

    /// The value of the first field with this name.
    #[inline]
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.fields().find(|field| field.name == name.as_ref()).map(|field| field.value)
    }

    /// Whether both have the same names in the same order, with [equivalent](Value::equivalent) values.
    pub fn equivalent(self, other: Table<'_>) -> bool {
        let mut others = other.iter();
        self.iter().all(|(name, value)| others.next().is_some_and(|other| name == other.0 && value.equivalent(other.1)))
            && others.next().is_none()
    }
}

impl<'a> Array<'a> {
    /// Its encoded values.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Each value in turn.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let value;
            (value, rest) = Value::split_first(rest).ok()?;
            Some(value)
        })
    }

    /// Whether both have [equivalent](Value::equivalent) values in the same order.
    pub fn equivalent(self, other: Array<'_>) -> bool {
        let mut others = other.iter();
        self.iter().all(|value| others.next().is_some_and(|other| value.equivalent(other))) && others.next().is_none()
    }
}

/// The string behind a length byte at the start of `bytes`, and what follows it.
#[inline]
pub(crate) fn split_short(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&size, rest) = bytes.split_first()?;
    rest.split_at_checked(size.into())
}

/// Walks a table (whose values are `named`) or an array, with `levels` of nesting left.
fn check(mut bytes: &[u8], named: bool, levels: usize) -> Result<(), TableError> {
    let levels = levels.checked_sub(1).ok_or(TableError::TooDeep)?;
    while !bytes.is_empty() {
        if named {
            bytes = split_short(bytes).ok_or(TableError::Truncated)?.1;
        }
        let value;
        (value, bytes) = Value::split_first(bytes)?;
        match value {
            Value::Table(table) => check(table.0, true, levels)?,
            Value::Array(array) => check(array.0, false, levels)?,
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
