//! Field tables and message properties. What parses is written again byte for byte, and setting a header changes
//! nothing else.

#![no_main]

use libfuzzer_sys::fuzz_target;
use warren_proto::properties::Properties;
use warren_proto::table::{ArrayWriter, Table, TableWriter, Value};

fuzz_target!(|bytes: &[u8]| {
    if let Ok(table) = Table::parse(bytes) {
        check_table(table);
    }
    if let Ok(properties) = Properties::parse(bytes) {
        check_properties(properties, bytes);
    }
});

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

fn check_table(table: Table<'_>) {
    let copied = written(|out| table.fields().for_each(|field| _ = TableWriter::new(out).copy(field)));
    assert_eq!(copied, table.bytes());

    // From values alone, a true may be spelt with another byte and a long with another tag.
    let rebuilt = written(|out| rebuild_table(table, &mut TableWriter::new(out)));
    assert_eq!(rebuilt.len(), table.bytes().len());
    let rebuilt = Table::parse(&rebuilt).unwrap();
    assert!(table.equivalent(rebuilt) && rebuilt.equivalent(table));
}

fn rebuild_table(table: Table<'_>, writer: &mut TableWriter<'_>) {
    for (name, value) in table.iter() {
        match value {
            Value::Table(inner) => writer.table(name, |writer| rebuild_table(inner, writer)),
            Value::Array(inner) => writer.array(name, |writer| inner.iter().for_each(|value| rebuild(value, writer))),
            plain => writer.put(name, plain),
        };
    }
}

fn rebuild(value: Value<'_>, writer: &mut ArrayWriter<'_>) {
    match value {
        Value::Table(inner) => writer.table(|writer| rebuild_table(inner, writer)),
        Value::Array(inner) => writer.array(|writer| inner.iter().for_each(|value| rebuild(value, writer))),
        plain => writer.push(plain),
    };
}

fn check_properties(properties: Properties<'_>, bytes: &[u8]) {
    assert_eq!(written(|out| properties.write(out)), bytes);
    let headers = properties.headers.unwrap_or_default();
    assert_eq!(properties.has_copies() != Ok(false), headers.get("CC").or(headers.get("BCC")).is_some());

    let changed = written(|out| properties.write_with_header("n", Value::U8(7), out));
    let changed = Properties::parse(&changed).unwrap();
    assert_eq!(Properties { headers: properties.headers, ..changed }, properties);
    let others = |table: Table<'_>| {
        written(|out| {
            table.fields().filter(|field| field.name != b"n").for_each(|field| _ = TableWriter::new(out).copy(field))
        })
    };
    assert_eq!(changed.headers.unwrap().get("n"), Some(Value::U8(7)));
    assert_eq!(others(changed.headers.unwrap()), others(headers));
}
