//! Results as replies.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Query};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::list::MAX_PAGE_SIZE;
use crate::{Api, Error, ListQuery, Listing, Paging, Put, Result};

/// A list is written in pieces of about this size, and other requests get a turn after each.
const CHUNK_BYTES: usize = 64 * 1024;
/// A list of more items than this holds enough memory for its rows that only a few are sent at a time.
const LONG_LIST_ITEMS: usize = 20 * MAX_PAGE_SIZE;
/// How long a client may take nothing of a list. Then its reply is broken off.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Names the nodes whose part of a reply is not fresh.
const SILENT_NODES: &str = "warren-silent-nodes";

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge = (self == Self::not_authenticated()).then_some([(WWW_AUTHENTICATE, r#"Basic realm="Warren""#)]);
        (self.status, challenge, Json(self)).into_response()
    }
}

impl IntoResponse for Put {
    fn into_response(self) -> Response {
        match self {
            Self::Created => StatusCode::CREATED,
            Self::Existed => StatusCode::NO_CONTENT,
        }
        .into_response()
    }
}

/// The reply to a request that has nothing to tell.
pub(crate) fn done<T>(result: Result<T>) -> Result<StatusCode> {
    result.map(|_| StatusCode::NO_CONTENT)
}

/// What the query string says of the reply: which part of a list, and which fields.
pub(crate) struct Shape {
    pub(crate) query: ListQuery,
    columns: Columns,
    /// The caller can do without counts of messages.
    disable_stats: bool,
    api: Api,
}

#[derive(Deserialize)]
struct Parameters {
    page: Option<String>,
    page_size: Option<String>,
    name: Option<String>,
    use_regex: Option<String>,
    sort: Option<String>,
    sort_reverse: Option<String>,
    columns: Option<String>,
    disable_stats: Option<String>,
}

impl FromRequestParts<Api> for Shape {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self> {
        let Query(Parameters { page, page_size, name, use_regex, sort, sort_reverse, columns, disable_stats }) =
            Query::try_from_uri(&parts.uri).map_err(Error::bad_request)?;
        let invalid = |_| Error::bad_request("Pagination parameters are invalid");
        let [page, page_size] = [page, page_size].map(|text| text.map(|it| it.parse().map_err(invalid)).transpose());
        let [use_regex, sort_reverse, disable_stats] =
            [use_regex, sort_reverse, disable_stats].map(|flag| flag.as_deref() == Some("true"));
        let query = ListQuery { page: page?, page_size: page_size?, name, use_regex, sort, sort_reverse };
        let columns = Columns::parse(columns.as_deref().unwrap_or_default())?;
        Ok(Self { query, columns, disable_stats, api: api.clone() })
    }
}

impl Shape {
    /// One thing.
    pub(crate) fn one(&self, view: Result<impl Serialize>) -> Result<Response> {
        let mut body = Vec::new();
        self.columns.write(&view?, &mut body);
        Ok(json(body.into()))
    }

    /// One thing that has counts of messages, unless `lacks_counts` says otherwise.
    pub(crate) fn counted<T: Serialize>(&self, view: Result<T>, lacks_counts: fn(&T) -> bool) -> Result<Response> {
        self.check_counts(view.as_ref().is_ok_and(lacks_counts))?;
        self.one(view)
    }

    /// Programs take a missing count for zero, and an autoscaler would then stop every consumer. So it is an error.
    fn check_counts(&self, lacks_counts: bool) -> Result<()> {
        let is_count = |name: &String| ["message", "consumers", "queue_totals"].iter().any(|it| name.starts_with(it));
        let is_wanted =
            self.columns.0.is_empty() || self.columns.0.iter().flat_map(|steps| steps.first()).any(is_count);
        if lacks_counts && is_wanted && !self.disable_stats {
            return Err(Error::unavailable(
                "a queue's node does not answer, and this node has never heard its counts; add disable_stats=true to do without",
            ));
        }
        Ok(())
    }

    /// An array, or for a page an object with the array as its `items`.
    pub(crate) fn list<T: Serialize + 'static>(&self, listing: Result<Listing<T>>) -> Result<Response> {
        let Listing { total_count, filtered_count, paging, silent_nodes, lacks_counts, items } =
            listing.map_err(Error::in_path)?;
        self.check_counts(lacks_counts)?;
        let item_count = items.len();
        let (start, end) = paging.map_or(("[".into(), "]"), |Paging { page, page_count, page_size }| {
            let counts = format!(r#""total_count":{total_count},"filtered_count":{filtered_count}"#);
            let place = format!(r#""page":{page},"page_count":{page_count},"page_size":{page_size}"#);
            (format!(r#"{{{counts},{place},"item_count":{item_count},"items":["#), "]}")
        });
        let _turn = (item_count > LONG_LIST_ITEMS).then(|| self.api.turn_to_list()).transpose()?;
        let mut chunks = Chunks { items, columns: self.columns.clone(), start: Some(start), end: Some(end), _turn };
        let mut response = json(match paging {
            None if item_count > MAX_PAGE_SIZE => streamed(chunks),
            _ => chunks.by_ref().collect::<Vec<_>>().concat().into(),
        });
        if let Some(names) = HeaderValue::try_from(silent_nodes.join(", ")).ok().filter(|names| !names.is_empty()) {
            response.headers_mut().insert(SILENT_NODES, names);
        }
        Ok(response)
    }
}

fn json(body: Body) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

/// The text of a list.
struct Chunks<T> {
    items: Box<dyn ExactSizeIterator<Item = T> + Send>,
    columns: Columns,
    start: Option<String>,
    end: Option<&'static str>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl<T: Serialize> Iterator for Chunks<T> {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let (end, mut chunk) = (self.end?, self.start.take().unwrap_or_default().into_bytes());
        while chunk.len() < CHUNK_BYTES
            && let Some(item) = self.items.next()
        {
            self.columns.write(&item, &mut chunk);
            chunk.extend((self.items.len() > 0).then_some(b','));
        }
        if self.items.len() == 0 {
            chunk.extend_from_slice(end.as_bytes());
            self.end = None;
        }
        Some(chunk)
    }
}

/// A task of its own makes the chunks, so that it can give up its rows even if the connection is never polled again.
pub(crate) fn streamed(chunks: impl Iterator<Item = Vec<u8>> + Send + 'static) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    let writer = tokio::spawn(async move {
        for chunk in chunks {
            sender.send_timeout(Ok(chunk), STALL_TIMEOUT).await.map_err(|_| io::ErrorKind::TimedOut)?;
            tokio::task::yield_now().await;
        }
        io::Result::Ok(())
    });
    let failure = stream::once(writer).filter_map(async |ended| ended.ok()?.err().map(Err));
    Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure))
}

