//! Runs a [`Program`] on a name, within a fixed number of steps, so that every node gives up at the same one.

use fancy_regex::{Assertion, LookAround};

use super::program::{Op, Program, looks_behind};

/// Instructions and bytes looked at, for one name: about a millisecond. Most patterns need a few for each of its bytes.
/// At the limit, the name does not match.
const MAX_STEPS: usize = 250_000;

/// What to do when the way that was taken fails.
enum Retreat {
    /// Go on at `op`, from each position down to `least`.
    Retry { op: usize, at: usize, least: usize },
    /// Give a slot its earlier value, and retreat further.
    Unmark(usize, Option<usize>),
}

struct Search<'a> {
    ops: &'a [Op],
    name: &'a [u8],
    marks: Vec<Option<usize>>,
    retreats: Vec<Retreat>,
    steps: usize,
}

impl Program {
    pub fn is_match(&self, name: &[u8]) -> bool {
        let mut search = Search { ops: &self.ops, name, marks: vec![None; self.slots], retreats: Vec::new(), steps: 0 };
        let last = if matches!(self.ops.first(), Some(Op::Assert(Assertion::StartText))) { 0 } else { name.len() };
        (0..=last).any(|at| search.run(0, at, false).is_some())
    }
}

impl Search<'_> {
    /// Where the first match from `op` on ends. Once the steps are used up nothing matches, not even [`Op::Done`], so a
    /// negative lookaround that was cut short lets no name through.
    fn run(&mut self, mut op: usize, mut at: usize, backwards: bool) -> Option<usize> {
        let floor = self.retreats.len();
        while self.steps < MAX_STEPS {
            self.steps += 1;
            let current = *self.ops.get(op)?;
            op += 1;
            let moved = match current {
                Op::Byte(set) => self.take(at, 1, backwards, |bytes| set.contains(bytes[0])),
                Op::Run(set) => {
                    let count = self.name[at..].iter().take_while(|&&byte| set.contains(byte)).count();
                    self.steps += count;
                    self.retreats.extend((count > 0).then(|| Retreat::Retry { op, at: at + count - 1, least: at }));
                    Some(at + count)
                }
                Op::Assert(assertion) => holds(assertion, self.name.split_at(at)).then_some(at),
                Op::Fork(first, second) => {
                    self.retreats.push(Retreat::Retry { op: second, at, least: at });
                    op = first;
                    Some(at)
                }
                Op::Jump(to) => {
                    op = to;
                    Some(at)
                }
                Op::Mark(slot) => {
                    self.retreats.push(Retreat::Unmark(slot, self.marks[slot].replace(at)));
                    Some(at)
                }
                Op::Again { slot, start } => {
                    op = if self.marks[slot] == Some(at) { op } else { start };
                    Some(at)
                }
                Op::Backref { slot, casei } => self.marks[slot].zip(self.marks[slot + 1]).and_then(|(one, other)| {
                    let text = &self.name[one.min(other)..one.max(other)];
                    self.steps += text.len();
                    self.take(at, text.len(), backwards, |it| it == text || (casei && it.eq_ignore_ascii_case(text)))
                }),
                Op::Inner { look, next } => {
                    let end = self.run(op, at, if look.is_some() { looks_behind(look) } else { backwards });
                    op = next;
                    let is_negative = matches!(look, Some(LookAround::LookAheadNeg | LookAround::LookBehindNeg));
                    if look.is_some() { (end.is_some() != is_negative).then_some(at) } else { end }
                }
                Op::Done => {
                    // The match is final, but a later failure must still undo its marks.
                    self.retreats.extract_if(floor.., |it| matches!(it, Retreat::Retry { .. })).for_each(drop);
                    return Some(at);
                }
            };
            (op, at) = moved.map(|at| (op, at)).or_else(|| self.retreat(floor))?;
        }
        None
    }

    /// The position beyond the next `count` bytes, if there are so many and they `fit`.
    fn take(&self, at: usize, count: usize, backwards: bool, fit: impl FnOnce(&[u8]) -> bool) -> Option<usize> {
        let to = if backwards { at.checked_sub(count)? } else { at + count };
        fit(self.name.get(at.min(to)..at.max(to))?).then_some(to)
    }

    /// The latest way that has not been tried, among those above `floor`.
    fn retreat(&mut self, floor: usize) -> Option<(usize, usize)> {
        while self.retreats.len() > floor {
            match self.retreats.pop()? {
                Retreat::Unmark(slot, earlier) => self.marks[slot] = earlier,
                Retreat::Retry { op, at, least } => {
                    self.retreats.extend((at > least).then(|| Retreat::Retry { op, at: at - 1, least }));
                    return Some((op, at));
                }
            }
        }
        None
    }
}

fn holds(assertion: Assertion, (before, after): (&[u8], &[u8])) -> bool {
    let is_word = |byte: Option<&u8>| byte.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_edge = |byte: Option<&u8>, crlf| byte.is_none_or(|&byte| byte == b'\n' || (crlf && byte == b'\r'));
    let (last, next) = (before.last(), after.first());
    match assertion {
        Assertion::StartText => before.is_empty(),
        Assertion::EndText => after.is_empty(),
        Assertion::EndTextIgnoreTrailingNewlines { .. } => matches!(after, [] | [b'\n']),
        Assertion::StartLine { crlf } | Assertion::StartLineOniguruma { crlf } => is_edge(last, crlf),
        Assertion::EndLine { crlf } => is_edge(next, crlf),
        Assertion::LeftWordBoundary => !is_word(last) && is_word(next),
        Assertion::LeftWordHalfBoundary => !is_word(last),
        Assertion::RightWordBoundary => is_word(last) && !is_word(next),
        Assertion::RightWordHalfBoundary => !is_word(next),
        Assertion::WordBoundary => is_word(last) != is_word(next),
        Assertion::NotWordBoundary => is_word(last) == is_word(next),
    }
}
