//! Warren's own routes for a queue's messages: a look at them, and sending dead letters back.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_observe::{MAX_PEEKED_BODY_BYTES, PeekedMessage};

use super::InVhost;
use crate::http::{Body, Call, Routes};
use crate::json::{from_properties, text};
use crate::{Error, Result, Return, Returned};

pub(crate) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/warren/messages/{vhost}/{queue}", peek)
        .post("/api/warren/returns/{vhost}/{queue}", return_dead_letters)
}

#[derive(Deserialize)]
struct Look {
    count: Option<u32>,
    truncate: Option<u32>,
}

async fn peek(Call(api, caller): Call, Path((vhost, queue)): InVhost, uri: Uri) -> Result<Json<Value>> {
    let Query(Look { count, truncate }) = Query::try_from_uri(&uri).map_err(Error::bad_request)?;
    let messages =
        api.peek(&caller, &vhost, &queue, count.unwrap_or(10), truncate.unwrap_or(MAX_PEEKED_BODY_BYTES)).await?;
    let view = |message: &PeekedMessage| {
        json!({
            "exchange": text(&message.exchange),
            "routing_key": text(&message.routing_key),
            "redelivered": message.redelivered,
            "enqueued_at": message.enqueued_at,
            "properties": from_properties(&message.properties),
            "payload": BASE64_STANDARD.encode(&message.body),
            "payload_encoding": "base64",
            "payload_bytes": message.body_bytes,
        })
    };
    Ok(Json(messages.iter().map(view).collect()))
}

async fn return_dead_letters(
    Call(api, caller): Call,
    Path((vhost, queue)): InVhost,
    Body(wish): Body<Return>,
) -> Result<Json<Returned>> {
    api.return_dead_letters(&caller, &vhost, &queue, wish).await.map(Json)
}
