//! The charts of the cluster's last hour, and of a queue's.

use warren_observe::{QueueSample, Sample};
use warren_proto::Timestamp;
use warren_show::text;

use crate::draw::chart::{self, Chart};
use crate::ui::Card;

const TOO_EARLY: &str = "The first sample comes within five seconds.";
const RATES: [&str; 3] = ["Published", "Delivered", "Acked"];
const BACKLOG: [&str; 2] = ["Ready", "Unacked"];

/// Whole numbers on every level of the scale.
const LEAST_COUNT: f64 = 4.0;
const LEAST_SECONDS: f64 = 0.001;

fn chart<const N: usize>(
    names: [&'static str; N],
    unit: fn(f64) -> String,
    now: Timestamp,
    samples: impl Iterator<Item = (Timestamp, [Option<f64>; N])>,
) -> Chart {
    let samples = samples.map(|(at, values)| chart::Sample { age: now.since(at), values: values.into() }).collect();
    Chart { names: names.into(), samples, unit, least_top: LEAST_COUNT, empty: TOO_EARLY }
}

pub(crate) fn of_cluster(samples: &[Sample], now: Timestamp) -> [Card; 3] {
    let rates = samples.iter().map(|it| (it.at, [it.rates.published, it.rates.handed_out(), it.rates.acked].map(Some)));
    let backlog = samples.iter().map(|it| (it.at, [it.ready, it.unacked].map(|count| Some(count as f64))));
    let latency = samples.iter().map(|it| (it.at, [it.settling_ms, it.queueing_ms].map(|ms| Some(ms? / 1000.0))));
    let latency = Chart {
        least_top: LEAST_SECONDS,
        empty: "No message has passed yet.",
        ..chart(["To confirm", "In queue"], text::delay, now, latency)
    };
    [
        Card::new("Message rates").with(chart(RATES, text::rate, now, rates)),
        Card::new("Backlog").with(chart(BACKLOG, text::short, now, backlog)).half(),
        Card::new("Latency").remark("The mean for a message").with(latency).half(),
    ]
}

pub(crate) fn of_queue(samples: &[QueueSample], now: Timestamp) -> [Card; 2] {
    let rates = samples.iter().map(|it| (it.at, [it.published, it.handed_out, it.acked].map(|rate| Some(rate.into()))));
    let backlog = samples.iter().map(|it| (it.at, [it.ready, it.unacked].map(|count| Some(count as f64))));
    [
        Card::new("Message rates").with(chart(RATES, text::rate, now, rates)).half(),
        Card::new("Backlog").with(chart(BACKLOG, text::short, now, backlog)).half(),
    ]
}
