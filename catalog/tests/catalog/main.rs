//! The catalog, through its public interface.

mod running;
mod support;
