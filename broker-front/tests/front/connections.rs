//! Logins, deadlines and endings.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use warren_catalog::{Outcome, Refusal as Refused, Request};
use warren_front::limits::*;
use warren_proto::parcel::{Command, Parcel, Refusal};

use crate::rig::*;

#[test]
fn guest_logs_in_from_loopback_only() {
    let answer = |peer| {
        let mut rig = Rig::accepted(peer);
        rig.log_in();
        rig.heard().concat()
    };
    assert_eq!(["127.8.9.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].map(answer), ["0 Tune"; 3]);
    assert!(answer("192.0.2.1:1").starts_with("0 ACCESS_REFUSED - Login was refused"));
}

#[test]
fn a_handshake_has_a_deadline_and_an_open_connection_has_none() {
    let (mut slow, mut open) = (Rig::accepted("127.0.0.1:1"), Rig::new());
    slow.log_in();
    slow.wait(HANDSHAKE_TIMEOUT);
    open.wait(HANDSHAKE_TIMEOUT);
    assert_eq!((slow.is_hung_up(), open.is_hung_up(), open.front.next_timer()), (true, false, None));
}

#[test]
fn a_client_is_dropped_only_in_its_third_silent_heartbeat_timeout() {
    let mut rig = Rig::with_heartbeat(10);
    for _ in 0..5 {
        rig.wait(Duration::from_secs(24));
        assert_eq!((rig.heard(), rig.is_hung_up()), (vec!["heartbeat".into()], false));
        rig.write(&warren_amqp::HEARTBEAT);
    }
    rig.wait(Duration::from_secs(30));
    assert!(rig.is_hung_up());
}

#[test]
fn an_oversized_frame_is_refused_from_its_head() {
    let mut rig = Rig::new();
    rig.write(&[3, 0, 1, 0, 2, 0, 1]);
    assert_eq!(rig.heard(), ["0 FRAME_ERROR - frame payload of 131073 bytes is larger than the limit of 131072"]);
    rig.wait(HASTY_CLOSE_TIMEOUT);
    assert!(rig.is_hung_up());
}

#[test]
fn a_shutdown_confirms_what_was_published_before_it_says_so() {
    let mut rig = Rig::confirming();
    rig.write(&publish(1, "", b"m"));
    let batches = rig.batches();
    rig.front.handle_shutdown();
    rig.accept(&batches);
    assert_eq!(
        rig.heard(),
        ["1 Ack 1", "0 CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'"]
    );
    rig.call(0, method!(Connection, connection::CloseOk));
    assert!(rig.is_hung_up());
}

#[test]
fn close_is_answered_once_the_exclusive_queues_are_gone() {
    let mut rig = Rig::new();
    rig.call(1, method!(Queue, queue::Declare, exclusive: true));
    rig.call(0, method!(Connection, connection::Close));
    rig.sent();
    let (declare, _) = rig.submitted.remove(0);
    rig.front.handle_verdict(declare, Err(Refused { code: 405, text: "RESOURCE_LOCKED - taken".into() }));
    assert_eq!((rig.heard(), rig.sent()), (vec!["1 RESOURCE_LOCKED - taken".into()], vec![]));
    let [(drop, Request::DropExclusive(_))] = rig.submitted[..] else { panic!("{:?}", rig.submitted) };
    rig.front.handle_verdict(drop, Ok(Outcome::Done));
    assert_eq!(rig.heard(), ["0 CloseOk"]);
}

fn any_frames() -> impl Strategy<Value = Vec<u8>> {
    let on = |channel| {
        let methods = [
            method!(Channel, channel::Open),
            method!(Channel, channel::Close),
            method!(Channel, channel::CloseOk),
            method!(Confirm, confirm::Select),
            method!(Tx, tx::Select),
            method!(Tx, tx::Commit),
            method!(Tx, tx::Rollback),
            method!(Basic, basic::Qos, prefetch_count: 1, global: true),
            method!(Basic, basic::Consume, queue: "a".into()),
            method!(Basic, basic::Get, queue: "b".into()),
            method!(Basic, basic::Ack, multiple: true),
            method!(Basic, basic::Recover, requeue: true),
        ];
        methods
            .map(|method| frame(channel, method))
            .into_iter()
            .chain(["", "x", "no"].map(|x| publish(channel, x, b"m")))
    };
    let frames = prop::sample::select(on(1).chain(on(2)).collect::<Vec<_>>());
    (frames, prop::option::weighted(0.03, any::<(prop::sample::Index, u8)>())).prop_map(|(mut bytes, damage)| {
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes
    })
}

proptest! {
    #[test]
    fn whatever_a_client_sends_nothing_is_left_once_it_has_gone(steps in vec((any_frames(), any::<bool>()), 0..30)) {
        fn answer_all(rig: &mut Rig) {
            while let parcels = rig.sent() && !(parcels.is_empty() && rig.submitted.is_empty()) {
                for parcel in parcels {
                    match parcel {
                        Parcel::Publish(publish) => rig.accept(&[publish]),
                        Parcel::Command(Command::Request { id, operation, .. }) => {
                            use warren_proto::parcel::{Operation, Reply};
                            let subscribes = matches!(operation, Operation::Subscribe(_));
                            rig.give(Parcel::Reply(id, subscribes.then_some(Reply::Done).ok_or(Refusal::Unavailable)));
                            if let Operation::Subscribe(terms) = operation {
                                rig.deliver(terms.consumer, 0, records(2, b"m"));
                            }
                        }
                        _ => {}
                    }
                }
                for (ticket, _) in std::mem::take(&mut rig.submitted) {
                    rig.front.handle_verdict(ticket, Ok(Outcome::Done));
                }
            }
        }

        let mut rig = Rig::new();
        for (bytes, is_answered) in steps {
            rig.write(&bytes);
            if is_answered {
                answer_all(&mut rig);
                rig.heard();
            }
        }
        rig.front.handle_disconnect(rig.id);
        answer_all(&mut rig);
        prop_assert_eq!((rig.front.is_empty(), rig.front.next_timer(), rig.budget.used_bytes()), (true, None, 0));
    }
}
