//! What it costs a stage to count one turn of its work: `cargo bench -p warren-runtime --bench meters`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use warren_runtime::Meter;

const TURNS: u32 = 5_000_000;
const RUNS: usize = 5;

/// All that a stage counts of a batch, around no work at all.
fn turn(meter: &Meter) {
    meter.add_depth(black_box(1));
    meter.time(|| meter.batch(black_box(1)));
    meter.waited(black_box(Duration::from_micros(1)));
    meter.add_depth(black_box(-1));
}

fn median_ns(meter: &Meter) -> f64 {
    let mut runs = [(); RUNS].map(|()| {
        let began = Instant::now();
        (0..TURNS).for_each(|_| turn(black_box(meter)));
        began.elapsed()
    });
    runs.sort_unstable();
    runs[RUNS / 2].as_secs_f64() * 1e9 / f64::from(TURNS)
}

fn main() {
    println!("A short turn on a shard, of which a sample is timed: {:5.1} ns", median_ns(&Meter::confined()));
    println!("A turn that is always timed, and shared by threads:  {:5.1} ns", median_ns(&Meter::default()));
}
