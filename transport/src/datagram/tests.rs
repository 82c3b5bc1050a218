//! Both ends of a stream on virtual time, across a network that loses, repeats and reorders.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use warren_proto::{NodeId, SessionId};

use super::pacer::Pacer;
use super::packet::{Ask, Beat, Kind, Piece};
use super::receiver::Receiver;
use super::seal::{Header, Seal, Secrets};
use super::sender::{Outlet, Sender};
use super::station::FAREWELL;
use super::{Intake, Medium, Mode, Neighbour, Sockets, Station, StreamKey, Terms};
use crate::tests::links::key;

const FROM: SessionId = SessionId(1);
const TO: SessionId = SessionId(2);
const TICK: Duration = Duration::from_micros(500);

fn secrets() -> Secrets {
    Secrets::new([&b"a secret"[..]])
}

impl Outlet for Vec<Vec<u8>> {
    fn send(&mut self, datagrams: &[&[u8]]) -> usize {
        self.extend(datagrams.iter().map(|datagram| datagram.to_vec()));
        datagrams.len()
    }
}

struct Rig {
    sender: Sender,
    seal: Seal,
    receiver: Receiver,
    repairs: Pacer,
    random: fastrand::Rng,
    loss: f64,
    /// How often a datagram is held up or repeated.
    disorder: f64,
    in_flight: Vec<Vec<u8>>,
    /// Every datagram that has left.
    tape: Vec<Vec<u8>>,
    now: Instant,
    sent: Vec<Vec<u8>>,
    got: Vec<Vec<u8>>,
    intake: Intake,
}

impl Rig {
    fn new(terms: Terms, seed: u64) -> Self {
        let (now, seal) = (Instant::now(), Seal::fresh(&secrets(), FROM, Some(TO)).unwrap());
        let (in_flight, tape, sent, got, intake) = Default::default();
        Self {
            seal: Seal::of(&secrets(), seal.stream, TO),
            sender: Sender::new(seal, terms, now),
            receiver: Receiver::from_the_start(now),
            repairs: Pacer::new(terms.bytes_per_second, now),
            random: fastrand::Rng::with_seed(seed),
            loss: 0.0,
            disorder: 0.0,
            in_flight,
            tape,
            now,
            sent,
            got,
            intake,
        }
    }

    /// Sends units of three messages and of many sizes, each of which starts with its number.
    fn send(&mut self, units: usize) {
        for _ in 0..units {
            while !self.sender.has_room() {
                self.tick();
            }
            let mut unit = (self.sent.len() as u64).to_be_bytes().to_vec();
            let capacity = self.sender.capacity();
            let sizes = [8, 100, capacity - 1, capacity, capacity + 1, 2 * capacity, 9000];
            unit.resize(self.random.choice(sizes).unwrap(), self.random.u8(..));
            self.sender.push(&unit, 3, self.random.bool(), self.now);
            self.sent.push(unit);
        }
    }

    fn run_for(&mut self, time: Duration) {
        (0..time.as_micros() / TICK.as_micros()).for_each(|_| self.tick());
    }

    fn tick(&mut self) {
        self.now += TICK;
        let mut left = Vec::new();
        self.sender.flush(self.now, &mut left);
        for missing in self.receiver.poll_asks(self.now, &mut |unit| self.got.push(unit.to_vec())) {
            let mut packet = Vec::new();
            Ask { serial: 0, missing }.write(&mut packet);
            if self.random.f64() >= self.loss {
                self.sender.repair(&Ask::read(&packet).unwrap().missing, &mut self.repairs, self.now, &mut left);
            }
        }
        self.tape.extend(left.iter().cloned());
        for datagram in std::mem::take(&mut self.in_flight).into_iter().chain(left) {
            let (is_lost, comes_later) = (self.random.f64() < self.loss, self.random.f64() < self.disorder);
            if !is_lost && (!comes_later || self.random.bool()) {
                self.receive(&datagram);
            }
            self.in_flight.extend(comes_later.then_some(datagram));
        }
        self.intake += self.receiver.take_intake();
    }

    fn receive(&mut self, datagram: &[u8]) -> Option<()> {
        let (header, mut scratch) = (Header::read(datagram)?, Vec::new());
        let packet = self.seal.open(&header, datagram, &mut scratch)?;
        let deliver = &mut |unit: &[u8]| self.got.push(unit.to_vec());
        match header.kind {
            Kind::Beat => self.receiver.handle_beat(Beat::read(packet)?, deliver),
            _ => self.receiver.handle_piece(header.number, Piece::read(packet)?, self.now, deliver),
        }
        Some(())
    }

