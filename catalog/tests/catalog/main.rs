//! The catalog, through its public interface.

mod feed;
mod leases;
mod lifetimes;
mod machine;
mod rules;
mod running;
mod support;
