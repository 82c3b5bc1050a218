//! The in-place codec agrees with `amq-protocol`, byte for byte.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame};
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::protocol::{AMQPClass, BasicProperties, connection, exchange, parse_class, queue};
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::{AMQPValue, FieldTable};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use warren_amqp::*;

const NAME: &str = "[a-zé.]{0,127}";

fn encoded(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).expect("a valid frame").write
}

fn oracle(channel: u16, method: Basic) -> Vec<u8> {
    encoded(&AMQPFrame::Method(channel, AMQPClass::Basic(method)))
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn parsed(frame: &[u8]) -> Method<'_> {
    let (frame, _) = Frame::split_first(frame, usize::MAX).expect("a sound frame").expect("a whole frame");
    Method::parse(frame.payload).expect("a sound method")
}

fn address(exchange: &str, key: &str) -> Vec<u8> {
    written(|out| write_address(exchange.as_bytes(), key.as_bytes(), out))
}

fn methods_with(arguments: &FieldTable, name: &str) -> Vec<AMQPClass> {
    macro_rules! method {
        ($class:ident, $module:ident::$method:ident, $table:ident, $($name:ident),*) => {
            AMQPClass::$class($module::AMQPMethod::$method($module::$method {
                $table: arguments.clone(), $($name: name.into(),)* ..Default::default()
            }))
        };
    }
    vec![
        method!(Connection, connection::Start, server_properties, mechanisms),
        method!(Connection, connection::StartOk, client_properties, mechanism, response),
        method!(Exchange, exchange::Declare, arguments, exchange, kind),
        method!(Exchange, exchange::Bind, arguments, source, routing_key),
        method!(Exchange, exchange::Unbind, arguments, destination, routing_key),
        method!(Queue, queue::Declare, arguments, queue),
        method!(Queue, queue::Bind, arguments, queue, routing_key),
        method!(Queue, queue::Unbind, arguments, exchange, routing_key),
        method!(Basic, basic::Consume, arguments, queue, consumer_tag),
    ]
}

