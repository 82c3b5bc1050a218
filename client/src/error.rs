use std::io;
use std::time::Duration;

/// Why a connection failed. Each is one line, and none quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each says what it is")]
pub enum Error {
    #[error("the URL must look like amqp://USER:PASSWORD@HOST:PORT/VHOST, percent-encoded")]
    Url,
    #[error("the name of a vhost can take at most 255 bytes")]
    Vhost,
    #[error("cannot connect to {address}: {source}")]
    Connect { address: String, source: io::Error },
    #[error("{0}")]
    TlsSetup(String),
    #[error("no TLS with {host}: {source}")]
    Handshake { host: String, source: io::Error },
    #[error("lost the connection to the broker: {0}")]
    Lost(#[source] io::Error),
    #[error("the broker hung up")]
    HungUp,
    #[error("the broker has not answered for {0:?}")]
    Silent(Duration),
    #[error("the broker closed the {scope}: {code} {text:?}")]
    Closed { scope: &'static str, code: u16, text: String },
    #[error("the broker cancelled a consumer, as it does when a queue is deleted")]
    Cancelled,
    #[error("the broker does not speak AMQP 0-9-1 as expected: {0}")]
    Protocol(String),
    #[error("cannot encode a frame: {0}")]
    Encode(#[from] amq_protocol::frame::GenError),
}

impl Error {
    /// The broker has said something that it should not have.
    pub fn protocol(cause: impl ToString) -> Self {
        Self::Protocol(cause.to_string())
    }
}
