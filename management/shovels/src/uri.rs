//! Where one end of a shovel is. No error quotes a URI, which may hold a password.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use warren_ramps::Endpoint;

/// What stands for a password that is not shown.
pub(crate) const MASK: &str = "****";

/// An AMQP URI. It displays without its login and its query.
#[derive(Clone)]
pub struct Uri {
    shown: String,
    pub(crate) endpoint: Endpoint,
    /// It has no host, so it means this cluster.
    is_local: bool,
    pub(crate) names_user: bool,
    /// Where the password is in its text.
    pub(crate) password: Option<Range<usize>>,
    pub(crate) files: TlsFiles,
}

/// Files on the node that runs the shovel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    pub authorities: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Uri {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
            return Err("it has a space or a control character".into());
        }
        let scheme = ["amqp://", "amqps://"].into_iter().find(|scheme| text.starts_with(scheme));
        let scheme = scheme.ok_or("it must start with amqp:// or amqps://")?;
        let rest = &text[scheme.len()..];
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Otherwise part of a password would pass for the host and the vhost, and be shown.
        if rest.contains('@') {
            return Err("write `/`, `?` and `#` in a login, and `@` after the host, as %2F, %3F, %23 and %40".into());
        }
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        if host.starts_with(':') {
            return Err("it has a port and no host".into());
        }
        if path.matches('/').count() > 1 {
            return Err("write `/` in a vhost's name as %2F".into());
        }
        let endpoint = Endpoint::parse(text).map_err(|fault| fault.to_string())?;
        let is_local = host.is_empty();
        let files = match scheme {
            "amqps://" if !is_local => TlsFiles::of(query, &endpoint.uri.authority.host)?,
            _ => TlsFiles::default(),
        };
        if option(query, "password").is_some() {
            return Err("`password` is not supported: give a `keyfile` that has no passphrase".into());
        }
        let password = login.and_then(|login| Some(scheme.len() + login.find(':')? + 1..scheme.len() + login.len()));
        Ok(Self {
            shown: format!("{scheme}{host}{path}"),
            endpoint,
            is_local,
            names_user: login.is_some(),
            password,
            files,
        })
    }

    /// The vhost, if it is one of this cluster's.
    pub fn local_vhost(&self) -> Option<&str> {
        self.is_local.then_some(&self.endpoint.uri.vhost)
    }

    /// Whom it logs in as. That is `guest` unless it names somebody, and it is whom RabbitMQ takes ANONYMOUS for.
    pub(crate) fn user(&self) -> &str {
        let uri = &self.endpoint.uri;
        let is_anonymous = uri.query.auth_mechanism.is_some_and(|it| it.name() == "ANONYMOUS");
        if is_anonymous { "guest" } else { &uri.authority.userinfo.username }
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.shown)
    }
}

fn option(query: &str, name: &str) -> Option<String> {
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

impl TlsFiles {
    fn of(query: &str, host: &str) -> Result<Self, String> {
        if option(query, "verify").is_some_and(|mode| mode != "verify_peer") {
            return Err("Warren always verifies the other broker: drop `verify`, and give its `cacertfile`".into());
        }
        if option(query, "server_name_indication").is_some_and(|name| !name.eq_ignore_ascii_case(host)) {
            return Err("`server_name_indication` can only be the URI's own host".into());
        }
        let [authorities, certificate, key] =
            ["cacertfile", "certfile", "keyfile"].map(|name| option(query, name).map(PathBuf::from));
        if key.is_some() && certificate.is_none() {
            return Err("`keyfile` needs a `certfile`".into());
        }
        let identity = certificate.map(|certificate| (certificate.clone(), key.unwrap_or(certificate)));
        Ok(Self { authorities, identity })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.authorities.iter().chain(self.identity.iter().flat_map(|(certificate, key)| [certificate, key]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_without_a_host_is_this_cluster() {
        let vhost = |text| Uri::parse(text).unwrap().local_vhost().map(String::from);
        let vhosts = ["amqp://", "amqp:///%2f", "amqp://ada@/a%20b", "amqp:///", "amqp://localhost/a"].map(vhost);
        assert_eq!(vhosts.each_ref().map(Option::as_deref), [Some("/"), Some("/"), Some("a b"), Some("/"), None]);
    }

    #[test]
    fn it_shows_neither_its_login_nor_its_query() {
        let uri = Uri::parse("amqps://ada:se:s@me@[::1]:5/a%2Fb?certfile=/c.pem&heartbeat=5").unwrap();
        assert_eq!(uri.to_string(), "amqps://[::1]:5/a%2Fb");
        assert_eq!(uri.files.identity, Some(("/c.pem".into(), "/c.pem".into())));
    }

    #[test]
    fn a_mistake_is_named_and_the_password_is_not() {
        for (text, cause) in [
            ("https://ada:sesame@h", "must start with"),
            ("file:///sesame", "must start with"),
            ("amqp://ada:12/sesame@h", "%2F"),
            ("amqp://ada:sesame@h/a/b", "%2F"),
            ("amqp://ada:sesame@:5672", "no host"),
            ("amqp://ada:sesame@h\n", "control character"),
            ("amqp://guest%00guest:sesame@h", "must look like"),
            ("amqp://ada:sesame", "must look like"),
            ("amqps://h?password=sesame", "passphrase"),
            ("amqps://ada:sesame@h?verify=verify_none", "always verifies"),
            ("amqps://ada:sesame@h?server_name_indication=other", "own host"),
            ("amqps://ada:sesame@h?keyfile=k", "needs a `certfile`"),
        ] {
            let error = Uri::parse(text).err().unwrap();
            assert!(
                error.to_lowercase().contains(&cause.to_lowercase()) && !error.contains("sesame"),
                "{text}: {error}"
            );
        }
    }
}
