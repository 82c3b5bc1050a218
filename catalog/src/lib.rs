//! The catalog holds Warren's definitions and membership, and streams them to every node.
//!
//! It must never know about messages. A service follows it through a [`Cursor`], and changes it through a [`Client`].

mod check;
mod client;
mod cluster;
mod codec;
mod definition;
mod feed;
mod grpc;
mod order;
mod raft;
mod request;
mod service;
mod state;
mod update;
mod user;
mod view;

pub use check::{MAX_TTL_MS, Resource, strip_name};
pub use client::{Client, HorizonPin, Lease, Reporter, Submission};
pub use cluster::*;
pub use definition::*;
pub use feed::{Cursor, Feed};
pub use order::{Order, Report, Survey};
pub use request::*;
pub use service::{
    Agent, Catalog, Clerk, Config, Down, Log, Office, Operator, Route, StartError, Up, Voter, recover,
    stored_definitions, stored_voters,
};
pub use state::{Command, LEASE, Leases, MAX_MOVES, RENEW_EVERY, Registration, State};
pub use update::{Change, Snapshot, Update};
pub use user::{FirstUser, HashAlgorithm, PasswordHash, User};
pub use view::Definitions;
