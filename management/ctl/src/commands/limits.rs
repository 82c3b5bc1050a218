//! The limits of vhosts and users.

use serde_json::json;

use crate::failure::Result;
use crate::http::Api;

/// A limit's value, or none.
#[derive(Clone, Copy)]
pub(crate) struct Ceiling(Option<u64>);

pub(crate) fn ceiling(text: &str) -> std::result::Result<Ceiling, &'static str> {
    match text {
        "none" => Ok(Ceiling(None)),
        _ => text.parse().map(|most| Ceiling(Some(most))).map_err(|_| "it must be a whole number, or none"),
    }
}

/// Sets or clears each limit that was given.
pub(crate) async fn apply(api: &Api, list: &str, name: &str, limits: [(&str, Option<Ceiling>); 2]) -> Result {
    for (limit, ceiling) in limits {
        match ceiling {
            Some(Ceiling(Some(most))) => api.put(&[list, name, limit], json!({"value": most})).await?,
            Some(Ceiling(None)) => api.delete(&[list, name, limit]).await?,
            None => {}
        }
    }
    Ok(())
}
