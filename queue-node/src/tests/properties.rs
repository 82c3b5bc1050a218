//! The queue against its model, under every mix of rules, on a store whose reads miss at random.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use warren_proto::ConsumerId;
use warren_proto::parcel::{Command, Operation, Outcome, Parcel, Reattachment, Reply, Subscription};

use super::model::{Handed, Model};
use super::rig::*;
use crate::{Kind, Overflow, Rules};

/// The holder of all gets. Subscribers count up from one.
const GETTER: u64 = 0;

#[derive(Clone, Debug)]
enum Step {
    Publish { priority: u8, timed: bool, sizes_and_ttls: Vec<(u8, u64)> },
    Subscribe { no_ack: bool, priority: i64, prefetch: u32, credit_bytes: u64 },
    Credit(usize, u64),
    Cancel(usize),
    Release(usize),
    Settle { holder: usize, skip: usize, count: usize, outcome: Outcome },
    Get { no_ack: bool },
    Inspect,
    Purge,
    Pass(u64),
    FailOver(Vec<Fate>),
    Move { replicated: bool, fates: Vec<Fate> },
}

/// What becomes of a holder when its queue is served elsewhere.
#[derive(Clone, Copy, Debug)]
enum Fate {
    /// It had acked so many of its messages and rejected so many more, and the queue had not heard.
    Reattaches {
        acked: usize,
        rejected: usize,
    },
    Vanishes,
}

fn any_fates() -> impl Strategy<Value = Vec<Fate>> {
    let reattaches = (0..2usize, 0..2usize).prop_map(|(acked, rejected)| Fate::Reattaches { acked, rejected });
    vec(prop_oneof![4 => reattaches, 1 => Just(Fate::Vanishes)], 1..4)
}

fn any_rules() -> impl Strategy<Value = Rules> {
    let kind = prop_oneof![
        select(vec![0, 0, 5]).prop_map(|max_priority| Kind::Classic { max_priority }),
        option::of(0..3u32).prop_map(|delivery_limit| Kind::Quorum { delivery_limit }),
    ];
    let overflow = select(vec![Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx]);
    let limits = (option::weighted(0.4, 0..9u64), option::weighted(0.3, 0..40u64), overflow);
    (kind, limits, option::weighted(0.3, 0..20u64), prop::bool::weighted(0.2), prop::bool::weighted(0.8)).prop_map(
        |(kind, (max_length, max_bytes, overflow), message_ttl_ms, single_active_consumer, dead_letters)| Rules {
            kind,
            max_length,
            max_bytes,
            overflow,
            message_ttl_ms,
            single_active_consumer,
            ..if dead_letters { with_dead_letters() } else { durable() }
        },
    )
}

fn any_step() -> impl Strategy<Value = Step> {
    let outcome = select(vec![Outcome::Ack, Outcome::Requeue, Outcome::Requeue, Outcome::Reject]);
    prop_oneof![
        8 => (select(vec![0, 0, 3, 9]), prop::bool::weighted(0.2), vec((0..10u8, 0..12u64), 1..7))
            .prop_map(|(priority, timed, sizes_and_ttls)| Step::Publish { priority, timed, sizes_and_ttls }),
        2 => (prop::bool::weighted(0.2), 0..2i64, 0..4u32, select(vec![30, 100, 1 << 30]))
            .prop_map(|(no_ack, priority, prefetch, credit_bytes)| Step::Subscribe { no_ack, priority, prefetch, credit_bytes }),
        1 => (0..9usize, 0..100u64).prop_map(|(holder, bytes)| Step::Credit(holder, bytes)),
        1 => (0..9usize).prop_map(Step::Cancel),
        2 => (0..9usize).prop_map(Step::Release),
        6 => (0..9usize, 0..2usize, 1..5usize, outcome)
            .prop_map(|(holder, skip, count, outcome)| Step::Settle { holder, skip, count, outcome }),
        4 => any::<bool>().prop_map(|no_ack| Step::Get { no_ack }),
        1 => prop_oneof![3 => Just(Step::Inspect), 1 => Just(Step::Purge)],
        2 => (1..10u64).prop_map(Step::Pass),
        1 => any_fates().prop_map(Step::FailOver),
        1 => (any::<bool>(), any_fates()).prop_map(|(replicated, fates)| Step::Move { replicated, fates }),
    ]
}

