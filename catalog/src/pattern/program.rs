//! Compiles the patterns that need backtracking.
//!
//! `fancy-regex` parses them, but its own engine bounds only how often it turns back, not what it does in between: a
//! pattern of 40 bytes can keep it on one name for seconds. A [`Program`] is run with every step counted.

use fancy_regex::{Assertion, ByteSet, Expr, LookAround};
use foldhash::HashMap;

use super::linear;

/// Parts of a pattern and their instructions, with counted repeats written out: under a megabyte. More is refused.
const MAX_PARTS: usize = 32 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Op {
    Byte(ByteSet),
    /// As many of these bytes as there are, and then one fewer each time that the rest fails.
    Run(ByteSet),
    Assert(Assertion),
    /// Goes on at the first, and at the second if that fails.
    Fork(usize, usize),
    Jump(usize),
    /// Notes the position in this slot.
    Mark(usize),
    /// Goes back to the start of a loop, unless this round has not moved from the position in `slot`.
    Again {
        slot: usize,
        start: usize,
    },
    /// The text between the positions in `slot` and in the next one.
    Backref {
        slot: usize,
        casei: bool,
    },
    /// The first match of what follows, which is never taken back, and then `next`. It is an atomic group without `look`.
    Inner {
        look: Option<LookAround>,
        next: usize,
    },
    Done,
}

pub(super) struct Program {
    pub ops: Vec<Op>,
    pub slots: usize,
}

struct Compiler<'a> {
    program: Program,
    parts: usize,
    /// The groups that backreferences name, with their numbers. Each has two slots, in this order.
    groups: Vec<(usize, &'a Expr)>,
    classes: HashMap<String, ByteSet>,
}

fn bytes_where(wanted: impl Fn(u8) -> bool) -> ByteSet {
    let mut set = ByteSet::default();
    (0..=u8::MAX).filter(|&byte| wanted(byte)).for_each(|byte| set.insert(byte));
    set
}

fn gather_groups<'a>(expr: &'a Expr, groups: &mut Vec<&'a Expr>) {
    groups.extend(matches!(expr, Expr::Group(_)).then_some(expr));
    expr.children_iter().for_each(|child| gather_groups(child, groups));
}

pub(super) fn looks_behind(look: Option<LookAround>) -> bool {
    matches!(look, Some(LookAround::LookBehind | LookAround::LookBehindNeg))
}

impl Program {
    /// `is_named` says whether a backreference names the group with this number.
    pub fn new(expr: &Expr, is_named: impl Fn(usize) -> bool) -> Result<Self, String> {
        let mut groups = Vec::new();
        gather_groups(expr, &mut groups);
        let groups: Vec<_> = (1..).zip(groups).filter(|&(number, _)| is_named(number)).collect();
        let program = Self { ops: Vec::new(), slots: 2 * groups.len() };
        let mut compiler = Compiler { program, parts: 0, groups, classes: HashMap::default() };
        compiler.add(expr, false)?;
        compiler.push(Op::Done);
        Ok(compiler.program)
    }
}

