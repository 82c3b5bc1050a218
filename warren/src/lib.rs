//! Assembles Warren's roles into a node, for the `warren` command or inside another program.
//!
//! It only assembles: it must never know what the roles say to each other. An application starts at [`embed`].

// Topologies and data folders have parts that only the commands use.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
mod backup;
#[cfg(feature = "cli")]
pub mod cli;
mod data_folder;
pub mod embed;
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
