//! Prometheus's text format, read strictly.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// The samples of one scrape, by name and labels as they were written.
#[derive(Debug)]
pub struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    /// Fails on a sample that is repeated, is not a number, or does not follow the declaration of its own family.
    pub fn parse(text: &str) -> Self {
        let (mut samples, mut families, mut family) = (BTreeMap::new(), BTreeSet::new(), "");
        for line in text.lines().filter(|line| !line.starts_with("# HELP ")) {
            if let Some(declaration) = line.strip_prefix("# TYPE ") {
                family = declaration.split(' ').next().unwrap();
                assert!(families.insert(family), "{family} is declared twice");
                continue;
            }
            let (series, value) = line.rsplit_once(' ').expect(line);
            assert_eq!(series.split('{').next(), Some(family), "{line}");
            assert_eq!(samples.insert(series.to_owned(), value.parse().expect(line)), None, "{line}");
        }
        Self(samples)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|series| series.split('{').next())
    }

    /// The values of `name` or `name{label="value"}`, where other labels may be anything.
    pub fn values(&self, selector: &str) -> impl Iterator<Item = f64> {
        let (name, labels) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let matches = move |series: &str| series.split('{').next() == Some(name) && series.contains(labels);
        self.0.iter().filter(move |(series, _)| matches(series)).map(|(_, value)| *value)
    }

    /// Their sum. There must be at least one.
    pub fn sum(&self, selector: &str) -> f64 {
        self.values(selector).reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {selector} in {self:#?}"))
    }
}

impl Cluster {
    /// Scrapes a node as `guest`, once it answers.
    pub async fn scrape(&self, node: &str, path: &str) -> Metrics {
        let http = Http::new(self.http(node));
        until_some("a scrape", async || {
            let reply = http.send("GET", path, Value::Null).await;
            (reply.status == 200).then(|| Metrics::parse(&reply.text))
        })
        .await
    }

    /// Waits until each of these metrics adds up to its figure over all nodes.
    pub async fn await_metrics(&self, path: &str, expected: &[(&str, u64)]) {
        let mut last = Vec::new();
        until(&format!("{expected:?}"), async || {
            let mut scrapes = Vec::new();
            for node in self.nodes() {
                scrapes.push(self.scrape(node, path).await);
            }
            let sum = |selector| scrapes.iter().flat_map(|it| it.values(selector)).reduce(|sum, value| sum + value);
            let found = expected.iter().map(|&(selector, figure)| (selector, figure as f64, sum(selector)));
            let wrong = Vec::from_iter(found.filter(|&(_, figure, sum)| sum != Some(figure)));
            if wrong != last {
                eprintln!("not yet: {wrong:?}");
            }
            last = wrong;
            last.is_empty()
        })
        .await;
    }
}
