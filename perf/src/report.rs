//! The progress line and the result.

use std::fmt;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish};
use serde::Serialize;

use crate::args::Mode;
use crate::plan::Plan;
use crate::stamp::STAMP_BYTES;
use crate::tally::{Counts, Latencies, Shared, Tally};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// How many deliveries must arrive, given what has been published, or `None` if that cannot be known.
pub fn expected_deliveries(plan: &Plan, counts: &Counts, drain: Option<u64>) -> Option<u64> {
    match (plan.args.publishers, plan.args.consumers) {
        (0, _) => drain,
        (_, 0) => Some(0),
        _ => Some((counts.published - counts.nacked) * u64::from(plan.copies)),
    }
}

pub fn per_second(count: u64, time: Duration) -> u64 {
    if time.is_zero() { 0 } else { (count as f64 / time.as_secs_f64()).round() as u64 }
}

/// The current rates, on one line of standard error if that is a terminal. It is cleared when dropped.
pub struct Progress {
    line: ProgressBar,
    start: Instant,
    shown: (Instant, Counts),
}

impl Progress {
    pub fn new(start: Instant) -> Self {
        let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        Self { line, start, shown: (start, Counts::default()) }
    }

    pub fn show(&mut self, tally: &Tally) {
        let ((then, before), now) = (self.shown, Instant::now());
        if now - then < PROGRESS_INTERVAL {
            return;
        }
        self.shown = (now, tally.counts);
        let rate =
            |count: fn(&Counts) -> u64| HumanCount(per_second(count(&tally.counts) - count(&before), now - then));
        let (published, received) = (rate(|counts| counts.published), rate(|counts| counts.received));
        let p99 = Percentiles::of(&tally.delivery).map(|latency| format!("  p99 {}", Micros(latency.p99)));
        let (seconds, p99) = ((now - self.start).as_secs(), p99.unwrap_or_default());
        self.line.set_message(format!("{seconds} s  published {published}/s  received {received}/s{p99}"));
        self.line.tick();
    }
}

struct Micros(f64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            micros @ ..1e3 => write!(f, "{micros:.0} µs"),
            micros @ ..1e6 => write!(f, "{:.2} ms", micros / 1e3),
            micros => write!(f, "{:.2} s", micros / 1e6),
        }
    }
}

/// In microseconds.
#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Percentiles {
    fn of(Latencies(nanos): &Latencies) -> Option<Self> {
        let at = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e3;
        (!nanos.is_empty()).then(|| Self { p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: at(1.0) })
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p90, p99, p999, max] = [self.p50, self.p90, self.p99, self.p999, self.max].map(Micros);
        write!(f, "p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max}")
    }
}

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    /// Whether bodies were long enough to be told apart. If not, they were only counted.
    stamped: bool,
    stalled: bool,
    seconds: f64,
    published_per_second: u64,
    received_per_second: u64,
    #[serde(flatten)]
    counts: Counts,
    lost: u64,
    unconfirmed: u64,
    latency_us: Option<Percentiles>,
    confirm_latency_us: Option<Percentiles>,
}

impl Report {
    pub fn new(shared: &Shared, start: Instant, drain: Option<u64>, stalled: bool) -> Self {
        let (plan, args, tally) = (&shared.plan, &shared.plan.args, shared.tally());
        let (mut counts, time) = (tally.counts, tally.last_progress - start);
        let expected = expected_deliveries(plan, &counts, drain).unwrap_or(0);
        let arrived = if args.mode == Mode::Reply { counts.replies.min(counts.received) } else { counts.received };
        let mut lost = expected.saturating_sub(arrived);
        if args.publishers == 0 {
            lost = lost.max(tally.ledger.gaps());
        } else {
            // This is the only way to notice a repeat among messages that have no stamp.
            counts.duplicated +=
                counts.received.saturating_sub(counts.published * u64::from(plan.copies) + counts.redelivered);
        }
        let answered = args.confirms.or(args.transaction).is_some();
        let unconfirmed = if answered { counts.published - counts.confirmed - counts.nacked } else { 0 };
        let mut report = Self {
            passed: false,
            stamped: args.size >= STAMP_BYTES,
            stalled,
            seconds: time.as_secs_f64(),
            published_per_second: per_second(counts.published, time),
            received_per_second: per_second(counts.received, time),
            counts,
            lost,
            unconfirmed,
            latency_us: Percentiles::of(&tally.delivery),
            confirm_latency_us: Percentiles::of(&tally.confirm),
        };
        report.passed = report.faults().is_empty();
        report
    }

    fn faults(&self) -> Vec<String> {
        let mut faults = named(&[
            (self.lost, "lost"),
            (self.unconfirmed, "never confirmed"),
            (self.counts.duplicated, "duplicated"),
            (self.counts.out_of_order, "out of order"),
            (self.counts.wrong_size, "of the wrong size"),
        ]);
        faults.extend(self.stalled.then(|| "gave up waiting for the broker".to_owned()));
        faults
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and names are always valid JSON")
    }
}

/// The counts that are not zero, each with its name.
fn named(counts: &[(u64, &str)]) -> Vec<String> {
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, name)| format!("{} {name}", HumanCount(*count)))
        .collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = &self.counts;
        writeln!(f, "time       {:.2} s", self.seconds)?;
        if counts.published > 0 {
            writeln!(f, "published  {} ({}/s)", HumanCount(counts.published), HumanCount(self.published_per_second))?;
        }
        if counts.received > 0 {
            let bytes = HumanBytes(per_second(counts.received_bytes, Duration::from_secs_f64(self.seconds)));
            writeln!(
                f,
                "received   {} ({}/s, {bytes}/s)",
                HumanCount(counts.received),
                HumanCount(self.received_per_second)
            )?;
        }
        for (name, latency) in [("latency", &self.latency_us), ("confirms", &self.confirm_latency_us)] {
            if let Some(latency) = latency {
                writeln!(f, "{name:10} {latency}")?;
            }
        }
        let notes = named(&[
            (counts.nacked, "nacked"),
            (counts.redelivered, "redelivered"),
            (counts.left_unacked, "left unacknowledged"),
            (counts.retried, "retried"),
            (counts.foreign, "not from this run"),
        ]);
        if !notes.is_empty() {
            writeln!(f, "notes      {}", notes.join(", "))?;
        }
        match (self.passed, counts.received, self.stamped) {
            (false, ..) => write!(f, "check      FAILED: {}", self.faults().join(", ")),
            (true, 0, _) => write!(f, "check      passed: nothing was consumed"),
            (true, _, false) => write!(f, "check      passed: by count alone, as bodies are under 16 bytes"),
            (true, _, true) => write!(f, "check      passed: nothing lost, duplicated or out of order"),
        }
    }
}
