//! HTTP: the server, and the handlers that turn requests into operations.

mod extract;
mod handlers;
mod reply;
mod routes;
mod server;

pub(crate) use extract::{Body, Call, Credentials};
pub use extract::{Upload, is_cross_site};
pub(crate) use reply::{Shape, done, streamed};
pub(crate) use routes::Routes;
pub use routes::router;
pub use server::{Listener, serve};
