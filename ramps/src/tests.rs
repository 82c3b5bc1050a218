//! A whole shovel between ramps that fail as a seed tells them to, on a virtual clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::{Effect, Engine, Input};
use crate::ramp::{Report, Supply};
use crate::*;

const MESSAGES: u64 = 40;
const SEEDS: u64 = 100;
/// Far longer than any run's failures last. On a virtual clock, a deadlock gets here at once.
const FOR_EVER: Duration = Duration::from_secs(24 * 3600);

/// Both brokers, and what a test has seen of the shovel.
#[derive(Default)]
struct World {
    queue: BTreeSet<u64>,
    dead_letters: BTreeSet<u64>,
    arrivals: Vec<u64>,
    failures: u64,
    /// The most insights that have waited on any lane.
    deepest_lane: usize,
    /// When the sink was given each message.
    offers: Vec<Instant>,
    /// How many the source has given.
    taken: u64,
}

/// What a message does to the sink.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Refused,
    Unroutable,
    AlwaysLater,
    BringsItDown,
}

#[derive(Clone)]
struct Fake {
    world: Arc<Mutex<World>>,
    rng: Rng,
    /// How often each step fails.
    odds: f64,
    /// Until this time, every step does.
    down_until: Instant,
    flaws: BTreeMap<u64, Flaw>,
    capacity: usize,
}

impl Fake {
    fn pair(seed: u64) -> (Self, Self) {
        let world = Arc::new(Mutex::new(World { queue: (0..MESSAGES).collect(), ..World::default() }));
        let one = Self {
            world,
            rng: Rng::with_seed(seed),
            odds: 0.0,
            down_until: Instant::now(),
            flaws: BTreeMap::new(),
            capacity: usize::MAX,
        };
        (Self { rng: Rng::with_seed(!seed), ..one.clone() }, one)
    }

    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn fails(&mut self) -> bool {
        Instant::now() < self.down_until || self.rng.f64() < self.odds
    }

    /// Takes a while or not, and perhaps fails.
    async fn step(&mut self) -> Result<(), Fault> {
        if self.rng.bool() {
            sleep(Duration::from_millis(self.rng.u64(1..50))).await;
        }
        if !self.fails() {
            return Ok(());
        }
        self.world().failures += 1;
        Err(FaultKind::Unreachable.because("down"))
    }

    fn watch<In, Out>(&self, port: &ramp::Port<In, Out>) {
        let mut world = self.world();
        world.deepest_lane = world.deepest_lane.max(port.deepest_lane());
    }
}

fn number(message: &Message) -> u64 {
    u64::from_be_bytes(message.body[..].try_into().unwrap())
}

impl Source for Fake {
    fn run(&mut self, mut port: SourcePort) -> Run<'_> {
        Box::pin(async move {
            self.step().await?;
            let mut ready = self.world().queue.clone();
            port.ready(Some(ready.len() as u64));
            let (mut open, mut has_said_empty) = (BTreeSet::new(), false);
            loop {
                let before = open.len();
                port.give(|| {
                    let next = ready.pop_first().inspect(|&next| _ = open.insert(next))?;
                    Some((next, Message { body: next.to_be_bytes().into(), ..Message::default() }))
                });
                self.world().taken += (open.len() - before) as u64;
                assert!(open.len() <= port.terms.window.into(), "the window is overrun");
                if ready.is_empty() && port.terms.ends_when_empty && !std::mem::replace(&mut has_said_empty, true) {
                    port.empty();
                }
                let order = port.recv().await;
                self.step().await?;
                self.watch(&port.port);
                let Order::Settle(outcomes) = order else { return Ok(()) };
                for (number, outcome) in outcomes {
                    let mut world = self.world();
                    open.remove(&number);
                    assert!(outcome == Outcome::Keep || world.queue.remove(&number), "{number} is settled twice");
                    assert!(outcome != Outcome::Ack || world.arrivals.contains(&number), "{number} is acked too soon");
                    world.dead_letters.extend((outcome == Outcome::Reject).then_some(number));
                }
            }
        })
    }
}

