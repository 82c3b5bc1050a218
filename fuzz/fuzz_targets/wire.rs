//! Parcels, as they come off a link. Each that decodes is encoded again and must read back the same.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use warren_proto::parcel::Parcel;
use warren_proto::wire::{Decoder, Encoder, Field};

fuzz_target!(|input: &[u8]| {
    let Some((payload, head)) = input.split_first().and_then(|(&size, rest)| rest.split_at_checked(size.into())) else {
        return;
    };
    let payload = Bytes::copy_from_slice(payload);
    let mut decoder = Decoder::new(&payload, head);
    while let Ok(parcel) = Parcel::decode(&mut decoder) {
        let mut encoder = Encoder::default();
        parcel.encode(&mut encoder);
        let payload = Bytes::from(encoder.payload().concat());
        assert_eq!(encoder.size().total(), Some(payload.len() + encoder.head().len()));
        let mut again = Decoder::new(&payload, encoder.head());
        assert_eq!(Parcel::decode(&mut again), Ok(parcel));
        assert_eq!(again.remaining_bytes(), 0);
    }
});
