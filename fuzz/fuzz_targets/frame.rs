//! A client's bytes as frames, methods and content headers. What parses is written again and must read back the
//! same, and the shortcuts for publishes and acks must agree with going frame by frame.

#![no_main]

use libfuzzer_sys::fuzz_target;
use warren_amqp::{Ack, ContentHeader, DeliverPrefix, Frame, FrameKind, Method, WholePublish, write_content};

const MAX_PAYLOAD: usize = 4088;

fuzz_target!(|bytes: &[u8]| {
    // As bare payloads too, which the fuzzer finds sooner than whole frames.
    check_method(bytes);
    check_header(bytes);
    let mut rest = bytes;
    while let Ok(Some((frame, after))) = Frame::split_first(rest, MAX_PAYLOAD) {
        let encoded = &rest[..rest.len() - after.len()];
        assert_eq!(written(|out| frame.write(out)), encoded);
        assert_eq!(Frame::split_first(&encoded[..encoded.len() - 1], MAX_PAYLOAD), Ok(None));
        check_shortcuts(rest, frame, after);
        check_method(frame.payload);
        check_header(frame.payload);
        rest = after;
    }
});

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

fn split(bytes: &[u8]) -> (Frame<'_>, &[u8]) {
    Frame::split_first(bytes, usize::MAX).unwrap().unwrap()
}

fn check_method(payload: &[u8]) {
    let Ok(method) = Method::parse(payload) else { return };
    let again = match &method {
        Method::Publish(publish) => {
            let frames = written(|out| {
                publish.write(1, out);
                write_content(1, &[0, 0], payload, usize::MAX, out);
            });
            let whole = WholePublish { publish: *publish, properties: &[0, 0], body: payload };
            assert_eq!(WholePublish::split_first(&frames, 1, usize::MAX), Some((whole, &[][..])));
            frames
        }
        Method::Deliver(deliver) => written(|out| {
            let prefix = DeliverPrefix::new(1, deliver.consumer_tag);
            prefix.write(deliver.delivery_tag, deliver.redelivered, deliver.address, out);
        }),
        Method::Ack(ack) => written(|out| ack.write(1, out)),
        Method::Nack(nack) => written(|out| nack.write(1, out)),
        Method::Reject(reject) => written(|out| reject.write(1, out)),
        Method::Qos { .. } => return assert_eq!(payload.len(), 11),
        Method::Other { table, .. } => {
            let sized = [&(table.len() as u32).to_be_bytes(), *table].concat();
            return assert!(table.is_empty() || payload.windows(sized.len()).any(|window| window == sized));
        }
    };
    assert_eq!(Method::parse(split(&again).0.payload), Ok(method));
}

fn check_header(payload: &[u8]) {
    if let Some(header) = ContentHeader::parse(payload) {
        assert_eq!(split(&written(|out| header.write(1, out))).0.payload, payload);
    }
}

/// `bytes` starts with `first`, and goes on with `after`.
fn check_shortcuts(bytes: &[u8], first: Frame<'_>, after: &[u8]) {
    let method = Method::parse(first.payload).ok().filter(|_| first.kind == FrameKind::Method);
    let ack = if let Some(Method::Ack(ack)) = method { Some((ack, after)) } else { None };
    assert_eq!(Ack::split_first(bytes, first.channel), ack);

    let Some((whole, rest)) = WholePublish::split_first(bytes, first.channel, MAX_PAYLOAD) else { return };
    assert_eq!(method, Some(Method::Publish(whole.publish)));
    let content = written(|out| write_content(first.channel, whole.properties, whole.body, MAX_PAYLOAD, out));
    assert_eq!(after, [&content, rest].concat());
}
