//! What is refused, and in which words. Unless a test says otherwise, the texts are those of RabbitMQ 4.2.

use std::time::Duration;

use warren_catalog::*;
use warren_proto::table::Value::{self, Bool, I8, I32, I64, String as Text, Void};

use crate::machine::{Machine, connection};
use crate::support::*;

type Fields<'a> = &'a [(&'a str, Value<'a>)];

const Q: &str = "queue 'q' in vhost '/'";
const X: &str = "exchange 'x' in vhost '/'";
const QUORUM: (&str, Value<'_>) = ("x-queue-type", Text(b"quorum"));

fn queue_with(fields: Fields<'_>) -> Request {
    Request::DeclareQueue(DeclareQueue { arguments: table(fields), ..durable_queue("q") })
}

fn exchange_with(kind: &str, fields: Fields<'_>) -> Request {
    Request::DeclareExchange(DeclareExchange { arguments: table(fields), ..durable_exchange("x", kind) })
}

/// After `setup`, `request` is refused and changes nothing. A front's own check of a declare says the same.
#[track_caller]
fn check(setup: &[Request], request: Request, expected: &str) {
    let mut machine = Machine::whole();
    machine.make(setup.to_vec());
    let index = machine.index();
    let refusal = machine.ask(request.clone()).expect_err(expected);
    assert_eq!((refusal.to_string().as_str(), machine.index()), (expected, index));
    match &request {
        Request::DeclareQueue(request) => assert_eq!(machine.view.check_declare_queue(request), Err(refusal)),
        Request::DeclareExchange(request) => assert_eq!(machine.view.check_declare_exchange(request), Err(refusal)),
        _ => {}
    }
}

#[track_caller]
fn check_406(setup: &[Request], request: Request, text: &str) {
    check(setup, request, &format!("406 PRECONDITION_FAILED - {text}"));
}

#[test]
fn a_bad_queue_argument_is_refused_by_name() {
    for (key, value, complaint) in [
        ("x-expires", I32(0), "{value_zero,0}"),
        ("x-expires", I32(-1), "{value_negative,-1}"),
        ("x-message-ttl", Text(b"5"), "\"expected integer, got longstr\""),
        ("x-message-ttl", Void, "\"expected integer, got void\""),
        ("x-message-ttl", I64(315_360_000_001), "{value_too_large,315360000001}"),
        ("x-max-priority", I32(256), "{max_value_exceeded,256}"),
        ("x-overflow", Text(b"x"), "invalid_overflow"),
        ("x-overflow", I32(1), "{unacceptable_type,signedint}"),
        ("x-dead-letter-routing-key", Text(b"k"), "routing_key_but_no_dlx_defined"),
        ("x-queue-mode", Text(b"x"), "\"unsupported queue mode 'x'\""),
        ("x-queue-version", I32(3), "\"unsupported queue version '3'\""),
        ("x-single-active-consumer", I32(1), "{unacceptable_type,signedint}"),
        ("x-queue-leader-locator", Text(b"x"), "invalid_queue_locator_arg"),
        ("x-queue-type", Text(b"x"), "\"unsupported queue type 'x'\""),
        ("x-queue-type", Void, "{unacceptable_type,void}"),
        // RabbitMQ accepts the rest.
        ("x-queue-type", Text(b"stream"), "\"unsupported queue type 'stream'\""),
        ("x-consumer-timeout", Text(b"x"), "\"expected integer, got longstr\""),
        ("x-dead-letter-exchange", Text(&[b'x'; 256]), "\"longer than 255 bytes\""),
    ] {
        check_406(&[], queue_with(&[(key, value)]), &format!("invalid arg '{key}' for {Q}: {complaint}"));
    }
    let text = format!("invalid type 'signedint' for arg 'x-dead-letter-exchange' in {Q}");
    check_406(&[], queue_with(&[("x-dead-letter-exchange", I32(1))]), &text);
}

#[test]
fn each_kind_of_queue_keeps_to_its_own_arguments_and_flags() {
    let foreign = |key, kind| format!("invalid arg '{key}' for {Q} of queue type rabbit_{kind}_queue");
    check_406(&[], queue_with(&[("x-delivery-limit", I32(1))]), &foreign("x-delivery-limit", "classic"));
    check_406(&[], queue_with(&[("x-max-age", Text(b"1D"))]), &foreign("x-max-age", "classic"));
    check_406(&[], queue_with(&[QUORUM, ("x-max-priority", I32(1))]), &foreign("x-max-priority", "quorum"));

    let quorum = || DeclareQueue { arguments: table(&[QUORUM]), ..durable_queue("q") };
    for (request, property) in [
        (DeclareQueue { durable: false, ..quorum() }, "non-durable"),
        (DeclareQueue { exclusive: true, ..quorum() }, "exclusive-owner"),
        (DeclareQueue { auto_delete: true, ..quorum() }, "auto-delete"),
    ] {
        check_406(&[], Request::DeclareQueue(request), &format!("invalid property '{property}' for {Q}"));
    }
    let server_named = Request::DeclareQueue(DeclareQueue { server_named: true, ..quorum() });
    check_406(&[], server_named, "Cannot declare a server-named queue for type rabbit_quorum_queue");
}

#[test]
fn arguments_become_settings() {
    let settings = |fields: Fields<'_>| created(Machine::whole().ask(queue_with(fields))).settings.clone();
    assert_eq!(settings(&[("x-queue-type", Text(b"undefined")), ("x-consumer-timeout", Void)]), Default::default());
    let classic = settings(&[
        ("x-message-ttl", I8(0)),
        ("x-expires", I64(7)),
        ("x-max-length", I32(1)),
        ("x-max-length-bytes", I32(2)),
        ("x-overflow", Text(b"reject-publish-dlx")),
        ("x-dead-letter-exchange", Text(b"")),
        ("x-dead-letter-routing-key", Text(b"k")),
        ("x-max-priority", I32(255)),
        ("x-single-active-consumer", Bool(true)),
        ("x-consumer-timeout", I32(9)),
    ]);
    let expected = QueueSettings {
        message_ttl: Some(Duration::ZERO),
        expires: Some(Duration::from_millis(7)),
        max_length: Some(1),
        max_length_bytes: Some(2),
        overflow: Overflow::RejectPublishDlx,
        dead_letter_exchange: Some(bytes("")),
        dead_letter_routing_key: Some(bytes("k")),
        max_priority: 255,
        single_active_consumer: true,
        consumer_timeout: Some(Duration::from_millis(9)),
        ..Default::default()
    };
    assert_eq!(classic, expected);
    assert_eq!(settings(&[QUORUM]).delivery_limit, Some(20));
    assert_eq!(settings(&[QUORUM, ("x-delivery-limit", I32(0))]).delivery_limit, Some(0));
    assert_eq!(settings(&[QUORUM, ("x-delivery-limit", I32(-1))]).delivery_limit, None);
}

#[test]
fn a_redeclare_must_be_equivalent() {
    let length = |value| [("x-max-length", value)];
    let cases: [(Fields<'_>, Fields<'_>, &str, &str); 7] = [
        (&[], &[("x-queue-type", Value::Void)], "x-queue-type", "none but current is 'classic'"),
        (&length(I32(1)), &length(Value::Void), "x-max-length", "none but current is '1'"),
        (&[], &[QUORUM], "x-queue-type", "'quorum' but current is 'classic'"),
        (&[QUORUM], &[], "x-queue-type", "'classic' but current is 'quorum'"),
        (&[], &length(I32(1)), "x-max-length", "the value '1' of type 'signedint' but current is none"),
        (&length(I32(1)), &[], "x-max-length", "none but current is the value '1' of type 'signedint'"),
        (&length(I32(1)), &length(Text(b"1")), "x-max-length", "'1' but current is '1'"),
    ];
    for (first, second, key, text) in cases {
        check_406(
            &[queue_with(first)],
            queue_with(second),
            &format!("inequivalent arg '{key}' for {Q}: received {text}"),
        );
    }
    let text = format!("inequivalent arg 'durable' for {Q}: received 'false' but current is 'true'");
    check_406(&[queue("q")], transient_queue("q"), &text);
    let text = format!("inequivalent arg 'type' for {X}: received 'direct' but current is ''x-consistent-hash''");
    check_406(&[exchange("x", "x-consistent-hash")], exchange("x", "direct"), &text);
    let text = "received the value 'a' of type 'longstr' but current is none";
    let with_alternate = exchange_with("direct", &[("alternate-exchange", Text(b"a"))]);
    check_406(
        &[exchange("x", "direct")],
        with_alternate,
        &format!("inequivalent arg 'alternate-exchange' for {X}: {text}"),
    );
}

#[test]
fn integer_widths_unknown_arguments_and_line_ends_make_no_difference() {
    let mut machine = Machine::whole();
    let first = created(machine.ask(queue_with(&[("x-max-length", I8(5)), ("team", Text(b"a"))])));
    let arguments = table(&[("x-queue-type", Text(b"classic")), ("x-max-length", I64(5))]);
    let again = machine.ask(Request::DeclareQueue(DeclareQueue { arguments, ..durable_queue("\rq\n") }));
    assert_eq!(again, Ok(Outcome::Queue { queue: first, created: false }));
}

#[test]
fn a_bad_exchange_or_binding_is_refused() {
    const HASH: &str = "x-consistent-hash";
    check_406(&[], exchange("x", "nope"), "unknown exchange type 'nope'");
    let text = format!("invalid type 'void' for arg 'alternate-exchange' in {X}");
    check_406(&[], exchange_with("direct", &[("alternate-exchange", Void)]), &text);
    check_406(&[], exchange_with(HASH, &[("hash-property", Text(b"x"))]), "Unsupported property: x");
    let both = exchange_with(HASH, &[("hash-header", Text(b"a")), ("hash-property", Text(b"timestamp"))]);
    check_406(&[], both, "hash-header and hash-property are mutually exclusive");

    let setup = [exchange("x", HASH), queue("q")];
    for (key, text) in [("heavy", "an integer: <<\"heavy\">>"), ("", "an integer: <<>>"), ("0", "greater than 0")] {
        check_406(&setup, Request::Bind(to_queue("x", "q", key)), &format!("The binding key must be {text}"));
    }
    for (mode, text) in [
        (Text(b"some"), "value <<\"some\">>; expected all, any, all-with-x, or any-with-x"),
        (I32(1), "type signedint (value 1); expected longstr"),
    ] {
        let bind = Bind { arguments: table(&[("x-match", mode)]), ..to_queue("amq.match", "q", "") };
        check_406(&setup, Request::Bind(bind), &format!("Invalid x-match field {text}"));
    }
    check(&[], Request::Bind(to_queue("x", "q", "")), &format!("404 NOT_FOUND - no {X}"));
    check(&setup[..1], Request::Bind(to_queue("x", "q", "1")), &format!("404 NOT_FOUND - no {Q}"));
    let bound = [exchange("x", "direct"), queue("q"), Request::Bind(to_queue("x", "q", ""))];
    check_406(&bound, delete_exchange("x", true), &format!("{X} in use"));
}

#[test]
fn the_default_exchange_and_the_amq_prefix_are_reserved() {
    let check_403 = |request, text| check(&[queue("q")], request, &format!("403 ACCESS_REFUSED - {text}"));
    check_403(exchange("amq.x", "direct"), "exchange name 'amq.x' contains reserved prefix 'amq.*'");
    check_403(queue("amq\n.x"), "queue name 'amq.x' contains reserved prefix 'amq.*'");
    check_403(delete_exchange("amq.x", false), "deletion of system exchange 'amq.x' in vhost '/' not allowed");
    for request in [
        exchange("", "direct"),
        delete_exchange("", false),
        Request::Bind(to_queue("", "q", "")),
        Request::Unbind(to_exchange("missing", "")),
    ] {
        check_403(request, "operation not permitted on the default exchange");
    }
    let server_named = DeclareQueue { server_named: true, ..durable_queue("amq.gen-1") };
    Machine::whole().make([exchange("amq.topic", "topic"), Request::DeclareQueue(server_named)]);
}

#[test]
fn an_exclusive_queue_is_locked_to_its_connection() {
    let locked = format!(
        "405 RESOURCE_LOCKED - cannot obtain exclusive access to locked {Q}. It could be originally declared on \
         another connection or the exclusive property value does not match that of the original declaration."
    );
    let (owner, bind) = (connection(1, 1), to_queue("amq.direct", "q", "k"));
    let setup = [exclusive_queue("q", owner), Request::Bind(Bind { connection: owner, ..bind.clone() })];
    check(&setup, exclusive_queue("q", connection(1, 2)), &locked);
    check(&setup, Request::DeclareQueue(DeclareQueue { connection: owner, ..durable_queue("q") }), &locked);
    check(&setup, Request::Bind(bind.clone()), &locked);
    check(&setup, Request::Unbind(bind), &locked);
    check(&[queue("q")], exclusive_queue("q", owner), &locked);
}

#[test]
fn a_full_disk_refuses_only_what_would_create_something() {
    let mut machine = Machine::whole();
    let existing = [exchange("x", "direct"), queue("q"), Request::Bind(to_queue("x", "q", ""))];
    machine.make(existing.clone());
    for request in [exchange("y", "direct"), queue("r"), Request::Bind(to_queue("x", "q", "k"))] {
        assert_eq!(machine.ask_with(request, true).unwrap_err().code, 506);
    }
    for request in existing.into_iter().chain([delete_exchange("x", false)]) {
        machine.ask_with(request, true).unwrap();
    }
    assert_eq!(machine.contents(), "[q] 0");
}

#[test]
fn guest_has_the_password_guest_on_loopback_only() {
    let machine = Machine::whole();
    let guest = machine.view.user(b"guest").unwrap();
    assert!(guest.loopback_only && guest.password.as_ref().expect("a password").verify(b"guest"));
    assert!(
        !guest.password.as_ref().expect("a password").verify(b"Guest")
            && !guest.password.as_ref().expect("a password").verify(b"")
    );
}
