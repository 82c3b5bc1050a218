//! RabbitMQ's routes. A handler reads the request, calls one operation, and writes the reply.

pub(super) mod access;
pub(super) mod clients;
pub(super) mod health;
pub(super) mod inspect;
pub(super) mod nodes;
pub(super) mod resources;
pub(super) mod settings;
pub(super) mod shovels;

use axum::extract::Path;
use serde::Deserialize;

/// The parts of a path that narrow a list. Each route has some of them, or none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Scope {
    vhost: Option<String>,
    user: Option<String>,
    component: Option<String>,
    pattern: Option<String>,
}

/// A vhost, and the name of something in it.
type InVhost = Path<(String, String)>;