    /// What came was whole, in order and not repeated, and all the rest has been counted.
    fn assert_accounted_for(&self) {
        assert!(self.got.is_sorted_by(|this, next| this[..8] < next[..8]));
        assert!(self.got.iter().all(|unit| self.sent.binary_search(unit).is_ok()));
        let (got, sent) = (3 * self.got.len() as u64, 3 * self.sent.len() as u64);
        assert_eq!((self.intake.messages, self.intake.missed), (got, sent - got));
    }
}

fn terms(mode: Mode) -> Terms {
    Terms { mode, ..Terms::new(Medium::Udp) }
}

fn under_faults(mode: Mode, seed: u64) -> Rig {
    let mut rig = Rig::new(terms(mode), seed);
    (rig.loss, rig.disorder) = ([0.02, 0.3][seed as usize % 2], [0.0, 0.05, 0.3][seed as usize % 3]);
    rig.send(300);
    rig.run_for(Duration::from_secs(4));
    rig.assert_accounted_for();
    rig
}

#[test]
fn a_repaired_stream_brings_everything_in_order_through_loss() {
    for seed in 0..24 {
        let rig = under_faults(Mode::Repaired, seed);
        assert!(rig.got == rig.sent && rig.intake.repairs > 0, "seed {seed}: {:?}", rig.intake);
    }
}

#[test]
fn best_effort_counts_exactly_what_it_missed_and_asks_for_nothing() {
    for seed in 0..24 {
        let Intake { missed, gaps, repairs, .. } = under_faults(Mode::BestEffort, seed).intake;
        assert!(missed > 0 && gaps > 0 && repairs == 0, "seed {seed}");
    }
}

#[test]
fn what_has_left_the_window_is_reported_and_the_rest_is_repaired() {
    let mut rig = Rig::new(Terms { window_bytes: 100_000, ..terms(Mode::Repaired) }, 0);
    rig.loss = 1.0;
    rig.send(200);
    rig.run_for(Duration::from_millis(100));
    rig.loss = 0.0;
    rig.run_for(Duration::from_secs(1));
    rig.assert_accounted_for();
    assert!(rig.intake.gaps == 1 && rig.sent.ends_with(&rig.got) && rig.got.len() > 10, "{:?}", rig.intake);
}

#[test]
fn a_gap_is_given_up_when_its_sender_has_gone() {
    let mut rig = Rig::new(terms(Mode::Repaired), 0);
    let mut left = Vec::new();
    (0..3).for_each(|number| rig.sender.push(&[number], 1, false, rig.now));
    rig.sender.flush(rig.now, &mut left);
    rig.loss = 1.0;
    rig.receive(&left[2]).unwrap();
    rig.run_for(Duration::from_secs(9));
    assert!(rig.got.is_empty());
    rig.run_for(Duration::from_secs(2));
    assert_eq!((rig.got, rig.intake.missed), (vec![vec![2]], 2));
}

#[test]
fn a_late_joiner_misses_nothing_from_before_its_time() {
    let mut rig = Rig::new(terms(Mode::Repaired), 0);
    rig.send(20);
    rig.run_for(Duration::from_millis(20));
    let pieces = rig.tape.iter().filter(|datagram| Header::read(datagram).unwrap().kind == Kind::Piece).count();
    (rig.receiver, rig.intake, rig.got) = (Receiver::joining_at(pieces as u64, rig.now), Intake::default(), Vec::new());
    rig.send(5);
    rig.run_for(Duration::from_millis(20));
    assert_eq!((&rig.got[..], rig.intake.missed), (&rig.sent[20..], 0));
}

#[test]
fn a_stream_keeps_to_its_rate_and_its_mtu() {
    let mut rig = Rig::new(Terms { bytes_per_second: 1_000_000, mtu: 600, ..terms(Mode::BestEffort) }, 0);
    (0..100).for_each(|_| rig.sender.push(&[0; 10_000], 1, true, rig.now));
    rig.run_for(Duration::from_millis(500));
    let bytes: usize = rig.tape.iter().map(Vec::len).sum();
    assert!((495_000..505_000).contains(&bytes), "{bytes}");
    assert_eq!(rig.tape.iter().map(Vec::len).max(), Some(600 - 48));
}

#[test]
fn replayed_datagrams_change_nothing() {
    for mode in [Mode::BestEffort, Mode::Repaired] {
        let mut rig = under_faults(mode, 0);
        let before = (rig.got.len(), rig.intake);
        rig.tape.clone().iter().for_each(|datagram| rig.receive(datagram).unwrap());
        rig.tick();
        assert_eq!((rig.got.len(), rig.intake), before);
    }
}