impl Compiler<'_> {
    fn here(&self) -> usize {
        self.program.ops.len()
    }

    /// Gives its place, for one that is filled in later.
    fn push(&mut self, op: Op) -> usize {
        self.program.ops.push(op);
        self.here() - 1
    }

    /// Within a lookbehind, the name is read `backwards`.
    fn add(&mut self, expr: &Expr, backwards: bool) -> Result<(), String> {
        self.parts += 1;
        if self.parts + self.here() > MAX_PARTS {
            return Err("it is too large once its repeats are written out".into());
        }
        if let Some(set) = self.class(expr)? {
            self.push(Op::Byte(set));
            return Ok(());
        }
        match expr {
            Expr::Empty => {}
            Expr::Literal { val, casei } => self.add_bytes(val.as_bytes(), *casei, backwards),
            Expr::LiteralBytes { bytes } => self.add_bytes(bytes, false, backwards),
            Expr::Assertion(assertion) => _ = self.push(Op::Assert(*assertion)),
            Expr::Concat(parts) if backwards => parts.iter().rev().try_for_each(|part| self.add(part, true))?,
            Expr::Concat(parts) => parts.iter().try_for_each(|part| self.add(part, false))?,
            Expr::Alt(choices) => self.add_choices(choices, backwards)?,
            Expr::Group(child) => {
                let named = self.groups.iter().position(|&(_, group)| std::ptr::eq(group, expr));
                self.program.ops.extend(named.map(|index| Op::Mark(2 * index)));
                self.add(child, backwards)?;
                self.program.ops.extend(named.map(|index| Op::Mark(2 * index + 1)));
            }
            Expr::Backref { group, casei } => {
                let index = self.groups.iter().position(|(number, _)| number == group);
                let index = index.ok_or_else(|| format!("it has no group {group}"))?;
                self.push(Op::Backref { slot: 2 * index, casei: *casei });
            }
            Expr::LookAround(child, look) => self.add_inner(child, Some(*look), looks_behind(Some(*look)))?,
            Expr::AtomicGroup(child) => self.add_inner(child, None, backwards)?,
            Expr::Repeat { child, lo, hi, greedy } => {
                (0..*lo).try_for_each(|_| self.add(child, backwards))?;
                let rounds = (*hi != usize::MAX).then(|| hi.saturating_sub(*lo));
                self.add_optional(child, rounds, *greedy, backwards)?;
            }
            _ => return Err(r"conditionals, subroutines, verbs, \G, \K and \R are not supported".into()),
        }
        Ok(())
    }

    /// The bytes of a dot or a class. The linear engine says which those of a class are.
    fn class(&mut self, expr: &Expr) -> Result<Option<ByteSet>, String> {
        if !matches!(expr, Expr::Any { .. } | Expr::Delegate { .. }) {
            return Ok(None);
        }
        let mut text = String::new();
        expr.to_str(&mut text, 0);
        if !self.classes.contains_key(&text) {
            let class = linear(&text)?;
            self.classes.insert(text.clone(), bytes_where(|byte| class.is_match(&[byte][..]).unwrap_or(false)));
        }
        Ok(self.classes.get(&text).copied())
    }

    fn add_bytes(&mut self, bytes: &[u8], casei: bool, backwards: bool) {
        let first = self.here();
        for &byte in bytes {
            let mut set = ByteSet::default();
            let spellings = if casei { [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()] } else { [byte; 2] };
            spellings.into_iter().for_each(|spelling| set.insert(spelling));
            self.push(Op::Byte(set));
        }
        if backwards {
            self.program.ops[first..].reverse();
        }
    }

    fn add_choices(&mut self, choices: &[Expr], backwards: bool) -> Result<(), String> {
        let Some((last, others)) = choices.split_last() else { return Ok(()) };
        let mut exits = Vec::new();
        for choice in others {
            let fork = self.push(Op::Done);
            self.add(choice, backwards)?;
            exits.push(self.push(Op::Done));
            self.program.ops[fork] = Op::Fork(fork + 1, self.here());
        }
        self.add(last, backwards)?;
        let end = self.here();
        exits.into_iter().for_each(|exit| self.program.ops[exit] = Op::Jump(end));
        Ok(())
    }

    fn add_inner(&mut self, child: &Expr, look: Option<LookAround>, backwards: bool) -> Result<(), String> {
        let start = self.push(Op::Done);
        self.add(child, backwards)?;
        let next = self.push(Op::Done) + 1;
        self.program.ops[start] = Op::Inner { look, next };
        Ok(())
    }

    /// Up to so many `rounds` of `child`, or any number.
    fn add_optional(
        &mut self,
        child: &Expr,
        rounds: Option<usize>,
        greedy: bool,
        backwards: bool,
    ) -> Result<(), String> {
        if let Some(set) = self.class(child)?.filter(|_| rounds.is_none() && greedy && !backwards) {
            self.push(Op::Run(set));
            return Ok(());
        }
        let mut forks = Vec::new();
        if let Some(rounds) = rounds {
            for _ in 0..rounds {
                forks.push(self.push(Op::Done));
                self.add(child, backwards)?;
            }
        } else {
            let (start, slot) = (self.push(Op::Done), self.program.slots);
            self.program.slots += 1;
            forks.push(start);
            self.push(Op::Mark(slot));
            self.add(child, backwards)?;
            self.push(Op::Again { slot, start });
        }
        let end = self.here();
        for fork in forks {
            self.program.ops[fork] = if greedy { Op::Fork(fork + 1, end) } else { Op::Fork(end, fork + 1) };
        }
        Ok(())
    }
}
