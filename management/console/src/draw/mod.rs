//! Drawings in SVG. Each is a pure function from plain figures to shapes, which a template writes out.

pub(crate) mod chart;
pub(crate) mod map;
pub(crate) mod route;

/// A curve that leaves `from` and reaches `to` level, and runs straight for `lead` and `tail` at its ends.
fn curve(from: (i32, i32), to: (i32, i32), lead: i32, tail: i32) -> String {
    let (start, end) = (from.0 + lead, to.0 - tail);
    let middle = start.midpoint(end);
    format!("M{} {}H{start}C{middle} {1} {middle} {2} {end} {2}H{3}", from.0, from.1, to.1, to.0)
}
