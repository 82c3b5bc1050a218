//! Fields of a request, in every spelling that RabbitMQ's tools send: `rabbitmqadmin` quotes its flags and numbers,
//! Go writes an empty map as `null`, and PHP as `[]`.

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value as Json;

use crate::json::Object;

pub(crate) fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    match Json::deserialize(from)? {
        Json::Bool(flag) => Some(flag),
        Json::String(text) => text.parse().ok(),
        Json::Null => Some(false),
        _ => None,
    }
    .ok_or_else(|| Error::custom("expected true or false"))
}

pub(crate) fn integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(from: D) -> Result<T, D::Error> {
    let value = Json::deserialize(from)?;
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let number = number.ok_or_else(|| Error::custom("expected an integer"))?;
    number.try_into().map_err(|_| Error::custom(format_args!("{number} is out of range")))
}

pub(crate) fn some_integer<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    Option::<Json>::deserialize(from)?.map(integer).transpose().map_err(Error::custom)
}

pub(crate) fn object<'de, D: Deserializer<'de>>(from: D) -> Result<Object, D::Error> {
    match Json::deserialize(from)? {
        Json::Object(object) => Ok(object),
        Json::Null => Ok(Object::new()),
        Json::Array(items) if items.is_empty() => Ok(Object::new()),
        _ => Err(Error::custom("expected an object")),
    }
}

/// Tags come as a list, or as one string with commas between them.
pub(crate) fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    let tags: Vec<String> = match Json::deserialize(from)? {
        Json::Null => return Ok(None),
        Json::String(joined) => vec![joined],
        list => Vec::deserialize(list).map_err(|_| Error::custom("expected tags, as a string or a list of them"))?,
    };
    let each = tags.iter().flat_map(|joined| joined.split(',')).map(str::trim);
    Ok(Some(each.filter(|tag| !tag.is_empty()).map(String::from).collect()))
}
