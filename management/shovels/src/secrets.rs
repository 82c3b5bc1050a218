//! The passwords in a shovel's URIs.

use std::collections::HashMap;

use warren_catalog::Json;

use crate::uri::{MASK, Uri};

const URI_KEYS: [&str; 2] = ["src-uri", "dest-uri"];

/// The value of a shovel's parameter, fit to be shown. A URI that cannot be read is hidden whole.
pub fn hide_passwords(mut value: Json) -> Json {
    for key in URI_KEYS {
        uris(&mut value, key).for_each(|uri| *uri = hidden(uri));
    }
    value
}

/// Undoes [`hide_passwords`] for each URI of `value` that is otherwise just as `earlier` has it. So an edit need not
/// repeat a password, and cannot send it to another host.
pub fn restore_passwords(mut value: Json, mut earlier: Json) -> Json {
    for key in URI_KEYS {
        let known: HashMap<_, _> = uris(&mut earlier, key).map(|uri| (hidden(uri), &*uri)).collect();
        for uri in uris(&mut value, key) {
            if let Some(whole) = known.get(uri) {
                uri.clone_from(whole);
            }
        }
    }
    value
}

fn uris<'a>(value: &'a mut Json, key: &str) -> impl Iterator<Item = &'a mut String> + use<'a> {
    let items = match value.get_mut(key) {
        Some(Json::Array(items)) => items.as_mut_slice(),
        one => one.map(std::slice::from_mut).unwrap_or_default(),
    };
    items.iter_mut().filter_map(|item| if let Json::String(uri) = item { Some(uri) } else { None })
}

fn hidden(text: &str) -> String {
    let secret = Uri::parse(text).map_or(Some(0..text.len()), |uri| uri.password);
    let mut text = text.to_owned();
    secret.into_iter().for_each(|secret| text.replace_range(secret, MASK));
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn whole() -> Json {
        json!({"src-uri": "amqp://ada:s:e@same@a/v", "dest-uri": ["amqp://", "amqp://ada@b", "amqp://ada:12/same@c"]})
    }

    #[test]
    fn every_password_is_hidden_and_comes_back() {
        let shown = hide_passwords(whole());
        assert_eq!(shown, json!({"src-uri": "amqp://ada:****@a/v", "dest-uri": ["amqp://", "amqp://ada@b", "****"]}));
        assert_eq!(restore_passwords(shown, whole()), whole());
    }

    #[test]
    fn a_password_does_not_follow_its_uri_elsewhere() {
        let moved = json!({"src-uri": "amqp://ada:****@elsewhere/v", "dest-uri": "amqp://ada:****@a/v"});
        assert_eq!(restore_passwords(moved.clone(), whole()), moved);
    }
}
