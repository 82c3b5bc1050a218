use super::*;

fn nested(levels: usize) -> Vec<u8> {
    (1..levels).fold(Vec::new(), |inner, _| [b"\x01kF", &(inner.len() as u32).to_be_bytes()[..], &inner].concat())
}

#[test]
fn every_type_has_rabbitmqs_tag_and_reads_back() {
    let cases: [(Value<'_>, &[u8]); 17] = [
        (Value::Bool(true), b"t\x01"),
        (Value::I8(-1), b"b\xff"),
        (Value::U8(255), b"B\xff"),
        (Value::I16(-2), b"s\xff\xfe"),
        (Value::U16(258), b"u\x01\x02"),
        (Value::I32(-2), b"I\xff\xff\xff\xfe"),
        (Value::U32(1), b"i\0\0\0\x01"),
        (Value::I64(1), b"l\0\0\0\0\0\0\0\x01"),
        (Value::F32(1.0), b"f\x3f\x80\0\0"),
        (Value::F64(1.0), b"d\x3f\xf0\0\0\0\0\0\0"),
        (Value::Decimal(2, 5), b"D\x02\0\0\0\x05"),
        (Value::String(b"\xff"), b"S\0\0\0\x01\xff"),
        (Value::Bytes(b"a"), b"x\0\0\0\x01a"),
        (Value::Timestamp(9), b"T\0\0\0\0\0\0\0\x09"),
        (Value::Array(Array(b"V")), b"A\0\0\0\x01V"),
        (Value::Table(Table(b"\0V")), b"F\0\0\0\x02\0V"),
        (Value::Void, b"V"),
    ];
    for (value, encoded) in cases {
        let mut bytes = Vec::new();
        TableWriter::new(&mut bytes).put("k", value);
        assert_eq!(bytes, [b"\x01k", encoded].concat());
        assert_eq!(Table::parse(&bytes).unwrap().get("k"), Some(value));
        assert!((1..bytes.len()).all(|size| Table::parse(&bytes[..size]) == Err(TableError::Truncated)));
    }
}

#[test]
fn a_copied_field_keeps_its_spelling() {
    let (original, mut copy) = (b"\x01bt\x07\x01aL\0\0\0\0\0\0\0\x01", Vec::new());
    for field in Table::parse(original).unwrap().fields() {
        TableWriter::new(&mut copy).copy(field);
    }
    assert_eq!(copy, original);
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    assert!(Table::parse(&nested(MAX_NESTING_LEVELS)).is_ok());
    assert_eq!(Table::parse(&nested(MAX_NESTING_LEVELS + 1)), Err(TableError::TooDeep));
}

#[test]
fn a_fault_inside_an_array_is_found() {
    assert_eq!(Table::parse(b"\x01kA\0\0\0\x01?"), Err(TableError::UnknownType(b'?')));
}

#[test]
fn numbers_are_equivalent_across_widths_at_any_depth() {
    let table = |values: &[Value<'_>]| {
        let mut bytes = Vec::new();
        TableWriter::new(&mut bytes).array("k", |array| values.iter().for_each(|value| _ = array.push(*value)));
        bytes
    };
    let same = |this: &[Value<'_>], other: &[Value<'_>]| {
        Table::parse(&table(this)).unwrap().equivalent(Table::parse(&table(other)).unwrap())
    };
    assert!(same(&[Value::U8(200), Value::F32(0.5)], &[Value::I64(200), Value::F64(0.5)]));
    assert!(!same(&[Value::U8(255)], &[Value::I8(-1)]));
    assert!(!same(&[Value::U8(1)], &[Value::F64(1.0)]));
    assert!(!same(&[Value::Void], &[Value::Void, Value::Void]));
}
