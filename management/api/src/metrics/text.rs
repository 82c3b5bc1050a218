//! Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::Arc;

/// The lines that are written at a go. A long reply is sent in such pieces, and is never in memory as a whole.
const LINES_PER_PIECE: usize = 1024;

/// One metric of things of a kind. By convention it is a counter if its name ends in `_total`, and else a gauge.
pub(super) struct Family<T> {
    pub name: &'static str,
    pub help: &'static str,
    pub value: fn(&T) -> f64,
}

/// A list of families. Each value is an expression of the thing, of any numeric type.
macro_rules! families {
    ($it:ident: $($name:literal = $value:expr, $help:literal;)*) => {
        &[$($crate::metrics::text::Family { name: $name, help: $help, value: |$it| $value as f64 }),*]
    };
}
pub(super) use families;

/// Labels as they follow a metric's name. Their values may be anything.
pub(super) fn labels(pairs: &[(&str, &dyn Display)]) -> String {
    let label = |(name, value): &(&str, &dyn Display)| {
        format!("{name}=\"{}\"", value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    format!("{{{}}}", pairs.iter().map(label).collect::<Vec<_>>().join(","))
}

/// Things of a kind, each with its labels.
pub(super) type Rows<T> = Arc<[(String, T)]>;

/// A reply, which is written as it is read.
#[derive(Default)]
pub(super) struct Exposition {
    /// What takes the place of `rabbitmq_` in names.
    prefix: Option<&'static str>,
    sections: Vec<Box<dyn Iterator<Item = String> + Send>>,
}

impl Exposition {
    /// Sets the prefix of what is added from now on.
    pub fn rename(&mut self, prefix: &'static str) {
        self.prefix = Some(prefix);
    }

    /// Adds metrics of which there is one of each.
    pub fn add_one<T: Send + Sync + 'static>(&mut self, families: &'static [Family<T>], labels: &str, thing: T) {
        self.add(families, [(labels.to_owned(), thing)]);
    }

    pub fn add<T: Send + Sync + 'static>(
        &mut self,
        families: &'static [Family<T>],
        rows: impl IntoIterator<Item = (String, T)>,
    ) {
        self.add_shared(families, &rows.into_iter().collect());
    }

    pub fn add_shared<T: Send + Sync + 'static>(&mut self, families: &'static [Family<T>], rows: &Rows<T>) {
        let (rows, prefix) = (rows.clone(), self.prefix);
        let starts = (0..rows.len()).step_by(LINES_PER_PIECE);
        let pieces = families.iter().flat_map(move |family| starts.clone().map(move |start| (family, start)));
        self.sections.push(Box::new(pieces.map(move |(Family { name, help, value }, start)| {
            let (prefix, name) = prefix.zip(name.strip_prefix("rabbitmq_")).unwrap_or(("", name));
            let (mut piece, kind) = (String::new(), if name.ends_with("_total") { "counter" } else { "gauge" });
            if start == 0 {
                _ = writeln!(piece, "# TYPE {prefix}{name} {kind}\n# HELP {prefix}{name} {help}");
            }
            for (labels, thing) in rows[start..].iter().take(LINES_PER_PIECE) {
                _ = writeln!(piece, "{prefix}{name}{labels} {}", value(thing));
            }
            piece
        })));
    }

    pub fn pieces(self) -> impl Iterator<Item = String> + Send {
        self.sections.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAMILIES: &[Family<u64>] =
        families! { it: "rabbitmq_a_total" = *it, "A."; "warren_b" = *it as f64 / 2.0, "B."; };

    #[test]
    fn a_label_stays_within_its_quotes_and_its_line() {
        assert_eq!(labels(&[("queue", &"a\"} 1\n\\é"), ("n", &7)]), r#"{queue="a\"} 1\n\\é",n="7"}"#);
    }

    #[test]
    fn each_family_is_declared_once_and_has_its_lines_together() {
        let mut exposition = Exposition::default();
        exposition.rename("rabbitmq_detailed_");
        exposition.add(FAMILIES, (0..2000).map(|n| (labels(&[("n", &n)]), n)));
        let text: String = exposition.pieces().collect();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines.len(), 2 * 2002);
        assert_eq!(lines[..2], ["# TYPE rabbitmq_detailed_a_total counter", "# HELP rabbitmq_detailed_a_total A."]);
        assert_eq!(lines[2001..2003], [r#"rabbitmq_detailed_a_total{n="1999"} 1999"#, "# TYPE warren_b gauge"]);
        assert_eq!(lines[4003], r#"warren_b{n="1999"} 999.5"#);
    }
}