impl Sink for Fake {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn run(&mut self, mut port: SinkPort) -> Run<'_> {
        Box::pin(async move {
            // One that is down for a time still lets clients in, as a full queue's broker does.
            if Instant::now() >= self.down_until {
                self.step().await?;
            }
            port.ready();
            while let Work::Batch(batch) = port.recv().await {
                for (id, message) in batch {
                    self.world().offers.push(Instant::now());
                    let verdict = match self.flaws.get(&number(&message)).copied() {
                        Some(Flaw::Refused) => Verdict::Refused("no".into()),
                        Some(Flaw::Unroutable) => Verdict::Unroutable("nowhere".into()),
                        Some(Flaw::BringsItDown) => {
                            self.world().failures += 1;
                            return Err(FaultKind::Refused.because("poison"));
                        }
                        flaw if flaw.is_some() || self.fails() => Verdict::Later("full".into()),
                        _ => Verdict::Taken,
                    };
                    self.world().arrivals.extend((verdict == Verdict::Taken).then(|| number(&message)));
                    if self.rng.bool() {
                        self.step().await?;
                    }
                    port.answer(vec![(id, verdict)]);
                    self.watch(&port.port);
                }
            }
            Ok(())
        })
    }
}

async fn finish(source: &Fake, sink: &Fake, options: Options, seed: u64) -> Status {
    let shovel = Shovel::new(source.clone(), sink.clone(), options);
    let handle = shovel.handle();
    let ended = timeout(FOR_EVER, shovel.run()).await;
    ended.unwrap_or_else(|_| panic!("seed {seed} is stuck: {:?}", handle.status())).unwrap()
}

fn until_empty(window: u16) -> Options {
    Options { window, until: Until::Empty, ..Options::default() }
}

#[tokio::test(start_paused = true)]
async fn with_room_for_one_and_a_sink_that_keeps_failing_nothing_locks_and_the_insight_lanes_stay_short() {
    for seed in 0..SEEDS {
        let (mut source, mut sink) = Fake::pair(seed);
        (source.odds, sink.odds) = (0.05, 0.6);
        let status = finish(&source, &sink, Options { window_bytes: 1, ..until_empty(1) }, seed).await;
        let world = source.world();
        assert!(status.failures > 5, "seed {seed}");
        assert_eq!(world.queue.len() as u64, status.kept, "seed {seed}");
        assert!((0..MESSAGES).all(|it| world.arrivals.contains(&it) || world.queue.contains(&it)), "seed {seed}");
        assert!(world.arrivals.len() as u64 <= MESSAGES + world.failures, "seed {seed}");
        // An answer to the one message in the window and to the one aside, and a change of state.
        assert!((1..=3).contains(&world.deepest_lane), "seed {seed}: {} insights waited", world.deepest_lane);
    }
}

