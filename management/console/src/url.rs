//! The console's addresses.
//!
//! Names travel in the query, never in the path, where a browser would resolve `.` and `..` and lose an empty one.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// What every address but the overview's starts with.
pub(crate) const ROOT: &str = "/console";
/// Room for several names of the greatest length, and well within what the server takes as the head of a request.
const MAX_GIVEN_BYTES: usize = 12 * 1024;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A path on this server, with its query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url(String);

impl Url {
    pub(crate) fn home() -> Self {
        Self("/".to_owned())
    }

    /// One of the console's pages.
    pub(crate) fn of(page: &str) -> Self {
        Self(format!("{ROOT}/{page}"))
    }

    /// The page of something that has a name.
    pub(crate) fn named(page: &str, name: impl AsRef<[u8]>) -> Self {
        Self::of(page).with("name", name)
    }

    /// The page of something that has a name within a vhost.
    pub(crate) fn within(page: &str, vhost: impl AsRef<[u8]>, name: impl AsRef<[u8]>) -> Self {
        Self::of(page).with("vhost", vhost).with("name", name)
    }

    /// An address that a request gave, if it is one of the console's. Nothing else is ever redirected to.
    pub(crate) fn given(text: &str) -> Option<Self> {
        if text.len() > MAX_GIVEN_BYTES {
            return None;
        }
        let inside = text == "/" || text.strip_prefix(ROOT).is_some_and(|rest| rest.starts_with('/'));
        let path = text.split('?').next().unwrap_or_default();
        let plain = path.bytes().all(|byte| byte == b'/' || byte == b'-' || byte.is_ascii_lowercase());
        (inside && plain && text.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Self(text.to_owned()))
    }

    /// With this parameter, in place of any that has its name.
    pub(crate) fn with(&self, key: &str, value: impl AsRef<[u8]>) -> Self {
        let Self(rest) = self.without(key);
        let joint = if rest.contains('?') { '&' } else { '?' };
        Self(format!("{rest}{joint}{key}={}", percent_encode(value.as_ref(), RESERVED)))
    }

    pub(crate) fn without(&self, key: &str) -> Self {
        let (path, query) = self.0.split_once('?').unwrap_or((&self.0, ""));
        let kept =
            Vec::from_iter(query.split('&').filter(|pair| !pair.is_empty() && pair.split('=').next() != Some(key)));
        Self(if kept.is_empty() { path.to_owned() } else { format!("{path}?{}", kept.join("&")) })
    }

    pub(crate) fn path(&self) -> &str {
        self.0.split('?').next().unwrap_or_default()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_fits_in_an_address() {
        for (name, encoded) in [("", ""), ("..", ".."), ("a/b%", "a%2Fb%25"), ("&#+ \"é", "%26%23%2B%20%22%C3%A9")] {
            assert_eq!(Url::within("queue", "/", name).as_str(), format!("/console/queue?vhost=%2F&name={encoded}"));
        }
    }

    #[test]
    fn a_parameter_replaces_its_namesake() {
        let url = Url::of("queues").with("page", "2").with("pages", "x").with("page", "3");
        assert_eq!(url.as_str(), "/console/queues?pages=x&page=3");
        assert_eq!(url.without("page").without("pages"), Url::of("queues"));
    }

    #[test]
    fn only_the_consoles_own_addresses_are_taken_from_a_request() {
        assert!(["/", "/console/queue?vhost=%2F&name=.."].iter().all(|text| Url::given(text).is_some()));
        let foreign = ["", "//example.org", "/\\example.org", "/consoles", "/console/../api", "/console/a?b\r\nc: d"];
        assert_eq!(foreign.iter().find_map(|text| Url::given(text)), None);
    }
}
