//! Where a message would go, and why: the answer of `POST /api/warren/route/{vhost}`.

use serde::{Deserialize, Serialize};

use crate::json::Object;

/// The way of one message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// Its routing key, and then those in `CC` and `BCC`.
    pub keys: Vec<String>,
    /// The exchanges that it reaches, from the one that it is published to. Each comes once.
    pub exchanges: Vec<Visit>,
    /// The queues that get a copy, in order of name. The list may be cut short; the verdict counts them all.
    pub queues: Vec<String>,
    /// It would be neither dropped nor returned.
    pub routed: bool,
    /// What becomes of it, as a sentence.
    pub verdict: String,
}

/// What one exchange does with a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    /// Its name, which is empty for the default exchange.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// What it does, as a clause.
    pub outcome: String,
    /// Its bindings, with those that match first.
    pub bindings: Vec<Tried>,
    /// How many more it has.
    pub unlisted: u64,
    /// The exchange that gets the message because no binding matches.
    pub alternate: Option<String>,
}

/// A binding, and whether it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tried {
    /// Where it leads.
    pub destination: String,
    /// `queue` or `exchange`.
    pub destination_type: String,
    /// Its key.
    pub routing_key: String,
    /// Its arguments.
    pub arguments: Object,
    /// The message takes it.
    pub matched: bool,
    /// Why, or why not, as a clause.
    pub why: String,
}