#[tokio::test(start_paused = true)]
async fn flawed_messages_stay_behind_or_are_dead_lettered_and_the_rest_pass_whatever_fails() {
    for seed in 0..SEEDS {
        let ((mut source, mut sink), mut rng) = (Fake::pair(seed), Rng::with_seed(seed));
        (source.odds, sink.odds) = (0.01, 0.02);
        let kinds = [Flaw::Refused, Flaw::Unroutable, Flaw::AlwaysLater, Flaw::BringsItDown];
        sink.flaws = (0..6).map(|_| (rng.u64(..MESSAGES), rng.choice(kinds).unwrap())).collect();
        let (window, refusals) = (rng.u16(1..20), rng.choice([Refusals::Keep, Refusals::DeadLetter]).unwrap());
        let status = finish(&source, &sink, Options { refusals, ..until_empty(window) }, seed).await;

        let world = source.world();
        let is_kept = |number: &u64| refusals == Refusals::Keep || sink.flaws[number] == Flaw::AlwaysLater;
        let (kept, dead): (BTreeSet<_>, BTreeSet<_>) = sink.flaws.keys().copied().partition(is_kept);
        assert_eq!((&world.queue, &world.dead_letters), (&kept, &dead), "seed {seed}");
        assert_eq!((status.state, status.kept), (State::Finished, kept.len() as u64), "seed {seed}");
        let once = BTreeSet::from_iter(&world.arrivals).len();
        assert_eq!(once + sink.flaws.len(), MESSAGES as usize, "seed {seed}");
        assert!((world.arrivals.len() - once) as u64 <= world.failures * u64::from(window), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_pauses_the_source_backs_off_and_resumes() {
    let (source, mut sink) = Fake::pair(1);
    sink.down_until += Duration::from_secs(20);
    let notices = Arc::new(Mutex::new(Vec::new()));
    let (shovel, told) = (Shovel::new(source.clone(), sink.clone(), until_empty(4)), notices.clone());
    let shovel = shovel.on_notice(move |notice| told.lock().unwrap().push(notice.clone()));
    let (handle, running) = (shovel.handle(), tokio::spawn(shovel.run()));
    sleep(Duration::from_secs(19)).await;
    assert_eq!(handle.status().state, State::Paused);
    let (taken, offers) = Some(source.world()).map(|world| (world.taken, world.offers.clone())).unwrap();
    assert!(taken <= 5 && offers.len() < 15, "{taken} were taken, and {} offers made", offers.len());
    assert!(offers[offers.len() - 1] - offers[offers.len() - 2] >= Options::default().max_delay);

    assert_eq!(running.await.unwrap().unwrap().moved, MESSAGES);
    assert_eq!(notices.lock().unwrap().last(), Some(&Notice::Resumed));
}

#[tokio::test(start_paused = true)]
async fn a_count_takes_no_more_than_that_from_the_source() {
    let (source, sink) = Fake::pair(2);
    let status = finish(&source, &sink, Options { until: Until::Count(7), ..until_empty(3) }, 2).await;
    let world = source.world();
    assert_eq!((status.moved, world.taken, &world.arrivals), (7, 7, &Vec::from_iter(0..7)));
}

#[tokio::test(start_paused = true)]
async fn a_stop_at_any_moment_settles_what_the_sink_has_and_repeats_nothing() {
    for seed in 0..SEEDS {
        let (source, sink) = Fake::pair(seed);
        let shovel = Shovel::new(source.clone(), sink, Options { window: 8, ..Options::default() });
        let (handle, running) = (shovel.handle(), tokio::spawn(shovel.run()));
        sleep(Duration::from_millis(seed * 6)).await;
        handle.stop();
        let status = timeout(Duration::from_secs(5), running).await.unwrap().unwrap().unwrap();
        let world = source.world();
        assert_eq!(world.arrivals, Vec::from_iter(0..status.moved), "seed {seed}");
        assert_eq!(world.queue, BTreeSet::from_iter(status.moved..MESSAGES), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_stop_a_sink_of_small_capacity_is_given_nothing_more_of_the_window() {
    for seed in 0..SEEDS {
        let (source, sink) = Fake::pair(seed);
        let shovel = Shovel::new(source.clone(), Fake { capacity: 2, ..sink }, Options::default());
        let (handle, running) = (shovel.handle(), tokio::spawn(shovel.run()));
        sleep(Duration::from_millis(150)).await;
        let before = source.world().offers.len();
        handle.stop();
        running.await.unwrap().unwrap();
        assert!(source.world().offers.len() <= before + 2, "seed {seed}");
    }
}

/// Whether each input has the effect, given an engine whose sink holds one message. Every pause is over after each.
fn follows<const N: usize>(inputs: [Input; N], is_it: fn(&Effect) -> bool) -> [bool; N] {
    let (mut engine, mut now) = (Engine::new(Options::default(), None, usize::MAX), Duration::ZERO);
    engine.flush(now);
    let mut step = |input| {
        engine.handle(input, now);
        now += FOR_EVER;
        engine.flush(now).iter().any(is_it)
    };
    step(Input::Sink(Report::Ready));
    step(Input::Source(Supply::Ready { backlog: None }));
    step(Input::Source(Supply::Batch(vec![(1, Message::default())])));
    inputs.map(step)
}

fn down(side: Side) -> Input {
    Input::Ended(side, Err(FaultKind::Unreachable.because("down")))
}

fn taken() -> Input {
    Input::Sink(Report::Verdicts(vec![(Id(0), Verdict::Taken)]))
}

#[test]
fn a_failed_source_is_not_started_again_while_the_sink_holds_its_messages() {
    let starts = follows([down(Side::Source), taken()], |it| matches!(it, Effect::Start(Side::Source)));
    assert_eq!(starts, [false, true]);
}

#[test]
fn a_failed_sink_is_not_said_to_work_until_it_has_answered() {
    let inputs = [down(Side::Sink), Input::Sink(Report::Ready), taken()];
    assert_eq!(follows(inputs, |it| matches!(it, Effect::Notice(Notice::Resumed))), [false, false, true]);
}
