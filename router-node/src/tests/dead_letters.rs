use DeathReason::{Expired, MaxLength, Rejected};
use warren_proto::parcel::{Death, DeathReason};

use super::*;

impl Rig {
    /// Lets a message die in `queue`, at the rig's time.
    fn kill(
        &mut self,
        message: &[u8],
        queue: &str,
        reason: DeathReason,
        to: (&str, Option<&str>),
    ) -> Vec<(Address, Parcel)> {
        let death = Death {
            reason,
            queue: text(queue),
            at: self.now,
            exchange: text(to.0),
            routing_key: to.1.map(text),
            only: Vec::new(),
        };
        self.send_as_of(self.index, Batch { death: Some(Box::new(death)), ..batch(&[message.to_vec()]) })
    }
}

fn first_arrival(sent: &[(Address, Parcel)]) -> Vec<u8> {
    arrivals(sent).swap_remove(0).2
}

fn show(value: Value<'_>) -> String {
    let join = |items: Vec<String>| items.join(" ");
    match value {
        Value::String(text) => format!("'{}'", text.escape_ascii()),
        Value::Array(array) => format!("[{}]", join(array.iter().map(show).collect())),
        Value::Table(table) => {
            let field = |(name, value): (&[u8], _)| format!("{}={}", name.escape_ascii(), show(value));
            format!("{{{}}}", join(table.iter().map(field).collect()))
        }
        other => format!("{other:?}"),
    }
}

fn header(message: &[u8], name: &str) -> String {
    show(headers_of(message).get(name).unwrap())
}

#[test]
fn a_first_death_replaces_the_publishers_history_and_takes_the_expiration() {
    let mut rig = Rig::new();
    rig.queue("k");
    let headers = [
        key_lists(&[("x-death", &["forged"])]),
        table(&[("x-first-death-queue", Value::Void), ("x-own", Value::U8(1))]),
    ]
    .concat();
    let properties = Properties {
        headers: Table::parse(&headers).ok(),
        expiration: Some(b"07"),
        priority: Some(3),
        ..Properties::default()
    };
    let base = Record {
        flags: Flags::PERSISTENT | Flags::MANDATORY,
        priority: 3,
        ttl_ms: Some(7),
        body: b"body",
        ..Record::default()
    };
    let sent = rig.kill(&message_from("x", "k", properties, base), "q", Expired, ("", None));

    let dead = first_arrival(&sent);
    assert_eq!(
        show(Value::Table(headers_of(&dead))),
        "{x-own=U8(1) x-death=[{original-expiration='7' count=I64(1) reason='expired' queue='q' time=Timestamp(1000) \
         exchange='x' routing-keys=['k']}] x-first-death-exchange='x' x-first-death-queue='q' \
         x-first-death-reason='expired' x-last-death-exchange='x' x-last-death-queue='q' x-last-death-reason='expired'}"
    );
    let properties = Properties { headers: Some(headers_of(&dead)), expiration: None, ..properties };
    let base = Record { flags: Flags::PERSISTENT | Flags::DEAD_LETTERED, ttl_ms: None, ..base };
    assert_eq!(dead, message_from("", "k", properties, base));
    assert!(parts(&sent)[0].dead_letters);

    rig.now.0 += 60_000;
    rig.flow.fail(rig.flow.epoch());
    assert_eq!(first_arrival(&rig.pump()), dead, "a retry gives the same bytes");
}

#[test]
fn a_repeated_death_is_counted_and_moves_to_the_front() {
    let mut rig = Rig::new();
    ["work", "wait"].iter().for_each(|name| _ = rig.queue(name));
    let mut dead = message("x", "k");
    for (queue, reason, next) in [("work", Rejected, "wait"), ("wait", Expired, "work"), ("work", Rejected, "wait")] {
        dead = first_arrival(&rig.kill(&dead, queue, reason, ("", Some(next))));
        rig.now.0 += 1000;
    }
    assert_eq!(
        header(&dead, "x-death"),
        "[{count=I64(2) reason='rejected' queue='work' time=Timestamp(1000) exchange='x' routing-keys=['k']} \
         {count=I64(1) reason='expired' queue='wait' time=Timestamp(1001) exchange='' routing-keys=['wait']}]"
    );
    assert_eq!([header(&dead, "x-first-death-exchange"), header(&dead, "x-last-death-exchange")], ["'x'", "''"]);
}

#[test]
fn a_message_never_returns_to_a_queue_unless_it_was_rejected_since() {
    let mut rig = Rig::new();
    let fanout = rig.exchange("f", ExchangeKind::Fanout);
    ["a", "b", "c", "watch"].iter().for_each(|name| _ = rig.bound_queue(name, &fanout, ""));
    let mut dead = message("", "a");
    for (queue, reason, reaches) in [
        ("a", Expired, "b c watch"),
        ("b", MaxLength, "c watch"),
        ("c", Rejected, "a b c watch"),
        ("a", Expired, "b c watch"),
    ] {
        let sent = rig.kill(&dead, queue, reason, ("f", None));
        assert_eq!(rig.names(&sent), reaches);
        dead = first_arrival(&sent);
    }
    assert_eq!(rig.route(message("f", "a")), "a b c watch");
}

#[test]
fn copies_follow_a_dead_letter_until_its_key_is_replaced() {
    let mut rig = Rig::new();
    ["a", "cc", "bcc", "new"].iter().for_each(|name| _ = rig.queue(name));
    let queued = first_arrival(&rig.send(&[with_headers("", "a", &key_lists(&[("CC", &["cc"]), ("BCC", &["bcc"])]))]));

    let kept = rig.kill(&queued, "a", Rejected, ("", None));
    assert_eq!(rig.names(&kept), "a bcc cc");
    assert!(header(&first_arrival(&kept), "x-death").ends_with("routing-keys=['a' 'cc']}]"));

    let replaced = first_arrival(&rig.kill(&queued, "a", Rejected, ("", Some("new"))));
    assert_eq!(header(&replaced, "CC"), "['cc']");
    let again = rig.kill(&replaced, "new", Rejected, ("", None));
    assert_eq!(rig.names(&again), "new");
}

#[test]
fn a_dead_letter_with_nowhere_to_go_is_accepted() {
    let sent = Rig::new().kill(&flagged("", "q", Flags::MANDATORY), "q", Rejected, ("missing", None));
    assert_eq!(verdict(&sent).map(|verdict| verdict.refused.len() + verdict.unrouted.len()), Some(0));
}

#[test]
fn a_retry_goes_only_to_the_queues_that_lack_it() {
    let mut rig = Rig::new();
    let fanout = rig.exchange("f", ExchangeKind::Fanout);
    ["a", "b"].iter().for_each(|name| _ = rig.bound_queue(name, &fanout, ""));
    let only = vec![arrivals(&rig.to("b"))[0].1];
    let death = Death { reason: Rejected, queue: text("q"), at: rig.now, exchange: text("f"), routing_key: None, only };
    let sent = rig.send_as_of(rig.index, Batch { death: Some(Box::new(death)), ..batch(&[message("", "q")]) });
    assert_eq!(rig.names(&sent), "b");
    assert_eq!(rig.route(message("f", "q")), "a b");
}
