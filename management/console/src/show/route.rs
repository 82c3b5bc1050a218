//! From the explanation of a route to its drawing.

use std::collections::HashMap;

use warren_show::route::{Explanation, Tried, Visit};
use warren_show::text;

use super::exchange_name;
use crate::draw::route::{Branch, Route, Stop};
use crate::url::Url;

/// The drawing has this many bindings at most, and counts the rest. That bounds its depth too.
const MAX_BRANCHES: usize = 120;
/// Of an exchange's bindings that do not match, it has this many.
const MAX_MISSES: usize = 8;

pub(crate) fn draw(vhost: &str, explanation: &Explanation) -> Option<Route> {
    let (first, others) = explanation.exchanges.split_first()?;
    let waiting = others.iter().map(|visit| (visit.name.as_str(), visit)).collect();
    Some(Route::from(Walk { vhost, waiting, branches_left: MAX_BRANCHES }.visit(first)))
}

struct Walk<'a> {
    vhost: &'a str,
    /// Exchanges that the message reaches, and that have not been drawn. Each is drawn once, so a cycle ends.
    waiting: HashMap<&'a str, &'a Visit>,
    branches_left: usize,
}

impl Walk<'_> {
    fn visit(&mut self, visit: &Visit) -> Stop {
        let matches = visit.bindings.iter().filter(|tried| tried.matched).count();
        let shown = visit.bindings.len().min(matches + MAX_MISSES).min(self.branches_left);
        self.branches_left -= shown;
        let mut branches = Vec::from_iter(visit.bindings[..shown].iter().map(|tried| self.binding(tried)));
        let unlisted = visit.unlisted + (visit.bindings.len() - shown) as u64;
        if unlisted > 0 {
            let (name, kind) = (format!("{} more", text::count(unlisted)), "not drawn".to_owned());
            let to = Stop { name, kind, url: None, branches: Vec::new() };
            branches.push(Branch { label: String::new(), remark: String::new(), taken: shown < matches, to });
        }
        if let Some(alternate) = &visit.alternate {
            let taken = self.branches_left > 0;
            self.branches_left -= usize::from(taken);
            let (label, remark) = ("alternate exchange".to_owned(), "no binding matches".to_owned());
            branches.push(Branch { label, remark, taken: true, to: self.exchange(alternate, taken) });
        }
        Stop { branches, ..self.stop("exchange", &visit.name, format!("{} exchange", visit.kind)) }
    }

    fn binding(&mut self, tried: &Tried) -> Branch {
        let to = match tried.destination_type.as_str() {
            "queue" => self.stop("queue", &tried.destination, "queue".to_owned()),
            _ => self.exchange(&tried.destination, tried.matched),
        };
        let label = match (tried.routing_key.is_empty(), tried.arguments.is_empty()) {
            (true, false) => serde_json::Value::from(tried.arguments.clone()).to_string(),
            _ => tried.routing_key.clone(),
        };
        Branch { label: text::line(label), remark: text::line(&tried.why), taken: tried.matched, to }
    }

    fn exchange(&mut self, name: &str, is_followed: bool) -> Stop {
        match is_followed.then(|| self.waiting.remove(name)).flatten() {
            Some(visit) => self.visit(visit),
            None => self.stop("exchange", name, "exchange".to_owned()),
        }
    }

    fn stop(&self, page: &str, name: &str, kind: String) -> Stop {
        let url = Some(Url::within(page, self.vhost, name));
        Stop { name: text::line(exchange_name(name)), kind, url, branches: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of these exchanges leads to the next, and the last to the first.
    fn ring(length: usize) -> String {
        let visit = |index: usize| {
            let next = Tried { destination: format!("x{}", (index + 1) % length), matched: true, ..Tried::default() };
            Visit { name: format!("x{index}"), bindings: vec![next], ..Visit::default() }
        };
        draw("/", &Explanation { exchanges: (0..length).map(visit).collect(), ..Default::default() })
            .unwrap()
            .to_string()
    }

    #[test]
    fn a_cycle_is_drawn_once_and_a_long_chain_is_cut() {
        assert_eq!(ring(3).matches("<rect").count(), 4);
        assert_eq!(ring(100_000).matches("<rect").count(), MAX_BRANCHES + 2);
    }
}
