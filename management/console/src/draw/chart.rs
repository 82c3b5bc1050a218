//! A chart of the recent past.

use std::fmt::Write;
use std::time::Duration;

use askama::Template;

use warren_show::text;

const WIDTH: u32 = 600;
const HEIGHT: u32 = 150;
/// Each strip of this width tells its values to a pointer that rests on it.
const STRIP_WIDTH: u32 = 10;
/// A chart spans the shortest of these that holds its samples, so that a young broker's is not a sliver.
const WINDOWS_SECONDS: [f64; 4] = [120.0, 360.0, 1200.0, 3600.0];

/// Values at one moment. One that is missing leaves a gap in its line.
pub(crate) struct Sample {
    pub age: Duration,
    pub values: Vec<Option<f64>>,
}

#[derive(Template)]
#[template(path = "chart.html")]
pub(crate) struct Chart {
    /// One for each of a sample's values.
    pub names: Vec<&'static str>,
    /// The oldest first.
    pub samples: Vec<Sample>,
    pub unit: fn(f64) -> String,
    /// The least that the top of the chart may stand for.
    pub least_top: f64,
    /// What it says when it has no values.
    pub empty: &'static str,
}

struct Plot {
    lines: Vec<Line>,
    /// From the top down.
    levels: Vec<String>,
    grid: String,
    times: [String; 3],
    strips: Vec<Strip>,
}

struct Line {
    name: &'static str,
    latest: String,
    path: String,
    area: String,
}

struct Strip {
    x: u32,
    tip: String,
}

impl Chart {
    fn plot(&self) -> Option<Plot> {
        let oldest = self.samples.first()?.age.as_secs_f64();
        let window = WINDOWS_SECONDS.into_iter().find(|&window| oldest <= window).unwrap_or(WINDOWS_SECONDS[3]);
        let place = |sample: &Sample| f64::from(WIDTH) * (1.0 - sample.age.as_secs_f64() / window);
        let placed = Vec::from_iter(self.samples.iter().map(|sample| (place(sample), sample)).filter(|it| it.0 >= 0.0));

        let highest = placed.iter().flat_map(|(_, sample)| sample.values.iter().flatten().copied()).reduce(f64::max)?;
        let (step, steps) = scale(highest.max(self.least_top));
        let y = |value: f64| f64::from(HEIGHT) * (1.0 - value / (step * f64::from(steps)));
        let line = |(index, &name): (usize, &&'static str)| {
            let value = |sample: &Sample| sample.values.get(index).copied().flatten();
            let (path, area) = trace(&Vec::from_iter(placed.iter().map(|&(x, sample)| Some((x, y(value(sample)?))))));
            Line { name, latest: self.show(placed.last().and_then(|(_, sample)| value(sample))), path, area }
        };
        let ago = |seconds| format!("{} ago", text::span(Duration::from_secs_f64(seconds)));
        Some(Plot {
            lines: self.names.iter().enumerate().map(line).collect(),
            levels: (0..=steps).rev().map(|level| (self.unit)(step * f64::from(level))).collect(),
            grid: (0..=steps).map(|level| format!("M0 {:.1}H{WIDTH}", y(step * f64::from(level)))).collect(),
            times: [ago(window), ago(window / 2.0), "now".to_owned()],
            strips: self.strips(&placed),
        })
    }

    fn show(&self, value: Option<f64>) -> String {
        value.map_or("–".to_owned(), self.unit)
    }

    fn strips(&self, placed: &[(f64, &Sample)]) -> Vec<Strip> {
        let left_edge = |x: f64| (x as u32).min(WIDTH - 1) / STRIP_WIDTH * STRIP_WIDTH;
        let strip = |&(x, sample): &(f64, &Sample)| {
            let values =
                self.names.iter().zip(&sample.values).map(|(name, &it)| format!("\n{name}: {}", self.show(it)));
            Strip { x: left_edge(x), tip: format!("{} ago{}", text::span(sample.age), String::from_iter(values)) }
        };
        placed.chunk_by(|a, b| left_edge(a.0) == left_edge(b.0)).filter_map(<[_]>::last).map(strip).collect()
    }
}

/// A round step, and how many of them, four at most, reach `highest`.
fn scale(highest: f64) -> (f64, u32) {
    let power = 10_f64.powf((highest / 4.0).log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().map(|it| it * power).find(|step| step * 4.0 >= highest).unwrap_or(10.0 * power);
    (step, ((highest / step).ceil() as u32).clamp(1, 4))
}

/// The line through each run of points, and the area under it.
fn trace(points: &[Option<(f64, f64)>]) -> (String, String) {
    let (mut path, mut area) = (String::new(), String::new());
    for run in points.split(Option::is_none) {
        let Some(&Some((x, y))) = run.first() else { continue };
        let through = String::from_iter(run.iter().flatten().map(|(x, y)| format!("L{x:.1} {y:.1}")));
        let _ = write!(path, "M{x:.1} {y:.1}{through}");
        let _ = write!(area, "M{x:.1} {HEIGHT}{through}V{HEIGHT}Z");
    }
    (path, area)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(samples: &[(u64, Option<f64>)]) -> Chart {
        let sample = |&(age, value)| Sample { age: Duration::from_secs(age), values: vec![value] };
        let samples = samples.iter().map(sample).collect();
        Chart { names: vec!["Ready"], samples, unit: text::short, least_top: 4.0, empty: "Nothing yet." }
    }

    #[test]
    fn the_scale_is_round_and_holds_the_highest_value() {
        assert_eq!(chart(&[(0, Some(1234.0))]).plot().unwrap().levels, ["1.5k", "1k", "500", "0"]);
        assert_eq!(chart(&[(0, Some(0.0))]).plot().unwrap().levels, ["4", "3", "2", "1", "0"]);
        for highest in (1..3000).map(|step| 1e-6 * 1.01_f64.powi(step)) {
            let (step, steps) = scale(highest);
            assert!((highest..highest * 2.0).contains(&(step * f64::from(steps))), "{highest}");
        }
    }

    #[test]
    fn a_missing_value_is_a_gap_and_not_a_zero() {
        let plot = chart(&[(120, Some(4.0)), (90, Some(2.0)), (60, None), (30, Some(0.0)), (0, None)]).plot().unwrap();
        assert_eq!(plot.lines[0].path, "M0.0 0.0L0.0 0.0L150.0 75.0M450.0 150.0L450.0 150.0");
        assert_eq!(plot.lines[0].latest, "–");
    }

    #[test]
    fn the_window_grows_with_the_history_up_to_an_hour() {
        let start = |age| chart(&[(age, Some(1.0)), (0, Some(1.0))]).plot().unwrap().times[0].clone();
        assert_eq!([5, 121, 9000].map(start), ["2 min ago", "6 min ago", "1 h ago"]);
    }

    #[test]
    fn a_chart_without_values_says_so() {
        assert!([chart(&[]), chart(&[(0, None)])].iter().all(|chart| chart.to_string().contains("Nothing yet.")));
    }
}
