//! Lasting shovels: the catalog's `shovel` parameters, each run by one front for the user who set it.
//!
//! It must never know a role's insides, or how a message is moved. It reaches its own cluster as that user's client.
//!
//! | Module | Job |
//! | --- | --- |
//! | `spec`, `uri` | What a parameter means, and what is wrong with it. No I/O |
//! | `secrets` | Hides passwords, and puts them back. No I/O |
//! | `permit` | Whether its owner may have it run. No I/O |
//! | `placement` | The front that runs it. No I/O |
//! | `supervisor` | Follows the catalog, and starts and stops this node's shovels |
//! | `worker`, `assemble`, `gauge` | The life of one shovel, the ramps that it is made of, and its counts |

mod assemble;
mod gauge;
mod permit;
mod placement;
mod secrets;
mod spec;
mod supervisor;
mod uri;
mod worker;

use std::sync::Arc;

pub use permit::Permit;
pub use placement::Hosts;
pub use secrets::{hide_passwords, restore_passwords};
pub use spec::{End, Spec};
pub use supervisor::{Config, Supervisor};
pub use uri::Uri;
use warren_catalog::{Definitions, Parameter};
pub use warren_ramps::{Origin, Queue, Target, Until};

/// The component of a shovel's parameter.
pub const COMPONENT: &str = "shovel";

/// The most shovels in a cluster, since each holds two connections and a window of messages. Another is refused.
pub const MAX_SHOVELS: usize = 1000;

/// Every shovel's parameter, in order of vhost and name.
pub fn parameters(definitions: &Definitions) -> impl Iterator<Item = &Arc<Parameter>> {
    definitions.parameters().filter(|parameter| parameter.component == COMPONENT)
}
