//! Assembles Warren's roles into a node, for the `warren` command or inside another program.
//!
//! It only assembles: it must never know what the roles say to each other.

mod backup;
pub mod cli;
mod data_folder;
mod error;
mod first_user;
mod node;
mod secret;
mod security;
mod topology;
mod tuning;
mod values;

pub use data_folder::DataFolder;
pub use error::Error;
pub use node::{Cluster, Node};
pub use security::Security;
pub use topology::{Candidates, Member, Placement, Role, Topology, Transport};
pub use tuning::{Prefer, Tuning};
pub use values::{HostPort, Period, Size};
pub use warren_access::{ClientCertificates, LoginName};
pub use warren_catalog::FirstUser;
pub use warren_transport::datagram::{Medium, Mode, Terms};
