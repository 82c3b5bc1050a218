//! Who a command logs in as, and whom it trusts. HTTP and AMQP take the same flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use rustls::ClientConfig;
use warren_client::{tls_config, tls_unused};

use crate::failure::{Exit, Result};
use crate::password;

const GUEST: &str = "guest";

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub(crate) struct Login {
    /// Who logs in [default: the URL's user, or guest]
    #[arg(long = "user", id = "login", env = "WARREN_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file with that user's password; otherwise it comes from WARREN_PASSWORD, or is asked for
    #[arg(long, env = "WARREN_PASSWORD_FILE", hide_env_values = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The authorities to trust for TLS, in PEM [default: the system's]
    #[arg(long, env = "WARREN_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate and its key, in one PEM file, for a broker that asks for one
    #[arg(long, env = "WARREN_IDENTITY_FILE", value_name = "FILE")]
    identity_file: Option<PathBuf>,
    /// Give up when the broker has not answered for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// It is made of a [`SourceLogin`], so it must not get the password that is meant for the other broker.
    #[arg(skip)]
    is_for_source: bool,
}

// The same flags for a second broker, from which a command takes something.
#[derive(clap::Args)]
pub(crate) struct SourceLogin {
    /// Who logs in there [default: the URL's user, or guest]
    #[arg(long, env = "WARREN_FROM_USER", value_name = "NAME")]
    from_user: Option<String>,
    /// A file with that user's password; otherwise it comes from WARREN_FROM_PASSWORD, or is asked for
    #[arg(long, env = "WARREN_FROM_PASSWORD_FILE", hide_env_values = true, value_name = "FILE")]
    from_password_file: Option<PathBuf>,
    /// The authorities to trust for TLS there, in PEM [default: the system's]
    #[arg(long, env = "WARREN_FROM_CA_FILE", value_name = "FILE")]
    from_ca_file: Option<PathBuf>,
    /// A client certificate and its key, in one PEM file, if that broker asks for one
    #[arg(long, env = "WARREN_FROM_IDENTITY_FILE", value_name = "FILE")]
    from_identity_file: Option<PathBuf>,
}

impl SourceLogin {
    /// It has only the timeout of the `other`.
    pub fn beside(self, other: &Login) -> Login {
        Login {
            user: self.from_user,
            password_file: self.from_password_file,
            ca_file: self.from_ca_file,
            identity_file: self.from_identity_file,
            timeout: other.timeout,
            is_for_source: true,
        }
    }
}

/// It has no `Debug`, so that it cannot be printed.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub user: String,
    pub password: String,
}

impl Login {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// A login in the URL counts unless `--user` names someone else.
    pub fn credentials(&self, url: &Url) -> Result<Credentials> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let named = Some(decoded(url.username())).filter(|name| !name.is_empty());
        let user = self.user.clone().or(named.clone()).unwrap_or(GUEST.into());
        let in_url = url.password().filter(|_| named.as_ref() == Some(&user)).map(decoded);
        let (variable, flag) = match self.is_for_source {
            true => ("WARREN_FROM_PASSWORD", "--from-password-file"),
            false => ("WARREN_PASSWORD", "--password-file"),
        };
        let known = match in_url {
            Some(password) => Some(password),
            None => password::stored(self.password_file.as_deref(), variable)?,
        };
        let password = match known {
            Some(password) => password,
            None if self.user.is_none() && named.is_none() => GUEST.into(),
            None => password::ask(
                &format!("Password for {user} at {}", url.host_str().unwrap_or_default()),
                &format!("there is no password for {user:?}: set {variable}, or give {flag}"),
            )?,
        };
        Ok(Credentials { user, password })
    }

    /// Unless TLS `is_used`, nobody is trusted and no file is read.
    pub fn tls(&self, is_used: bool) -> Result<ClientConfig> {
        let identity = self.identity_file.as_deref().map(|both| (both, both));
        Ok(if is_used { tls_config(self.ca_file.as_deref(), identity) } else { tls_unused() }?)
    }
}

/// A URL of the `plain` scheme or its TLS twin, and whether it is the latter. Errors never quote it.
pub(crate) fn parse_url(text: &str, plain: &str) -> Result<(Url, bool)> {
    // A password with a bare `/`, `?` or `#` would otherwise be taken for part of the address, and be shown.
    let is_sound = |url: &Url| url.has_host() && (!text.contains('@') || !url.username().is_empty());
    let url = Url::parse(text).ok().filter(is_sound);
    match url.as_ref().and_then(|url| url.scheme().strip_prefix(plain)).map(String::from).zip(url) {
        Some((rest, url)) if rest.is_empty() || rest == "s" => Ok((url, rest == "s")),
        _ => Err(Exit::Usage.because(format_args!(
            "the URL must look like {plain}://HOST:PORT or {plain}s://HOST:PORT, with any login in it percent-encoded"
        ))),
    }
}
