//! The catalog holds Warren's definitions and membership, and streams them to every node.
//!
//! It must never know about messages. A service follows it through a [`Cursor`], and changes it through a [`Client`].

mod check;
mod client;
mod cluster;
mod codec;
mod definition;
mod edit;
mod feed;
mod grpc;
mod import;
mod limits;
mod order;
mod password;
mod pattern;
mod permission;
mod policy;
mod raft;
mod request;
mod service;
mod setting;
mod state;
mod update;
mod user;
mod view;

pub use check::{MAX_TTL_MS, Resource, ResourceKind, strip_name};
pub use client::{Client, HorizonPin, Lease, Reporter, Submission};
pub use cluster::*;
pub use definition::*;
pub use edit::{Edit, Limited, NewPassword};
pub use feed::{Cursor, Feed};
pub use import::{CheckedImport, Fault, Import, ImportError, ImportStep};
pub use limits::{Limit, Limits};
pub use order::{OperatorError, Order, Report, Survey};
pub use password::{HashAlgorithm, PasswordHash};
pub use pattern::{MAX_PATTERN_BYTES, Pattern};
pub use permission::{Access, Permission, TopicPermission};
pub use policy::{Applied, ApplyTo, FormerTtls, Policy, PolicyKind};
pub use request::*;
pub use service::{
    Agent, Catalog, Clerk, Config, Down, Log, Office, Operator, Route, StartError, Up, Voter, recover,
    stored_definitions, stored_voters,
};
pub use setting::{CLUSTER_NAME, GlobalParameter, Parameter, Setting, SettingKey};
pub use state::{Bindings, Command, LEASE, Leases, MAX_MOVES, RENEW_EVERY, Registration, State};
pub use update::{Change, Snapshot, Update};
pub use user::{FirstUser, User};
pub use view::Definitions;

/// The value of a parameter, or of a key of a policy.
pub type Json = serde_json::Value;

/// A policy's definition.
pub type JsonObject = serde_json::Map<String, Json>;