proptest! {
    #[test]
    fn a_publish_and_its_content_agree(
        channel in 1..=u16::MAX, exchange in NAME, key in NAME, id in NAME, mandatory: bool, immediate: bool,
        body in vec(any::<u8>(), 0..600), max_payload in 550..650usize, changed: prop::sample::Index,
    ) {
        let method =
            basic::Publish { exchange: (&*exchange).into(), routing_key: (&*key).into(), mandatory, immediate };
        let properties = BasicProperties::default().with_message_id(id.into()).with_priority(3);
        let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
        let header = encoded(&AMQPFrame::Header(channel, header));
        let mut expected = [oracle(channel, Basic::Publish(method)), header.clone()].concat();
        body.chunks(max_payload).for_each(|piece| expected.extend(encoded(&AMQPFrame::Body(channel, piece.into()))));

        let publish = Publish { address: &address(&exchange, &key), mandatory, immediate };
        let properties = &header[FRAME_HEAD_BYTES + 12..header.len() - 1];
        let mut bytes = written(|out| publish.write(channel, out));
        write_content(channel, properties, &body, max_payload, &mut bytes);
        prop_assert_eq!(&bytes, &expected);
        prop_assert_eq!(parsed(&bytes), Method::Publish(publish));
        prop_assert_eq!(publish.exchange(), exchange.as_bytes());
        let whole = (body.len() <= max_payload).then_some((WholePublish { publish, properties, body: &body }, &[][..]));
        prop_assert_eq!(WholePublish::split_first(&bytes, channel, max_payload), whole);
        prop_assert_eq!(WholePublish::split_first(&bytes[..bytes.len() - 1], channel, max_payload), None);
        prop_assert_eq!(WholePublish::split_first(&bytes, channel - 1, max_payload), None);
        if let Some((whole, _)) = whole {
            let (mut other, at) = (bytes.clone(), changed.index(bytes.len()));
            other[at] ^= 1;
            let place = bytes.len() - 1 - body.len()..bytes.len() - 1;
            let alike = place.contains(&at).then(|| (&other[place], &[][..]));
            prop_assert_eq!(whole.split_alike(&bytes, &other), alike);
            prop_assert_eq!(whole.split_alike(&bytes, &bytes), Some((whole.body, &[][..])));
            prop_assert_eq!(whole.split_alike(&bytes, &bytes[..bytes.len() - 1]), None);
        }
    }

    #[test]
    fn what_carries_a_message_to_a_client_agrees(
        channel in 1..=u16::MAX, consumer in NAME, exchange in NAME, key in NAME,
        delivery_tag: u64, redelivered: bool, message_count: u32,
    ) {
        let address = &address(&exchange, &key);
        let names = || ((&*exchange).into(), (&*key).into());

        let (exchange, routing_key) = names();
        let method =
            basic::Deliver { consumer_tag: (&*consumer).into(), delivery_tag, redelivered, exchange, routing_key };
        let prefix = DeliverPrefix::new(channel, consumer.as_bytes());
        let bytes = written(|out| prefix.write(delivery_tag, redelivered, address, out));
        prop_assert_eq!(&bytes, &oracle(channel, Basic::Deliver(method)));
        let deliver = Deliver { consumer_tag: prefix.consumer_tag(), delivery_tag, redelivered, address };
        prop_assert_eq!(parsed(&bytes), Method::Deliver(deliver));

        let (exchange, routing_key) = names();
        let method = basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
        let bytes = written(|out| write_get_ok(channel, delivery_tag, redelivered, address, message_count, out));
        prop_assert_eq!(bytes, oracle(channel, Basic::GetOk(method)));

        let (exchange, routing_key) = names();
        let method = basic::Return { reply_code: 312, reply_text: "NO_ROUTE".into(), exchange, routing_key };
        prop_assert_eq!(written(|out| write_return(channel, address, out)), oracle(channel, Basic::Return(method)));
    }

    #[test]
    fn acks_nacks_rejects_and_qos_agree(channel in 1..=u16::MAX, tag: u64, multiple: bool, requeue: bool, count: u16) {
        let (ack, nack, reject) = (Ack { tag, multiple }, Nack { tag, multiple, requeue }, Reject { tag, requeue });
        let delivery_tag = tag;
        for (bytes, ours, theirs) in [
            (
                written(|out| ack.write(channel, out)),
                Method::Ack(ack),
                Basic::Ack(basic::Ack { delivery_tag, multiple }),
            ),
            (
                written(|out| nack.write(channel, out)),
                Method::Nack(nack),
                Basic::Nack(basic::Nack { delivery_tag, multiple, requeue }),
            ),
            (
                written(|out| reject.write(channel, out)),
                Method::Reject(reject),
                Basic::Reject(basic::Reject { delivery_tag, requeue }),
            ),
        ] {
            prop_assert_eq!(&bytes, &oracle(channel, theirs));
            prop_assert_eq!(Ack::split_first(&bytes, channel), (ours == Method::Ack(ack)).then_some((ack, &[][..])));
            prop_assert_eq!(parsed(&bytes), ours);
        }
        let qos = oracle(channel, Basic::Qos(basic::Qos { prefetch_count: count, global: multiple }));
        prop_assert_eq!(parsed(&qos), Method::Qos { prefetch_size: 0, prefetch_count: count, global: multiple });
    }

    #[test]
    fn every_table_is_handed_over_as_raw_bytes(name in NAME, fields in btree_map(NAME, any::<i32>(), 0..4)) {
        let mut table = FieldTable::default();
        for (key, value) in fields {
            table.insert(key.into(), AMQPValue::LongInt(value));
        }
        let raw: Vec<u8> = gen_field_table(&table)(Vec::new().into()).unwrap().write;
        for (full, method) in methods_with(&table, &name).into_iter().zip(methods_with(&FieldTable::default(), &name)) {
            let channel = u16::from(!matches!(full, AMQPClass::Connection(_)));
            let bytes = written(|out| write_method(channel, full, out).unwrap());
            prop_assert_eq!(parsed(&bytes), Method::Other { method, table: &raw[4..] });
        }
    }

    #[test]
    fn a_method_is_read_only_if_the_oracle_reads_it_too(
        method in prop::sample::select(vec![10u8, 40, 60, 80, 90, 120]), fields in vec(0..3u8, 0..16),
    ) {
        let payload = [&[0, 60, 0, method][..], &fields].concat();
        prop_assert_eq!(Method::parse(&payload).is_ok(), matches!(parse_class(&payload[..]), Ok(([], _))));
    }

    #[test]
    fn a_frame_is_incomplete_until_its_last_byte(channel: u16, payload in vec(any::<u8>(), 0..40)) {
        let frame = Frame { kind: FrameKind::Body, channel, payload: &payload };
        let bytes = written(|out| frame.write(out));
        prop_assert!((0..bytes.len()).all(|size| Frame::split_first(&bytes[..size], 40) == Ok(None)));
        prop_assert_eq!(Frame::split_first(&bytes, 40), Ok(Some((frame, &[][..]))));
    }
}

#[test]
fn unsound_frames_are_refused_as_early_as_they_can_be() {
    assert_eq!(Frame::split_first(&[9, 0, 0, 0, 0, 0, 0], 9), Err(FrameError::UnknownKind(9)));
    assert_eq!(Frame::split_first(&[3, 0, 1, 0, 0, 0, 10], 9), Err(FrameError::TooLarge { size: 10, limit: 9 }));
    assert_eq!(Frame::split_first(&[8, 0, 0, 0, 0, 0, 0, 1], 9), Err(FrameError::BadEnd(1)));
    assert_eq!(HEARTBEAT.to_vec(), encoded(&AMQPFrame::Heartbeat));
}

#[test]
fn a_long_reply_text_is_cut_between_characters() {
    let code = ReplyCode::from(ChannelCode::NotFound);
    assert_eq!(code.text(&"a".repeat(243)), format!("NOT_FOUND - {}", "a".repeat(243)));
    assert_eq!(code.text(&"a".repeat(244)), format!("NOT_FOUND - {}...", "a".repeat(240)));
    assert_eq!(code.text(&format!("a{}", "é".repeat(200))), format!("NOT_FOUND - a{}...", "é".repeat(119)));
}
