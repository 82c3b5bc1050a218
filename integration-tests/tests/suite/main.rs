//! Warren as its users meet it: real processes, real sockets, and the lapin client.
//!
//! A behaviour is one `async fn(&mut Cluster)`. `in_every_shape!` makes three tests of it: `single` (one process),
//! `split` (a process for each role) and `wide` (two of each, with two shards apiece). The suite must never know
//! the broker's insides.

#![allow(clippy::unwrap_used, reason = "every function here is part of a test")]

mod harness;

mod administration;
mod bandwidth;
mod commands;
mod connections;
mod console;
mod consuming;
mod crash_load;
mod datagrams;
mod dead_letters;
mod declaring;
mod definitions;
mod durability;
mod embedding;
mod framing;
mod http_access;
mod http_api;
mod http_limits;
mod load;
mod load_generator;
mod logins;
mod membership;
mod migration;
mod monitoring;
mod moves;
mod operations;
mod outages;
mod peers;
mod permissions;
mod placement;
mod policies;
mod publishing;
mod queue_rules;
mod races;
mod ramps;
mod replication;
mod returns;
mod routing;
mod secrets;
mod short_cut;
mod shovels;
mod storage;
mod tls;
mod transactions;
