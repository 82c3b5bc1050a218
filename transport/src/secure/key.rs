//! The key that comes from the cluster's secret, and the handshakes in which nodes prove it.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use aws_lc_rs::hkdf;
use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, sign};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, ClientConfig, Error, ServerConfig};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::pin::Pin;
use super::{Reloaded, SecureStream};
use crate::datagram::Secrets;
use crate::tcp;

/// The shortest secret. Anyone who connects learns the public key and can try guesses at leisure, so it must be long.
const MIN_SECRET_BYTES: usize = 32;

/// How long connecting and proving may take: a few round trips between continents. Then the attempt fails.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// How much one system call may read. Left to itself, rustls would read 4 KiB at a time.
const READ_BYTES: usize = 128 * 1024;

/// Why a secret gave no key.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// It could be guessed.
    #[error("the secret has {0} bytes, and needs at least {MIN_SECRET_BYTES}")]
    TooShort(usize),
    /// The cryptography library failed.
    #[error("cannot derive a key from the secret")]
    Derivation(#[from] aws_lc_rs::error::Unspecified),
    /// The TLS library failed.
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] Error),
}

/// The Ed25519 key that every node derives from the secret, presents, and demands of its peers.
///
/// While the secret is being rotated, the key of a second one is accepted too.
#[derive(Clone, Debug)]
pub struct ClusterKey(Arc<Reloaded<Configs>>);

struct Configs {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    datagrams: Arc<Secrets>,
}

/// A key, and the secret that it comes from.
struct Derived(CertifiedKey, Vec<u8>);

fn derive(secret: &[u8]) -> Result<Derived, KeyError> {
    if secret.len() < MIN_SECRET_BYTES {
        return Err(KeyError::TooShort(secret.len()));
    }
    let mut seed = [0; 32];
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, b"warren cluster secret").extract(secret);
    extracted.expand(&[b"link key"], hkdf::HKDF_SHA256)?.fill(&mut seed)?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(aws_lc_rs::error::Unspecified::from)?;
    let signer = sign::any_eddsa_type(&pair.to_pkcs8v1()?.as_ref().into())?;
    let public = CertificateDer::from(signer.public_key().ok_or(aws_lc_rs::error::Unspecified)?.to_vec());
    Ok(Derived(CertifiedKey::new(vec![public], signer), secret.into()))
}

/// White space around the secret does not count, so an editor's last newline is harmless.
fn derive_from_file(path: &Path) -> Result<Derived, String> {
    let secret = fs::read(path).map_err(|error| format!("cannot read the secret file {}: {error}", path.display()))?;
    derive(secret.trim_ascii()).map_err(|error| format!("{}: {error}", path.display()))
}

impl Configs {
    fn new(Derived(key, secret): Derived, also: Option<Derived>) -> Result<Self, KeyError> {
        let datagrams = Arc::new(Secrets::new([&secret[..]].into_iter().chain(also.as_ref().map(|also| &also.1[..]))));
        let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
        let provider = Arc::new(CryptoProvider { cipher_suites, ..default_provider() });
        let accepted = key.cert.iter().cloned().chain(also.into_iter().flat_map(|also| also.0.cert)).collect();
        let pin = Arc::new(Pin { accepted, algorithms: provider.signature_verification_algorithms });
        let key = Arc::new(key);

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(pin.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key.clone())));
        client.resumption = Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(pin)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        server.send_tls13_tickets = 0;
        Ok(Self { client: Arc::new(client), server: Arc::new(server), datagrams })
    }
}

impl ClusterKey {
    /// The key of a secret that is in no file, for tests.
    pub fn from_secret(secret: &[u8]) -> Result<Self, KeyError> {
        Ok(Self(Arc::new(Reloaded::fixed(Configs::new(derive(secret)?, None)?))))
    }

    /// The key of the secret in a file, which accepts that of the file beside it whose name ends in `.also`, if there
    /// is one. Each new connection takes the files as they are then.
    pub fn from_file(path: &Path) -> Result<Self, String> {
        let (own, also) = (path.to_owned(), path.with_added_extension("also"));
        let reloaded = Reloaded::new("the cluster's secret", vec![own.clone(), also.clone()], move || {
            let (own, also) = (derive_from_file(&own)?, also.exists().then(|| derive_from_file(&also)).transpose()?);
            Configs::new(own, also).map_err(|error| error.to_string())
        });
        Ok(Self(Arc::new(reloaded?)))
    }

    pub(crate) fn datagram_secrets(&self) -> Arc<Secrets> {
        self.0.current().datagrams.clone()
    }

    /// Connects to `HOST:PORT`, looking the host up afresh. A peer with another secret gives `PermissionDenied`.
    pub async fn connect(&self, address: &str) -> io::Result<SecureStream> {
        handshake(async {
            let socket = prepare(tcp::connect(address).await?)?;
            // The key names the cluster, not a host. With an address for a name, TLS sends none.
            let name = ServerName::from(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
            Ok(TlsConnector::from(self.0.current().client.clone()).connect(name, socket).await?.into())
        })
        .await
    }

    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<SecureStream> {
        // Its listener may be on every address.
        tcp::unpace_loopback(&socket, socket.peer_addr()?);
        let socket = prepare(socket)?;
        handshake(async { Ok(TlsAcceptor::from(self.0.current().server.clone()).accept(socket).await?.into()) }).await
    }
}

/// What the kernel holds of a stream, besides what is on the wire. It would take megabytes, where insights could not
/// pass data, and a slow link would not show as full.
const MAX_KERNEL_UNSENT_BYTES: u32 = 512 * 1024;

fn prepare(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_KERNEL_UNSENT_BYTES)?;
    Ok(BufReader::with_capacity(READ_BYTES, socket))
}

async fn handshake(steps: impl Future<Output = io::Result<SecureStream>>) -> io::Result<SecureStream> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, steps).await?.map_err(|error| {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(_) | Error::AlertReceived(AlertDescription::AccessDenied)) => {
                io::Error::new(io::ErrorKind::PermissionDenied, "its cluster secret differs from this node's")
            }
            _ => error,
        }
    })
}
