//! The catalog, through its public interface.

mod access;
mod clusters;
mod elections;
mod feed;
mod formats;
mod imports;
mod leases;
mod lifetimes;
mod machine;
mod moves;
mod nodes;
mod placement;
mod policies;
mod rules;
mod running;
mod slow_disk;
mod support;
mod vhosts;