#[test]
fn only_an_unchanged_datagram_opens_and_only_for_its_own_receiver_and_secret() {
    let seal = Seal::fresh(&secrets(), FROM, Some(TO)).unwrap();
    let datagram = seal.close(Kind::Piece, 7, 0, |out| out.extend(b"in the clear"));
    let opens = |secrets: &Secrets, own, datagram: &[u8]| {
        let open =
            |header: Header| Seal::of(secrets, header.stream, own).open(&header, datagram, &mut Vec::new()).is_some();
        Header::read(datagram).is_some_and(open)
    };
    assert!(opens(&secrets(), TO, &datagram) && !datagram.windows(5).any(|part| part == b"clear"));
    assert!(opens(&Secrets::new([&b"the next"[..], b"a secret"]), TO, &datagram));
    assert!(!opens(&Secrets::new([&b"another"[..]]), TO, &datagram));
    assert!(!opens(&secrets(), SessionId(3), &datagram));
    for bit in 0..8 * datagram.len() {
        let mut changed = datagram.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(!opens(&secrets(), TO, &changed) && !opens(&secrets(), TO, &datagram[..bit / 8]), "bit {bit}");
    }
}

#[test]
fn no_two_streams_or_kinds_share_a_key_stream() {
    let [one, other] = [(); 2].map(|()| Seal::fresh(&secrets(), FROM, None).unwrap());
    let zeros = |seal: &Seal, kind| seal.close(kind, 0, 0, |out| out.extend([0; 16]))[25..41].to_vec();
    assert_ne!(zeros(&one, Kind::Piece), zeros(&other, Kind::Piece));
    assert_ne!(zeros(&one, Kind::Piece), zeros(&one, Kind::Beat));
}

/// A socket with room for this many datagrams.
struct Room(usize);

impl Outlet for Room {
    fn send(&mut self, datagrams: &[&[u8]]) -> usize {
        let count = datagrams.len().min(self.0);
        self.0 -= count;
        count
    }
}

/// How many of a message each tick leave in 10 s, if the socket's room is renewed only every so many ticks.
fn sent_past_a_slow_socket(medium: Medium, period: u32) -> u64 {
    let (mut rig, mut room) = (Rig::new(Terms::new(medium), 0), Room(0));
    for tick in 0..20_000 {
        if rig.sender.is_drained() {
            rig.sender.push(&[0], 1, false, rig.now);
        }
        room.0 = if tick % period == 0 { 10 } else { room.0 };
        rig.now += TICK;
        rig.sender.flush(rig.now, &mut room);
    }
    rig.sender.sent_messages()
}

#[test]
fn a_slow_receiver_on_a_unix_socket_does_not_set_the_pace_and_the_senders_own_network_does() {
    assert!(sent_past_a_slow_socket(Medium::Unix, 100) > 18_000);
    assert!(sent_past_a_slow_socket(Medium::Unix, u32::MAX) > 18_000);
    assert!(sent_past_a_slow_socket(Medium::Udp, 100) <= 2000);
}

#[tokio::test]
async fn the_last_datagrams_of_a_node_that_has_left_are_taken_and_counted() {
    let (terms, now, node) = (vec![Terms::new(Medium::Unix)], Instant::now(), NodeId(1));
    let [(mut from, sender), (mut to, receiver)] = [FROM, TO].map(|session| {
        let address = format!("test-{}-{}", std::process::id(), session.0);
        let sockets = Sockets::bind(&address, ([127, 0, 0, 1], 0).into(), &terms, true).unwrap();
        let station = Station::new(sockets, terms.clone(), key(1), session, now).unwrap();
        (station, Neighbour { session, address, resolved: None, is_younger: false })
    });
    from.set_neighbour(node, Some(receiver), now);
    to.set_neighbour(node, Some(sender), now);
    let stream = from.sender(StreamKey { terms: 0, to: Some(node) }, now).unwrap();
    stream.skip(2, now);
    stream.push(b"last", 1, false, now);
    from.flush(now);

    let (mut got, mut intake) = (Vec::new(), Intake::default());
    let deliver = &mut |unit: &[u8]| got.extend_from_slice(unit);
    to.set_neighbour(node, None, now);
    to.end_streams(now, deliver, |_, _| {});
    poll_fn(|context| to.poll_receive(context, true, now, deliver)).await;
    to.end_streams(now + FAREWELL, deliver, |_, last| intake += last);
    assert_eq!((&got[..], intake.messages, intake.missed), (&b"last"[..], 1, 2));
}
