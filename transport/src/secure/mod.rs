//! Streams between nodes: TLS 1.3, in which both ends prove that they know the cluster's secret.

mod key;
mod listener;
mod pin;
mod reloaded;

pub(crate) use key::HANDSHAKE_TIMEOUT;
pub use key::{ClusterKey, KeyError};
pub use listener::SecureListener;
pub use reloaded::Reloaded;

/// An authenticated, encrypted stream, with `TCP_NODELAY` set. Writes must be flushed.
pub type SecureStream = tokio_rustls::TlsStream<tokio::io::BufReader<tokio::net::TcpStream>>;
