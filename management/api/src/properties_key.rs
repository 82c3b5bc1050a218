//! The name of a binding among those between the same ends, exactly as RabbitMQ works it out. Tools keep it in their
//! state, and would take a binding with another for one that is gone.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value as Json;

use crate::json::{Object, from_table};

/// What is escaped of a routing key. A space becomes a plus.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b' ');

/// The escaped key, then a tilde and a hash if there are arguments. A lone tilde stands for nothing at all.
pub(crate) fn properties_key(key: &[u8], arguments: &[u8]) -> String {
    let escaped = percent_encode(key, ESCAPED).to_string().replace(' ', "+");
    match (key, arguments) {
        ([], []) => "~".into(),
        (_, []) => escaped,
        _ => {
            // By way of JSON, so that the arguments have the order and the types that the HTTP API would give them.
            let mut hash = TermHash(0);
            hash.table(&from_table(arguments));
            format!("{escaped}~{}", BASE64_URL_SAFE_NO_PAD.encode(hash.0.to_be_bytes()))
        }
    }
}

/// Erlang's `phash2`, which is the same in every release, over a table as a list of `{Name, Type, Value}`.
struct TermHash(u32);

/// Each kind of term has its own multiple of [`GOLDEN_RATIO`] mixed in.
#[derive(Clone, Copy)]
enum Term {
    SmallInteger = 1,
    EndOfList = 2,
    Atom = 3,
    Tuple = 9,
    LargeNegative = 10,
    LargePositive = 11,
    Float = 12,
    Binary = 13,
}

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

impl Term {
    fn salt(self) -> u32 {
        GOLDEN_RATIO.wrapping_mul(self as u32)
    }
}

impl TermHash {
    fn table(&mut self, table: &Object) {
        for (name, value) in table {
            self.add(Term::Tuple, 3, 0).binary(name.as_bytes()).typed(value);
        }
        self.add(Term::EndOfList, 2, 0);
    }

    fn typed(&mut self, value: &Json) {
        match value {
            Json::Null => _ = self.atom("void").atom("undefined"),
            Json::Bool(flag) => _ = self.atom("bool").atom(if *flag { "true" } else { "false" }),
            Json::String(text) => _ = self.atom("longstr").binary(text.as_bytes()),
            Json::Number(number) => match number.as_i64() {
                Some(integer) => self.atom("long").integer(integer),
                None => {
                    // The sum turns a negative zero into zero.
                    let bits = (number.as_f64().unwrap_or_default() + 0.0).to_bits();
                    self.atom("double").add(Term::Float, (bits >> 32) as u32, bits as u32);
                }
            },
            Json::Object(table) => self.atom("table").table(table),
            Json::Array(items) => {
                self.atom("array");
                items.iter().for_each(|item| self.add(Term::Tuple, 2, 0).typed(item));
                self.add(Term::EndOfList, 2, 0);
            }
        }
    }

    fn integer(&mut self, integer: i64) {
        let size = integer.unsigned_abs();
        if (-(1 << 27)..1 << 27).contains(&integer) {
            if integer < 0 {
                self.add(Term::SmallInteger, size as u32, 0);
            }
            self.add(Term::SmallInteger, integer as u32, 0);
        } else {
            let term = if integer < 0 { Term::LargeNegative } else { Term::LargePositive };
            self.add(term, size as u32, (size >> 32) as u32);
        }
    }

    /// An atom stands for the PJW hash of its name.
    fn atom(&mut self, name: &str) -> &mut Self {
        let step = |hash: u32, letter: u8| {
            let hash = (hash << 4).wrapping_add(letter.into());
            (hash ^ ((hash >> 28) << 4)) & 0x0fff_ffff
        };
        self.add(Term::Atom, name.bytes().fold(0, step), 0)
    }

    /// Bob Jenkins's `lookup2`.
    fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        self.0 = self.0.wrapping_add(Term::Binary.salt());
        if bytes.is_empty() {
            return self;
        }
        let absorb = |mut state: [u32; 3], block: &[u8; 12]| {
            for (word, bytes) in state.iter_mut().zip(block.as_chunks::<4>().0) {
                *word = word.wrapping_add(u32::from_le_bytes(*bytes));
            }
            mix(state)
        };
        let (blocks, rest) = bytes.as_chunks::<12>();
        let mut state = blocks.iter().fold([GOLDEN_RATIO, GOLDEN_RATIO, self.0], absorb);
        // The last word keeps its lowest byte free for the length.
        let mut last = [0; 12];
        last[..rest.len()].copy_from_slice(rest);
        last[8..].rotate_right(1);
        state[2] = state[2].wrapping_add(bytes.len() as u32);
        self.0 = absorb(state, &last)[2];
        self
    }

    fn add(&mut self, term: Term, first: u32, second: u32) -> &mut Self {
        self.0 = mix([term.salt().wrapping_add(first), term.salt().wrapping_add(second), self.0])[2];
        self
    }
}

fn mix([mut a, mut b, mut c]: [u32; 3]) -> [u32; 3] {
    for (first, second, third) in [(13, 8, 13), (12, 16, 5), (3, 10, 15)] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    [a, b, c]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json::to_table;

    #[test]
    fn arguments_of_every_type_give_the_key_that_rabbitmq_gave_for_them() {
        let edge = 1 << 27;
        for (arguments, expected) in [
            (json!({}), "k"),
            (json!({"x-match": "all", "format": "pdf"}), "k~GdXQng"),
            (json!({"a": "", "twelve bytes": "eleven byte", "é": "a text that is longer than two blocks"}), "k~KUHGKQ"),
            (json!({"a": 0, "b": -1, "c": edge - 1, "d": edge, "e": -edge, "f": -edge - 1, "g": i64::MIN}), "k~UMFnPA"),
            (json!({"a": true, "b": false, "c": 2.5, "d": -0.0}), "k~3DpMGg"),
            (json!({"a": [], "b": [1, "x", [true]], "c": {}, "d": {"z": 1, "y": {"x": 2}}}), "k~2dPTZg"),
        ] {
            let table = to_table(arguments.as_object().unwrap()).unwrap();
            assert_eq!(properties_key(b"k", &table), expected, "{arguments}");
        }
    }
}
