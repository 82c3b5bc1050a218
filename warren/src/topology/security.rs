//! The keys for TLS and the PROXY protocol.

use std::path::Path;
use std::str::FromStr;

use super::table::Table;
use crate::Security;

/// Those that a cluster may set for all of its nodes.
pub(super) const SHARED_KEYS: &[&str] = &[
    "tls_certificate",
    "tls_key",
    "tls_client_ca",
    "tls_client_certificates",
    "tls_login_name",
    "proxy_protocol",
    "http_proxy_protocol",
];

/// Whether a key is one of those, or names a port with TLS.
pub(super) fn is_key(key: &str) -> bool {
    SHARED_KEYS.contains(&key) || matches!(key, "amqps" | "https")
}

/// A table's [`SHARED_KEYS`].
pub(super) fn shared(table: &mut Table, folder: &Path) -> Security {
    Security {
        tls_certificate: table.path("tls_certificate", folder),
        tls_key: table.path("tls_key", folder),
        tls_client_ca: table.path("tls_client_ca", folder),
        tls_client_certificates: word(table, "tls_client_certificates"),
        tls_login_name: word(table, "tls_login_name"),
        proxy_protocol: table.plain("proxy_protocol", "true or false, with no quotes"),
        http_proxy_protocol: table.plain("http_proxy_protocol", "true or false, with no quotes"),
        ..Security::default()
    }
}

/// A node's settings, over those of its cluster.
pub(super) fn of_node(table: &mut Table, folder: &Path, defaults: &Security) -> Security {
    Security { amqps: table.value("amqps"), https: table.value("https"), ..shared(table, folder) }.or(defaults)
}

fn word<T: FromStr<Err = String>>(table: &mut Table, key: &str) -> Option<T> {
    let word = table.text(key)?;
    word.parse().map_err(|choices| table.reject(key, format_args!("`{key}` cannot be {word:?}; {choices}"))).ok()
}
