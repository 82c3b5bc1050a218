//! RabbitMQ's rules for declaring, binding and deleting, with its reply codes and texts, in its order.
//!
//! The catalog runs these checks on its own [`Definitions`], and a front runs them on its copy, so that a request
//! that would change nothing costs no round trip.

mod arguments;
mod binding;
mod edit;
mod exchange;
mod permission;
mod queue;
mod settings;

use std::borrow::Cow;
use std::fmt;

pub use permission::ResourceKind;
pub use queue::MAX_TTL_MS;
use warren_proto::VhostId;

use crate::{Definitions, Refusal};

/// Clients may not create names that start with this.
const RESERVED_PREFIX: &[u8] = b"amq.";

/// A queue's or an exchange's name as it is stored: without CR and LF.
pub fn strip_name(name: &[u8]) -> Cow<'_, [u8]> {
    let is_line_end = |byte: &u8| matches!(byte, b'\r' | b'\n');
    if name.iter().any(is_line_end) {
        name.iter().copied().filter(|byte| !is_line_end(byte)).collect()
    } else {
        name.into()
    }
}

/// Displays as reply texts name a thing: `queue 'q' in vhost '/'`.
#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    kind: &'static str,
    name: &'a [u8],
    vhost: &'a [u8],
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, text(self.name), text(self.vhost))
    }
}

impl Resource<'_> {
    /// The refusal that says that it does not exist.
    pub fn not_found(self) -> Refusal {
        Refusal::not_found(self)
    }

    fn check_unreserved(self) -> Result<(), Refusal> {
        if self.name.starts_with(RESERVED_PREFIX) {
            let (kind, name) = (self.kind, text(self.name));
            return Err(Refusal::access_refused(format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'")));
        }
        Ok(())
    }
}

impl Definitions {
    /// Names a queue in a reply text.
    pub fn queue_resource<'a>(&'a self, vhost: VhostId, name: &'a [u8]) -> Resource<'a> {
        Resource { kind: "queue", name, vhost: self.vhost_name(vhost).map_or(&[], |name| name) }
    }

    /// Names an exchange in a reply text.
    pub fn exchange_resource<'a>(&'a self, vhost: VhostId, name: &'a [u8]) -> Resource<'a> {
        Resource { kind: "exchange", ..self.queue_resource(vhost, name) }
    }

    fn check_vhost(&self, vhost: VhostId) -> Result<(), Refusal> {
        self.vhost_name(vhost).map(drop).ok_or_else(|| Refusal::not_found(format_args!("vhost with id {vhost}")))
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
