//! How clients reach a node, beyond plain TCP. Each setting is a flag of `warren serve`, and a key of a topology.

use std::path::PathBuf;

use warren_access::{ClientCertificates, LoginName, Tls, TlsFiles};

use crate::{Error, HostPort};

/// TLS and the PROXY protocol. The default has neither.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(next_help_heading = "TLS and proxies"))]
pub struct Security {
    /// Where clients connect with TLS, usually on port 5671
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDR"))]
    pub amqps: Option<HostPort>,
    /// Where the HTTP API and the console are served with TLS, usually on port 15671
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDR"))]
    pub https: Option<HostPort>,
    /// The server's certificate and its chain, as PEM; this file and the next two may be replaced at any time
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub tls_certificate: Option<PathBuf>,
    /// Its private key, as PEM
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub tls_key: Option<PathBuf>,
    /// Ask AMQP clients for a certificate from one of these authorities, as PEM
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub tls_client_ca: Option<PathBuf>,
    /// Whether such a certificate is `required` or `optional` [default: required]
    #[cfg_attr(feature = "cli", arg(long, value_name = "RULE"))]
    pub tls_client_certificates: Option<ClientCertificates>,
    /// What in it names the user for SASL EXTERNAL: distinguished_name, common_name, san_dns, san_email, san_uri or
    /// san_ip [default: distinguished_name]
    #[cfg_attr(feature = "cli", arg(long, value_name = "PART"))]
    pub tls_login_name: Option<LoginName>,
    /// Expect a PROXY header on every AMQP connection; only the proxy must be able to reach those ports [default: false]
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub proxy_protocol: Option<bool>,
    /// The same for every HTTP connection [default: false]
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub http_proxy_protocol: Option<bool>,
}

impl Security {
    fn has_tls_port(&self) -> bool {
        self.amqps.is_some() || self.https.is_some()
    }

    pub(crate) fn expects_proxy(&self) -> bool {
        self.proxy_protocol == Some(true)
    }

    /// Each setting that lacks another, by its key.
    pub(crate) fn mistakes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let (certificate, key) = (self.tls_certificate.is_some(), self.tls_key.is_some());
        let (has_both, has_ca) = (certificate && key, self.tls_client_ca.is_some());
        let needs = [
            ("amqps", self.amqps.is_some() && !has_both, "`tls_certificate` and `tls_key`"),
            ("https", self.https.is_some() && !has_both, "`tls_certificate` and `tls_key`"),
            ("tls_certificate", certificate && !self.has_tls_port(), "`amqps` or `https`"),
            ("tls_key", key && !certificate && !self.has_tls_port(), "`amqps` or `https`"),
            ("tls_client_ca", has_ca && self.amqps.is_none(), "`amqps`"),
            ("tls_client_certificates", self.tls_client_certificates.is_some() && !has_ca, "`tls_client_ca`"),
            ("tls_login_name", self.tls_login_name.is_some() && !has_ca, "`tls_client_ca`"),
        ];
        let lacking = needs.into_iter().filter(|&(_, is_lacking, _)| is_lacking);
        lacking.map(|(key, _, needed)| (key, format!("`{key}` needs {needed}; add what is missing, or remove it")))
    }

    /// Takes from a cluster's settings those that its own ports have a use for.
    pub(crate) fn or(mut self, defaults: &Self) -> Self {
        if self.has_tls_port() {
            self.tls_certificate = self.tls_certificate.or_else(|| defaults.tls_certificate.clone());
            self.tls_key = self.tls_key.or_else(|| defaults.tls_key.clone());
        }
        if self.amqps.is_some() {
            self.tls_client_ca = self.tls_client_ca.or_else(|| defaults.tls_client_ca.clone());
            self.tls_client_certificates = self.tls_client_certificates.or(defaults.tls_client_certificates);
            self.tls_login_name = self.tls_login_name.or(defaults.tls_login_name);
        }
        self.http_proxy_protocol = self.http_proxy_protocol.or(defaults.http_proxy_protocol);
        Self { proxy_protocol: self.proxy_protocol.or(defaults.proxy_protocol), ..self }
    }

    /// Reads the files for the `amqps` port.
    pub(crate) fn amqp_tls(&self) -> Result<Tls, Error> {
        self.tls(self.tls_client_ca.clone())
    }

    /// The same for `https`, whose users log in with passwords, so that browsers and probes need no certificate.
    pub(crate) fn http_tls(&self) -> Result<Tls, Error> {
        self.tls(None)
    }

    fn tls(&self, client_ca: Option<PathBuf>) -> Result<Tls, Error> {
        let files = TlsFiles {
            certificate: self.tls_certificate.clone().unwrap_or_default(),
            key: self.tls_key.clone().unwrap_or_default(),
            client_ca,
            client_certificates: self.tls_client_certificates.unwrap_or_default(),
            login_name: self.tls_login_name.unwrap_or_default(),
        };
        Tls::load(files).map_err(Error)
    }
}
