use super::*;

impl Rig {
    fn unwanted_of(&mut self, messages: &[Vec<u8>]) -> Vec<Bytes> {
        self.send(messages);
        std::mem::take(&mut self.wires.unwanted)
    }
}

#[test]
fn a_front_is_told_each_key_that_leads_nowhere_and_each_exchange_that_has_no_binding() {
    let mut rig = Rig::new();
    let bound = rig.exchange("t", ExchangeKind::Topic);
    rig.bound_queue("q", &bound, "yes.*");
    rig.exchange("n", ExchangeKind::Topic);
    let addresses = [("t", "no"), ("t", "yes.1"), ("t", "no"), ("n", "1"), ("n", "2"), ("", "q"), ("", "r")];
    let unwanted = rig.unwanted_of(&addresses.map(|(exchange, key)| message(exchange, key)));
    assert_eq!(unwanted, ["\0\x01r", "\x01n", "\x01t\x02no"]);
}

#[test]
fn nothing_is_told_that_depends_on_more_than_exchange_and_key() {
    let mut rig = Rig::new();
    let (headers, queue) = (rig.exchange("h", ExchangeKind::Headers), rig.queue("q"));
    rig.bind(&headers, Destination::Queue(queue.id), "", table(&[("kind", Value::U8(1))]));
    rig.exchange_with("alt", ExchangeKind::Direct, |exchange| exchange.alternate = Some(text("h")));
    let copies = with_headers("", "nobody", &key_lists(&[("CC", &["nor"])]));
    assert_eq!(rig.unwanted_of(&[message("h", "k"), message("alt", "k"), copies]), [""; 0]);
}
