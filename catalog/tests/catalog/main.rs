//! The catalog, through its public interface.

mod clusters;
mod feed;
mod leases;
mod lifetimes;
mod machine;
mod moves;
mod nodes;
mod placement;
mod rules;
mod running;
mod support;
