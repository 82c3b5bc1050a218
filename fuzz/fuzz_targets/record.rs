//! Records, as they come off a link or a disk. What parses is written again and must read back the same, and splitting
//! loses no byte, even of a buffer that is not what it claims.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use warren_proto::record::Records;

fuzz_target!(|input: &[u8]| {
    let [count, size, bytes @ ..] = input else { return };
    let (count, size, bytes) = (u32::from(*count), usize::from(*size), Bytes::copy_from_slice(bytes));

    let mut rest = Records::new(bytes.clone(), 200);
    let taken = rest.take_within(count, size);
    assert_eq!([&taken.bytes()[..], rest.bytes()].concat(), bytes);
    assert_eq!(taken.count() + rest.count(), 200);

    let Some(records) = Records::parse(bytes) else { return };
    assert_eq!(records.iter().count(), records.count() as usize);
    let mut again = Vec::new();
    for record in records.iter() {
        let start = again.len();
        record.write(&mut again);
        assert_eq!(again.len() - start, record.head_size() + record.body.len());
        let (exchange, key) = record.exchange_and_key();
        assert!(exchange.len() + key.len() <= record.address.len());
    }
    assert!(Records::parse(again.into()).unwrap().iter().eq(records.iter()));

    let mut rest = records.clone();
    let taken = rest.take_within(count, size);
    assert!(taken.count() <= count && taken.iter().count() == taken.count() as usize);
    assert!(taken.iter().chain(rest.iter()).eq(records.iter()));
});