fn handed(seen: &Seen) -> Handed {
    (seen.consumer, seen.number, seen.redelivered, seen.returns)
}

struct Pair {
    rig: Rig,
    model: Model,
    /// The last delivery of each message.
    seen: BTreeMap<u32, Seen>,
    numbers: u32,
    consumers: u64,
}

impl Pair {
    fn pick(&self, choice: usize) -> Option<u64> {
        self.model.holders.keys().cycle().nth(choice).copied()
    }

    fn held(&self, consumer: u64) -> Vec<Seen> {
        self.model.holders[&consumer].held.iter().map(|entry| self.seen[&entry.message.number]).collect()
    }

    fn settle_model(&mut self, consumer: u64, held: &[Seen], outcome: Outcome) {
        self.model.settle(consumer, &held.iter().map(|seen| seen.number).collect::<Vec<_>>(), outcome);
    }

    fn carry_over(&mut self, successor: impl FnOnce(Rig) -> Rig, fates: &[Fate]) {
        self.rig = successor(std::mem::replace(&mut self.rig, Rig::new(durable())));
        self.rig.give(FRONT, Parcel::FlowEnded(FLOW));
        let mut vanished = Vec::new();
        for ((consumer, terms), &fate) in self.model.claims().into_iter().zip(fates.iter().cycle()) {
            let Fate::Reattaches { acked, rejected } = fate else {
                vanished.push(consumer);
                continue;
            };
            let mut held = self.held(consumer);
            let [acked, rejected] = [acked, rejected].map(|count| Vec::from_iter(held.drain(..count.min(held.len()))));
            self.settle_model(consumer, &acked, Outcome::Ack);
            self.settle_model(consumer, &rejected, Outcome::Reject);
            let (acked, rejected) = (ids_of(&acked), ids_of(&rejected));
            self.rig.reattach(Reattachment { acked, rejected, ..claim(consumer, terms, &held) });
        }
        vanished.into_iter().for_each(|consumer| self.model.lose(consumer));
        self.rig.reattached();
    }

