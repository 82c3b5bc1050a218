//! HTTP: the server, and the handlers that turn requests into operations.

mod extract;
mod handlers;
mod reply;
mod routes;
mod server;

pub(crate) use extract::{Body, Call, Upload};
pub(crate) use reply::Shape;
pub(crate) use routes::Routes;
pub use routes::router;
pub use server::{Listener, Server};
