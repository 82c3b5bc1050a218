//! The parameters of a query or a form.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::Value as Json;
use warren_management::{Error, Result};
use warren_show::json::Object;

/// More than any of the console's forms has. The rest are ignored.
const MAX_PARAMS: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Params(Arc<HashMap<String, String>>);

impl Params {
    pub(super) fn parse(encoded: &[u8]) -> Self {
        Self(Arc::new(form_urlencoded::parse(encoded).into_owned().take(MAX_PARAMS).collect()))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Empty if it is absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// `None` if it is empty.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// A text area as it was typed. Browsers send each line break as two characters.
    pub(crate) fn lines(&self, name: &str) -> String {
        self.text(name).replace("\r\n", "\n")
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let wrong = |_| Error::bad_request(format_args!("`{name}` must be a whole number in its range"));
        self.given(name).map(|text| text.trim().parse().map_err(wrong)).transpose()
    }

    /// The items of a list that has commas between them.
    pub(crate) fn words(&self, name: &str) -> Vec<String> {
        self.text(name).split(',').map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect()
    }

    /// Lines of `name = value`. A value is JSON if it reads as JSON, and otherwise text.
    pub(crate) fn pairs(&self, name: &str) -> Result<Object> {
        self.pairs_with_text(name, |_| false)
    }

    /// The same, where some names take only text, however much it looks like a number.
    pub(crate) fn pairs_with_text(&self, name: &str, is_text: fn(&str) -> bool) -> Result<Object> {
        let pair = |(line, number): (&str, usize)| {
            let wrong = || Error::bad_request(format_args!("line {number} of the {name} is not `name = value`"));
            let (key, value) = line.split_once('=').ok_or_else(wrong)?;
            let json = serde_json::from_str::<Json>(value).ok().filter(|it| it.is_string() || !is_text(key.trim()));
            Ok((key.trim().to_owned(), json.unwrap_or_else(|| value.trim().into())))
        };
        self.text(name).lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(pair).collect()
    }

    /// What [`Self::pairs`] reads as this object.
    pub(crate) fn write_pairs(object: &Object) -> String {
        let line = |(name, value): (&String, &Json)| format!("{name} = {value}\n");
        object.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pairs(text: &str) -> Result<Object> {
        Params(Arc::new([("headers".to_owned(), text.to_owned())].into())).pairs("headers")
    }

    #[test]
    fn a_value_is_json_if_it_can_be_and_text_otherwise() {
        let read = pairs("ttl = 5\r\n\r\n quoted=\"5\"\nword = a=b \nlist = [true]\nempty =").unwrap();
        assert_eq!(
            Json::from(read.clone()),
            json!({"ttl": 5, "quoted": "5", "word": "a=b", "list": [true], "empty": ""})
        );
        assert_eq!(pairs(&Params::write_pairs(&read)).unwrap(), read);
    }

    #[test]
    fn what_must_be_text_keeps_every_digit() {
        let form = Params::parse(b"lines=a = 1.10%0Ab = 12e3%0Ac = true%0Ad = %227%22%0Apriority = 7");
        let read = form.pairs_with_text("lines", |name| name != "priority").unwrap();
        assert_eq!(Json::from(read), json!({"a": "1.10", "b": "12e3", "c": "true", "d": "7", "priority": 7}));
    }

    #[test]
    fn a_line_without_a_value_is_named() {
        assert_eq!(pairs("a = 1\n\nb").unwrap_err().reason, "line 3 of the headers is not `name = value`");
    }
}
