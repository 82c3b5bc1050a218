//! How things are shown and typed: what the HTTP API, the console and the commands must all spell alike.
//!
//! It must never know where any of it comes from, so that a client can use it.

pub mod input;
pub mod json;
pub mod route;
pub mod stages;
pub mod text;
