//! The server's side of TLS, from PEM files that may be replaced while it runs.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ProtocolVersion, RootCertStore, ServerConfig, SupportedCipherSuite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use warren_transport::Reloaded;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::certificate::{LoginName, distinguished};
use super::stream::{TlsStream, Wire};
use crate::{Origin, TlsInfo};

/// Whether a client has to show a certificate. One that it shows is always checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientCertificates {
    /// It has to.
    #[default]
    Required,
    /// It may.
    Optional,
}

impl FromStr for ClientCertificates {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word {
            "required" => Ok(Self::Required),
            "optional" => Ok(Self::Optional),
            _ => Err("give required or optional".into()),
        }
    }
}

/// What an operator decides about TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The server's certificate, and then those between it and its root.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authorities whose client certificates count. Without it, none is asked for.
    pub client_ca: Option<PathBuf>,
    /// Whether clients need one then.
    pub client_certificates: ClientCertificates,
    /// Which part of one names its user.
    pub login_name: LoginName,
}

/// Shakes hands with clients. Each handshake takes the files as they are then; connections that are open go on.
#[derive(Clone, Debug)]
pub struct Tls {
    loaded: Arc<Reloaded<Loaded>>,
    login_name: LoginName,
}

struct Loaded {
    config: Arc<ServerConfig>,
    expires: SystemTime,
}

impl Tls {
    /// Reads the files. The error names the one that cannot be used, and says why.
    pub fn load(files: TlsFiles) -> Result<Self, String> {
        let paths = [&files.certificate, &files.key].into_iter().chain(&files.client_ca).cloned().collect();
        let login_name = files.login_name;
        Ok(Self { loaded: Arc::new(Reloaded::new("the TLS certificate", paths, move || files.load())?), login_name })
    }

    /// When the first certificate of the server's chain to run out does so.
    pub fn expires(&self) -> SystemTime {
        self.loaded.current().expires
    }

    pub(super) async fn accept(&self, socket: TcpStream, origin: &mut Origin) -> io::Result<TlsStream> {
        let stream = TlsAcceptor::from(self.loaded.current().config.clone()).accept(Wire::new(socket)).await?;
        let session = stream.get_ref().1;
        let shown = session.peer_certificates().and_then(<[_]>::first);
        let certificate = shown.and_then(|shown| Some(X509Certificate::from_der(shown).ok()?.1));
        origin.identity = certificate.as_ref().and_then(|it| self.login_name.of(it)).map(String::into_boxed_str);
        origin.tls = Some(Box::new(TlsInfo {
            protocol: if session.protocol_version() == Some(ProtocolVersion::TLSv1_3) { "tlsv1.3" } else { "tlsv1.2" },
            cipher: session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default(),
            subject: certificate.as_ref().and_then(|certificate| distinguished(certificate.subject())),
            issuer: certificate.as_ref().and_then(|certificate| distinguished(certificate.issuer())),
        }));
        Ok(TlsStream::new(stream))
    }
}

impl TlsFiles {
    fn load(&self) -> Result<Loaded, String> {
        let chain = certificates(&self.certificate)?;
        let mut ends = Vec::new();
        for certificate in &chain {
            let (_, parsed) = X509Certificate::from_der(certificate).map_err(|why| unusable(&self.certificate, why))?;
            ends.push(parsed.validity().not_after.timestamp().try_into().unwrap_or(0));
        }
        let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(ends.into_iter().min().unwrap_or(0));
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| unreadable(&self.key, "private key without a passphrase", &error))?;

        let provider = Arc::new(lasting_suites_first(default_provider()));
        let verifier = self.verifier(provider.clone())?;
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.with_client_cert_verifier(verifier);
        let mut config = builder.with_single_cert(chain, key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                unusable(&self.key, format_args!("it is not the key of {}", self.certificate.display()))
            }
            error => unusable(&self.key, error),
        })?;
        config.ignore_client_order = true;
        Ok(Loaded { config: Arc::new(config), expires })
    }

    fn verifier(&self, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>, String> {
        let Some(path) = &self.client_ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
        let mut roots = RootCertStore::empty();
        certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(|why| unusable(path, why))?;
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider);
        let builder = match self.client_certificates {
            ClientCertificates::Required => builder,
            ClientCertificates::Optional => builder.allow_unauthenticated(),
        };
        builder.build().map_err(|why| unusable(path, why))
    }
}

/// TLS 1.2 cannot change its keys, so rustls closes such a connection once AES-GCM has sealed 2²⁴ records, which a busy
/// consumer is sent within an hour. ChaCha20 has no such limit.
fn lasting_suites_first(mut provider: CryptoProvider) -> CryptoProvider {
    provider.cipher_suites.sort_by_key(
        |suite| matches!(suite, SupportedCipherSuite::Tls12(suite) if suite.common.confidentiality_limit < u64::MAX),
    );
    provider
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .and_then(|all: Vec<_>| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable(path, "certificate", &error))
}

/// The parser's own words may quote the file, which may hold a key.
fn unreadable(path: &Path, wanted: &str, error: &pem::Error) -> String {
    match error {
        pem::Error::Io(error) => format!("cannot read {}: {error}", path.display()),
        pem::Error::NoItemsFound => unusable(path, format_args!("it holds no {wanted} in PEM form")),
        _ => unusable(path, "its PEM text is damaged or cut short"),
    }
}

fn unusable(path: &Path, why: impl Display) -> String {
    format!("cannot use {}: {why}", path.display())
}