/// The fields to keep, each as its steps into the object. None means all.
#[derive(Clone)]
struct Columns(Vec<Vec<String>>);

impl Columns {
    /// Each costs a look-up in every item, and no view has nearly this many fields. More are refused.
    const MAX: usize = 200;

    fn parse(text: &str) -> Result<Self> {
        let steps = |column: &str| column.split('.').map(String::from).collect();
        let columns: Vec<_> = text.split(',').filter(|column| !column.is_empty()).map(steps).collect();
        match columns.len() {
            0..=Self::MAX => Ok(Self(columns)),
            _ => Err(Error::bad_request(format_args!("there may be {} columns", Self::MAX))),
        }
    }

    /// A view has only strings for keys, so writing it to memory cannot fail.
    fn write(&self, view: &impl Serialize, out: &mut Vec<u8>) {
        if self.0.is_empty() {
            _ = serde_json::to_writer(out, view);
        } else {
            let mut value = serde_json::to_value(view).unwrap_or_default();
            keep(&mut value, &self.0.iter().map(Vec::as_slice).collect::<Vec<_>>());
            _ = serde_json::to_writer(out, &value);
        }
    }
}

fn keep(value: &mut Value, columns: &[&[String]]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, columns)),
        Value::Object(fields) => fields.retain(|name, inner| {
            let within: Vec<_> =
                columns.iter().filter_map(|steps| steps.strip_prefix(std::slice::from_ref(name))).collect();
            if !within.is_empty() && within.iter().all(|steps| !steps.is_empty()) {
                keep(inner, &within);
            }
            !within.is_empty()
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_reach_into_objects_and_arrays() {
        let mut text = Vec::new();
        let view = json!({"a": 1, "b": {"c": 2, "d": 3}, "e": [{"f": 4, "g": 5}], "h": {"i": 6, "j": 7}, "k": 8});
        Columns::parse("a,b.c,e.g,h.i,h,absent").unwrap().write(&view, &mut text);
        assert_eq!(text, br#"{"a":1,"b":{"c":2},"e":[{"g":5}],"h":{"i":6,"j":7}}"#);
    }

    #[test]
    fn the_chunks_of_a_list_of_any_length_are_one_array() {
        for count in [0, 1, 12_774, 12_775, 40_000] {
            let (items, columns) = (Box::new(0..count), Columns(Vec::new()));
            let chunks: Vec<_> =
                Chunks { items, columns, start: Some("[".into()), end: Some("]"), _turn: None }.collect();
            assert!(chunks.iter().all(|chunk| chunk.len() < CHUNK_BYTES + 10));
            assert_eq!(serde_json::from_slice::<Vec<u32>>(&chunks.concat()).unwrap(), Vec::from_iter(0..count));
        }
    }
}
