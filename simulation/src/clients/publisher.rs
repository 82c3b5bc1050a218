//! A client that publishes in bursts, on two channels with confirms.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::{Instant, sleep_until};
use warren_amqp::{FRAME_OVERHEAD_BYTES, Publish, write_address, write_content};

use super::Stage;
use super::connection::{Connection, FRAME_BYTES, Heard, Lost};
use crate::entropy::{one_in, pick, span};
use crate::history::{Address, Answer, Exchange, Message, MessageNumber, Moment, Queue, body};
use crate::record::{Case, count, violation};

/// A publisher waits while this many of its messages are unconfirmed.
const WINDOW: usize = 40;

/// After this many messages in all, publishers slow down, so that a long outage does not make a long run.
const BRISK_MESSAGES: usize = 350;

/// Content properties with only a delivery mode: transient, and persistent.
const PROPERTIES: [[u8; 3]; 2] = [[0x10, 0, 1], [0x10, 0, 2]];

#[derive(Default)]
struct Channel {
    id: Moment,
    last_tag: u64,
    unconfirmed: BTreeMap<u64, (MessageNumber, Instant)>,
}

/// Returns when the run winds down, once every message on its last connection has been answered.
pub async fn publish(stage: Rc<Stage>) {
    while !stage.is_winding_down() {
        _ = session(&stage).await;
    }
}

async fn session(stage: &Rc<Stage>) -> Result<(), Lost> {
    let front = stage.any_front();
    let mut connection = Connection::open(stage, front, 2).await?;
    let mut channels = [Channel::default(), Channel::default()];
    for (number, channel) in (1..).zip(&mut channels) {
        connection.call(number, method!(Confirm, confirm::Select)).await?;
        channel.id = stage.history.borrow_mut().note(("publishing on", &front.name));
    }
    let mut next_burst = Instant::now();
    loop {
        let unconfirmed: usize = channels.iter().map(|channel| channel.unconfirmed.len()).sum();
        let is_done = stage.is_winding_down();
        if is_done && unconfirmed == 0 {
            return Ok(());
        }
        tokio::select! {
            biased;
            heard = connection.hear() => {
                let (number, heard) = heard?;
                channels[usize::from(number) - 1].hear(stage, &connection, heard);
            }
            () = sleep_until(next_burst), if !is_done && unconfirmed < WINDOW => {
                let mut bytes = Vec::new();
                for _ in 0..pick([1, 1, 2, 5]) {
                    let index = fastrand::u16(..2);
                    channels[usize::from(index)].publish(stage, index + 1, &mut bytes);
                }
                connection.write(&bytes).await;
                let is_brisk = stage.history.borrow().messages.len() < BRISK_MESSAGES;
                next_burst = Instant::now() + if one_in(2) { span(0, 8) } else { span(100, 1_200) * if is_brisk { 1 } else { 8 } };
                if one_in(100) {
                    // It hangs up without waiting for its confirms.
                    return Ok(());
                }
            }
        }
    }
}

impl Channel {
    fn publish(&mut self, stage: &Stage, number: u16, out: &mut Vec<u8>) {
        let (address, exchange, key) = if one_in(5) {
            let queue = pick(Queue::LASTING);
            (Address::Queue(queue), "", queue.to_string())
        } else {
            let (exchange, key) = (pick(Exchange::BOUND), pick(Exchange::KEYS));
            (Address::Exchange(exchange, key), exchange.name(), key.to_owned())
        };
        let (history, persistent, mandatory) = (&mut *stage.history.borrow_mut(), !one_in(4), one_in(2));
        let message = history.messages.len();
        let sent = history.note(("publish", message, self.id, address, persistent));
        let (channel, returned, answer) = (self.id, false, None);
        history.messages.push(Message { channel, address, persistent, mandatory, sent, returned, answer, copies: 0 });
        self.last_tag += 1;
        self.unconfirmed.insert(self.last_tag, (message, Instant::now()));

        let mut address = Vec::new();
        write_address(exchange.as_bytes(), key.as_bytes(), &mut address);
        Publish { address: &address, mandatory, immediate: false }.write(number, out);
        let properties = &PROPERTIES[usize::from(persistent)];
        write_content(number, properties, &body(message), FRAME_BYTES - FRAME_OVERHEAD_BYTES, out);
    }

    fn hear(&mut self, stage: &Stage, connection: &Connection, heard: Heard) {
        let history = &mut *stage.history.borrow_mut();
        match heard {
            Heard::Answer { answer, tag, multiple } if self.unconfirmed.contains_key(&tag) => {
                let session = connection.front.session;
                let is_leased =
                    stage.cluster.catalog.read(|state| state.node_of(session).is_some_and(|node| node.live));
                for (_, (message, sent)) in
                    self.unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true)
                {
                    history.messages[message].answer = Some((answer, history.note((answer, message))));
                    let copies = stage.cluster.nodes.iter().filter(|node| node.has_synced(message)).count();
                    history.messages[message].copies = copies;
                    let waited = stage.cluster.catalog.last_founding().map_or(sent, |at| at.max(sent)).elapsed();
                    if stage.weather.scope.longest_pause().is_some_and(|longest| waited > longest) {
                        violation("paused", format_args!("message {message} waited {waited:?}"));
                    }
                    count(if answer == Answer::Ack { Case::Confirmed } else { Case::Nacked });
                    if answer == Answer::Ack && !is_leased {
                        violation(
                            "unleased",
                            format_args!("a front whose lease had ended confirmed message {message}"),
                        );
                    }
                }
            }
            Heard::Return(message) if self.unconfirmed.values().any(|&(it, _)| it == message) => {
                history.note(("return", message));
                count(Case::Returned);
                if std::mem::replace(&mut history.messages[message].returned, true) {
                    violation("repeated", format_args!("message {message} was returned twice"));
                }
            }
            other => violation("unexpected", format_args!("a publisher heard {other:?}")),
        }
    }
}
