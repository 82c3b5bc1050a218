//! Whom a client trusts, and how it proves who it is.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::Error;

/// Trusts the authorities in `ca_file`, or else the system's. `identity` is the files of a certificate and
/// of its key, which may be one. An error never quotes what a file holds.
pub fn tls_config(ca_file: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<ClientConfig, Error> {
    let builder = match ca_file {
        None => builder()?.with_platform_verifier().map_err(unusable)?,
        Some(path) => {
            let mut roots = RootCertStore::empty();
            certificates(path)?.into_iter().try_for_each(|authority| roots.add(authority)).map_err(unusable)?;
            builder()?.with_root_certificates(roots)
        }
    };
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("a private key", key, cause))?;
    builder.with_client_auth_cert(certificates(chain)?, key).map_err(unusable)
}

/// Trusts nobody, and reads no file. It is for a library that wants a configuration for a plain connection too.
pub fn tls_unused() -> Result<ClientConfig, Error> {
    Ok(builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(unusable)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) });
    found.map_err(|cause| unreadable("certificates", path, cause))
}

fn unreadable(what: &str, path: &Path, cause: pem::Error) -> Error {
    let cause = match cause {
        pem::Error::Io(_) | pem::Error::NoItemsFound => cause.to_string(),
        _ => "it is not in PEM".into(),
    };
    Error::TlsSetup(format!("cannot read {what} from {}: {cause}", path.display()))
}

pub(crate) fn unusable(cause: impl Display) -> Error {
    Error::TlsSetup(format!("cannot set TLS up: {cause}"))
}
