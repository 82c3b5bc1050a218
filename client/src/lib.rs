//! A lean AMQP 0-9-1 client, which works a socket's worth at a time.
//!
//! It must never know Warren's insides: it speaks to any broker.

mod connection;
mod endpoint;
mod error;
mod reader;
mod signals;
mod socket;
mod tls;
mod unconfirmed;

pub use connection::{CHANNEL, Connection, Settings};
pub use endpoint::{Endpoint, Stream};
pub use error::Error;
pub use reader::{Incoming, Keep, Message, Reader};
pub use signals::Signals;
pub use tls::{tls_config, tls_unused};
pub use unconfirmed::{Unconfirmed, covered};
