//! Where a connection comes from.

use std::net::{Ipv4Addr, SocketAddr};

/// What is known of a client before it has said anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Its address: the one in the PROXY header, if there was one.
    pub peer: SocketAddr,
    /// The address of the port that took it, if whoever accepted it says so.
    pub local: Option<SocketAddr>,
    /// Set if it speaks TLS.
    pub tls: Option<Box<TlsInfo>>,
    /// The user that its certificate names, or that a client in this process acts for. SASL EXTERNAL logs in as that.
    pub identity: Option<Box<str>>,
    /// It is on this machine, and so is its proxy: another machine's loopback is not ours.
    pub is_loopback: bool,
    /// It is a [`crate::Session`] of this process, whose user has logged in some other way.
    pub is_in_process: bool,
}

/// What a TLS handshake settled on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsInfo {
    /// `tlsv1.2` or `tlsv1.3`.
    pub protocol: &'static str,
    /// The cipher suite, by its registered name.
    pub cipher: &'static str,
    /// The distinguished name of the client's certificate, if it showed one.
    pub subject: Option<String>,
    /// That of the certificate's issuer.
    pub issuer: Option<String>,
}

impl Origin {
    pub(crate) fn in_process(user: &str) -> Self {
        let origin = SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into();
        Self { identity: Some(user.into()), is_in_process: true, ..origin }
    }
}

/// A plain connection, straight from this address.
impl From<SocketAddr> for Origin {
    fn from(peer: SocketAddr) -> Self {
        let is_loopback = peer.ip().to_canonical().is_loopback();
        Self { peer, local: None, tls: None, identity: None, is_loopback, is_in_process: false }
    }
}
