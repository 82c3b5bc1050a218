//! The front as code in its own process uses it: with no socket, no login, and no frames around a message.
//!
//! Each handle is a connection of its own, so flows, retries, credit and reattaching are those of any client. Handles
//! may be used from any thread. They leave their work on a line, and the shard takes all that has gathered at once.
//! In a node that is alone, a message that would wait nowhere takes a [`ShortCut`] instead.

mod consumer;
mod definitions;
mod line;
mod publisher;
mod session;
mod short_cut;
mod vigil;

pub use consumer::{Consumer, Delivery};
pub use definitions::{Exchange, Queue};
pub(crate) use line::{Answer, Batch, Line, Opening, Purpose, State, Terms};
pub use publisher::{Confirm, Draft, Publisher};
pub use session::Session;
pub use short_cut::{Routing, ShortCut};
use warren_amqp::ConnectionCode;
use warren_catalog::Refusal;

use crate::fault::Fault;

pub(crate) fn stopped() -> Refusal {
    Fault::new(ConnectionCode::ConnectionForced, "the embedded node has stopped").into()
}

pub(crate) fn nacked() -> Refusal {
    Fault::precondition("a queue did not take the message, or may not have").into()
}

/// Names and keys travel behind one length byte.
#[inline]
fn check_name(name: &str) -> Result<u8, Refusal> {
    let too_long = |_| Fault::precondition(format_args!("a name or key has {} bytes, and 255 is the most", name.len()));
    Ok(u8::try_from(name.len()).map_err(too_long)?)
}
