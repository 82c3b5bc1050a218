//! Values that are spelled the same in a flag and in a topology.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use warren_show::input;

/// A host's name or address, and a port: `127.0.0.1:5672`, `[::1]:5672` or `broker.example:5672`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPort {
    /// Without brackets.
    pub host: String,
    /// Zero lets the system choose.
    pub port: u16,
}

impl HostPort {
    pub(crate) fn loopback(port: u16) -> Self {
        Self { host: "127.0.0.1".into(), port }
    }
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|host| host.parse::<Ipv6Addr>().is_ok()),
                None => Some(host).filter(|host| is_name(host)),
            };
            Some(Self { host: host?.into(), port: port.parse().ok()? })
        };
        parse().ok_or_else(|| format!("{text:?} is not HOST:PORT, such as 127.0.0.1:5672"))
    }
}

impl TryFrom<String> for HostPort {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Whether `text` can name a host or a node.
pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// A number of bytes above zero: `4096`, `64KiB`, `16MiB` or `2GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = input::size(text).filter(|&bytes| bytes > 0);
        bytes.map(Self).ok_or_else(|| format!("{text:?} is not a size above zero, such as 4096, 64KiB or 16MiB"))
    }
}

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        spelling(value).parse()
    }
}

/// A length of time above zero: `500ms`, `10s`, `30m` or `2h`. It needs its unit, since RabbitMQ's settings have
/// milliseconds where most people would expect seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = input::time(text).filter(|time| (1..=u64::MAX.into()).contains(&time.as_millis()));
        time.map(Self)
            .ok_or_else(|| format!("{text:?} is not a time above zero with a unit, such as 500ms, 10s or 30m"))
    }
}

impl TryFrom<toml::Value> for Period {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        spelling(value).parse()
    }
}

fn spelling(value: toml::Value) -> String {
    if let toml::Value::String(text) = value { text } else { value.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_prints_as_it_was_written() {
        for text in ["127.0.0.1:0", "[::1]:5672", "queue-1.example:65535"] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), text);
        }
        for text in ["", "5672", ":5672", "host", "host:65536", "::1:5672", "[host]:1", "amqp://host:1", "a b:1"] {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_and_times_take_units() {
        let sizes = ["7", "2 KiB", "16MiB", "0", "-1", "1MB", "é", "99999999999GiB"].map(|text| text.parse().ok());
        assert_eq!(sizes, [Some(7), Some(2048), Some(1 << 24), None, None, None, None, None].map(|n| n.map(Size)));
        let times = ["5ms", "30m", "30", "0s"].map(|text| text.parse().ok().map(|Period(time)| time.as_millis()));
        assert_eq!(times, [Some(5), Some(1_800_000), None, None]);
    }
}
