//! Who may go on sending a large message while the memory budget is short.
//!
//! A message is of no use until it is whole, so slowing all of its senders alike would fill memory with halves. A few
//! hold a pass instead, and the others wait for one in turn.

use std::collections::{BTreeMap, VecDeque};

use crate::hub::{ConnectionId, Effect};

/// A place in the line for a pass, and then the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pass(u64);

#[derive(Debug)]
pub(crate) struct Passes {
    /// Another pass is given out while those that are out stand for less than this.
    limit_bytes: usize,
    out_bytes: usize,
    /// Everyone with a pass or a place, and the size of its messages.
    holders: BTreeMap<Pass, (ConnectionId, usize)>,
    /// Those before this have their passes.
    first_waiting: Pass,
    next: Pass,
}

impl Passes {
    pub fn new(limit_bytes: usize) -> Self {
        let (limit_bytes, holders) = (limit_bytes.max(1), BTreeMap::new());
        Self { limit_bytes, out_bytes: 0, holders, first_waiting: Pass(0), next: Pass(0) }
    }

    pub fn ask(&mut self, connection: ConnectionId, bytes: usize, effects: &mut VecDeque<Effect>) -> Pass {
        let pass = self.next;
        self.next.0 += 1;
        self.holders.insert(pass, (connection, bytes));
        self.give_out(effects);
        pass
    }

    pub fn is_valid(&self, pass: Pass) -> bool {
        pass < self.first_waiting
    }

    pub fn give_back(&mut self, pass: Pass, effects: &mut VecDeque<Effect>) {
        if let Some((_, bytes)) = self.holders.remove(&pass).filter(|_| self.is_valid(pass)) {
            self.out_bytes -= bytes;
            self.give_out(effects);
        }
    }

    fn give_out(&mut self, effects: &mut VecDeque<Effect>) {
        for (pass, &(connection, bytes)) in self.holders.range(self.first_waiting..) {
            if self.out_bytes >= self.limit_bytes {
                break;
            }
            (self.out_bytes, self.first_waiting) = (self.out_bytes + bytes, Pass(pass.0 + 1));
            effects.push_back(Effect::Wake(connection));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_go_out_in_order_and_a_message_of_any_size_gets_one() {
        let (mut passes, mut effects) = (Passes::new(10), VecDeque::new());
        let asked = [6, 6, 1, 99, 1].map(|bytes| passes.ask(ConnectionId(0), bytes, &mut effects));
        assert_eq!(asked.map(|pass| passes.is_valid(pass)), [true, true, false, false, false]);
        passes.give_back(asked[2], &mut effects);
        assert!(!passes.is_valid(asked[3]));
        passes.give_back(asked[0], &mut effects);
        assert_eq!((passes.is_valid(asked[3]), passes.is_valid(asked[4]), effects.len()), (true, false, 3));
    }
}
