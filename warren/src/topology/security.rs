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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::read;

    const FILES: &str = "tls_certificate = 'a.pem'\ntls_key = 'a.key'";

    /// The settings of a front and of a queue node, with these lines under `[cluster]` and under the front.
    fn parse(cluster: &str, front: &str) -> Result<Vec<Security>, String> {
        let text = format!(
            "[cluster]\nsecret_file = 's'\n{cluster}\n\
             [nodes.queue]\nroles = ['queue', 'catalog', 'router']\naddress = '127.0.0.1:7200'\ndata = 'd'\n\
             [nodes.front]\nroles = ['front']\naddress = '127.0.0.1:7100'\n{front}"
        );
        let topology = read::topology(&text, Path::new("/etc")).map_err(|mistakes| mistakes.join("\n"))?;
        Ok(topology.members.into_iter().map(|member| member.node.security).collect())
    }

    #[test]
    fn the_clusters_files_go_to_the_nodes_that_have_a_port_for_them() {
        let nodes = parse(FILES, "amqps = '127.0.0.1:5671'\ntls_key = 'own.key'").unwrap();
        assert_eq!(nodes[0].tls_certificate, Some("/etc/a.pem".into()));
        assert_eq!(nodes[0].tls_key, Some("/etc/own.key".into()));
        assert_eq!(nodes[1], Security::default());
    }

    #[test]
    fn a_setting_that_would_do_nothing_or_cannot_work_is_named() {
        for (cluster, front, mistake) in [
            ("", "amqps = '127.0.0.1:5671'", "`amqps` needs `tls_certificate` and `tls_key`"),
            ("", FILES, "`tls_certificate` needs `amqps` or `https`"),
            (FILES, "amqps = '127.0.0.1:5672'", "is both the `amqp` of front and the `amqps` of front"),
            (FILES, "amqps = '127.0.0.1:5671'\ntls_client_certificates = 'required'", "needs `tls_client_ca`"),
            (FILES, "https = '127.0.0.1:15671'\ntls_client_ca = 'ca.pem'", "`tls_client_ca` needs `amqps`"),
            ("tls_login_name = 'cn'", "", "`tls_login_name` cannot be \"cn\"; give distinguished_name,"),
            ("proxy_protocol = 'yes'", "", "give true or false"),
        ] {
            let found = parse(cluster, front).unwrap_err();
            assert!(found.contains(mistake), "{found}");
        }
    }
}