    /// Takes a step on both sides. Gives what the queue sent, if the step had to look at that.
    fn take(&mut self, step: Step) -> Option<Sent> {
        let Self { rig, model, .. } = self;
        match step {
            Step::Publish { priority, timed, sizes_and_ttls } => {
                let message = |(number, (size, ttl))| Message {
                    number,
                    priority,
                    size: u32::from(size),
                    ttl_ms: timed.then_some(ttl),
                };
                let messages: Vec<_> = (self.numbers..).zip(sizes_and_ttls).map(message).collect();
                self.numbers += messages.len() as u32;
                let sent = rig.publish(&messages).finish();
                assert_eq!(sent.verdicts()[0].1, model.publish(&messages));
                return Some(sent);
            }
            Step::Subscribe { no_ack, priority, prefetch, credit_bytes } => {
                self.consumers += 1;
                let terms = Subscription { no_ack, priority, prefetch, credit_bytes, ..terms(self.consumers) };
                rig.subscribe(terms.clone());
                model.subscribe(terms);
            }
            Step::Credit(choice, bytes) => {
                let consumer = self.pick(choice)?;
                self.rig.command(Command::Credit(ConsumerId(consumer), bytes));
                self.model.holders.get_mut(&consumer)?.credit += bytes as i64;
            }
            Step::Cancel(choice) => {
                let consumer = self.pick(choice)?;
                self.rig.request(Operation::Cancel(ConsumerId(consumer)));
                self.model.cancel(consumer);
            }
            Step::Release(choice) => {
                let consumer = self.pick(choice)?;
                let mut held = self.held(consumer);
                held.sort_by_key(|seen| seen.id);
                self.rig.command(Command::Release(ConsumerId(consumer)));
                self.settle_model(consumer, &held, Outcome::Requeue);
                self.model.holders.remove(&consumer);
            }
            Step::Settle { holder, skip, count, outcome } => {
                let held: Vec<_> = self.held(self.pick(holder)?).into_iter().skip(skip).take(count).collect();
                self.settle_model(held.first()?.consumer, &held, outcome);
                self.rig.settle(outcome, &held);
            }
            Step::Get { no_ack } => {
                let sent = rig.request(Operation::Get { holder: ConsumerId(GETTER), no_ack }).finish();
                let expected = model.get(GETTER, no_ack);
                let [Ok(Reply::Got { delivery, remaining })] = &sent.replies()[..] else {
                    assert_eq!((sent.replies(), expected), (vec![Ok(Reply::Empty)], None));
                    return Some(sent);
                };
                let [seen] = seen_in(delivery)[..] else { panic!("a get takes one message") };
                assert_eq!(Some(handed(&seen)), expected);
                // Expired messages still count while they are on disk.
                let ready = model.ready.len() as u64;
                assert!(*remaining == ready || (*remaining > ready && rig.store().misses.is_some()));
                self.seen.insert(seen.number, seen);
                return Some(sent);
            }
            Step::Inspect => {
                let counts = Reply::Counts { messages: model.ready.len() as u64, consumers: model.consumer_count() };
                assert_eq!(rig.request(Operation::Inspect).flush().replies(), [Ok(counts)]);
            }
            Step::Purge => {
                assert_eq!(rig.request(Operation::Purge).flush().replies(), [Ok(Reply::Removed(model.purge()))]);
            }
            Step::Pass(milliseconds) => model.now = rig.pass(milliseconds).now.0,
            Step::FailOver(_) if !rig.identity.replicated => {}
            Step::FailOver(fates) => {
                model.fail_over();
                self.carry_over(Rig::crash, &fates);
            }
            Step::Move { replicated, mut fates } => {
                if model.rules.is_quorum() {
                    // No order is promised between what a lost consumer held and messages of the other priority.
                    fates.retain(|fate| !matches!(fate, Fate::Vanishes));
                    fates.push(Fate::Reattaches { acked: 0, rejected: 0 });
                }
                // A leader that has just started is not sure of its fronts, and has its successor wait in any case.
                model.now =
                    rig.pass(warren_catalog::LEASE.as_millis() as u64 * u64::from(rig.identity.replicated)).now.0;
                self.check(Step::Pass(0));
                self.carry_over(|rig| rig.move_away(replicated), &fates);
            }
        }
        None
    }

    fn check(&mut self, step: Step) {
        let sent = self.take(step).unwrap_or_else(|| self.rig.finish());
        self.model.run();
        assert_eq!(sent.seen().iter().map(handed).collect::<Vec<_>>(), std::mem::take(&mut self.model.handed));
        assert_eq!(sent.dead(), std::mem::take(&mut self.model.dead));
        self.seen.extend(sent.seen().into_iter().map(|seen| (seen.number, seen)));
        for batch in sent.batches() {
            self.rig.answer(&batch, None);
        }
        assert_eq!(self.rig.finish().0, []);
        assert_eq!(self.rig.stored(), self.model.live());
    }
}

proptest! {
    #[test]
    fn a_queue_behaves_like_its_model(
        rules in any_rules(),
        replicated: bool,
        steps in vec(any_step(), 0..80),
        seed: Option<u64>,
    ) {
        let mut rig = if replicated { Rig::replicated(rules.clone()) } else { Rig::new(rules.clone()) };
        rig.store().misses = seed.map(|seed| (30, fastrand::Rng::with_seed(seed)));
        let model = Model::new(rules, rig.now.0);
        let mut pair = Pair { rig, model, seen: BTreeMap::new(), numbers: 0, consumers: 0 };
        steps.into_iter().for_each(|step| pair.check(step));
    }
}
