//! Authorities that are made for one test, and clients that speak TLS.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::step;

/// The host that every certificate is for.
const HOST: &str = "broker.example";

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Identity {
    pub certificate: Certificate,
    pub key: KeyPair,
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([HOST.into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Acme");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// With the subject `CN=name,O=Acme`.
    pub fn issue(&self, name: &str) -> Identity {
        self.sign(&named(name))
    }

    /// For a server that is known by its address.
    pub fn issue_for(&self, address: IpAddr) -> Identity {
        self.sign(&CertificateParams::new([address.to_string()]).unwrap())
    }

    fn sign(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.0).unwrap(), key }
    }

    /// Sends `preface` in the clear, and shakes hands as a client that trusts this authority alone.
    pub async fn dial(
        &self,
        address: SocketAddr,
        preface: &[u8],
        identity: Option<&Identity>,
    ) -> io::Result<TlsStream<TcpStream>> {
        self.dial_in(rustls::DEFAULT_VERSIONS, address, preface, identity).await
    }

    /// The same for a client that speaks only these versions.
    pub async fn dial_in(
        &self,
        versions: &[&'static SupportedProtocolVersion],
        address: SocketAddr,
        preface: &[u8],
        identity: Option<&Identity>,
    ) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()));
        let builder = builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(Identity { certificate, key }) => {
                let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
                builder.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        socket.write_all(preface).await?;
        step("a TLS handshake", TlsConnector::from(Arc::new(config)).connect(HOST.try_into().unwrap(), socket)).await
    }
}
