//! What a node says of itself. Counters run from the node's start, and what clients have named is raw bytes.

mod clients;
mod node;
mod queues;
mod shovels;
mod traffic;

pub use clients::*;
pub use node::*;
pub use queues::*;
pub use shovels::*;
pub use traffic::*;
