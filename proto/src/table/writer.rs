use super::{Field, Value};

/// Appends a table's fields to a buffer, in the order given.
#[derive(Debug)]
pub struct TableWriter<'a>(&'a mut Vec<u8>);

/// Appends an array's values to a buffer.
#[derive(Debug)]
pub struct ArrayWriter<'a>(&'a mut Vec<u8>);

impl<'a> TableWriter<'a> {
    /// Writes bare fields, as [`Table::parse`](super::Table::parse) reads them.
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self(out)
    }

    /// Appends a whole table behind its 32-bit size, as frames hold one.
    pub fn sized(out: &mut Vec<u8>, fill: impl FnOnce(&mut TableWriter<'_>)) {
        sized(out, |out| fill(&mut TableWriter(out)));
    }

    /// Adds a field.
    pub fn put(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) -> &mut Self {
        write_short(name.as_ref(), self.0);
        value.write(self.0);
        self
    }

    /// Adds another table's field, byte for byte.
    pub fn copy(&mut self, field: Field<'_>) -> &mut Self {
        self.0.extend_from_slice(field.encoded);
        self
    }

    /// Adds a field that is a table.
    pub fn table(&mut self, name: impl AsRef<[u8]>, fill: impl FnOnce(&mut TableWriter<'_>)) -> &mut Self {
        write_short(name.as_ref(), self.0);
        ArrayWriter(self.0).table(fill);
        self
    }

    /// Adds a field that is an array.
    pub fn array(&mut self, name: impl AsRef<[u8]>, fill: impl FnOnce(&mut ArrayWriter<'_>)) -> &mut Self {
        write_short(name.as_ref(), self.0);
        ArrayWriter(self.0).array(fill);
        self
    }
}

impl ArrayWriter<'_> {
    /// Adds a value.
    pub fn push(&mut self, value: Value<'_>) -> &mut Self {
        value.write(self.0);
        self
    }

    /// Adds a table.
    pub fn table(&mut self, fill: impl FnOnce(&mut TableWriter<'_>)) -> &mut Self {
        self.0.push(b'F');
        TableWriter::sized(self.0, fill);
        self
    }

    /// Adds an array.
    pub fn array(&mut self, fill: impl FnOnce(&mut ArrayWriter<'_>)) -> &mut Self {
        self.0.push(b'A');
        sized(self.0, |out| fill(&mut ArrayWriter(out)));
        self
    }
}

/// Appends `text` behind a length byte, cut to the 255 bytes that a short string can hold.
#[inline]
pub fn write_short(text: &[u8], out: &mut Vec<u8>) {
    let size = u8::try_from(text.len()).unwrap_or(u8::MAX);
    out.push(size);
    out.extend_from_slice(&text[..size.into()]);
}

fn sized(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    fill(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}
