//! Warren's own endpoints: where things are, how the stages are doing, moves and drains, and the way of a message.

mod bottleneck;
mod orders;
mod route;
mod stages;
mod topology;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{StatusCode, Uri};
use serde::Deserialize;

pub use self::bottleneck::{Bottleneck, find_bottleneck};
pub use self::topology::{MoveView, NodePlace, PartitionPlace, Topology};
use crate::http::{Body, Call, Routes};
use crate::json::Object;
use crate::{Error, Result, loose};

pub(crate) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/warren/topology", async |Call(api, caller): Call| api.topology(&caller).await.map(Json))
        .get("/api/warren/stages", stages)
        .get("/api/warren/moves", async |Call(api, caller): Call| api.moves(&caller).await.map(Json))
        .put("/api/warren/moves/{vhost}/{queue}", start_move)
        .delete("/api/warren/moves/{vhost}/{queue}", cancel_move)
        .put("/api/warren/drains/{node}", async |call, node| set_draining(call, node, true).await)
        .delete("/api/warren/drains/{node}", async |call, node| set_draining(call, node, false).await)
        .post("/api/warren/route/{vhost}", explain)
}

#[derive(Deserialize)]
struct Busiest {
    queues: Option<u8>,
}

async fn stages(Call(api, caller): Call, uri: Uri) -> Result<Json<warren_show::stages::Stages>> {
    let Query(Busiest { queues }) = Query::try_from_uri(&uri).map_err(Error::bad_request)?;
    api.stages(&caller, queues.unwrap_or(20).into()).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Goal {
    #[serde(default)]
    to: Vec<String>,
    replicas: Option<u8>,
}

async fn start_move(
    Call(api, caller): Call,
    Path((vhost, queue)): Path<(String, String)>,
    Body(goal): Body<Goal>,
) -> Result<StatusCode> {
    api.move_queue(&caller, &vhost, &queue, &goal.to, goal.replicas).await.map(|()| StatusCode::ACCEPTED)
}

async fn cancel_move(Call(api, caller): Call, Path((vhost, queue)): Path<(String, String)>) -> Result<StatusCode> {
    api.cancel_move(&caller, &vhost, &queue).await.map(|()| StatusCode::NO_CONTENT)
}

async fn set_draining(Call(api, caller): Call, Path(node): Path<String>, draining: bool) -> Result<StatusCode> {
    api.set_draining(&caller, &node, draining).await?;
    Ok(if draining { StatusCode::ACCEPTED } else { StatusCode::NO_CONTENT })
}

#[derive(Deserialize)]
struct Message {
    exchange: String,
    #[serde(default)]
    routing_key: String,
    #[serde(default, deserialize_with = "loose::object")]
    properties: Object,
}

async fn explain(
    Call(api, caller): Call,
    Path(vhost): Path<String>,
    Body(message): Body<Message>,
) -> Result<Json<warren_show::route::Explanation>> {
    api.explain_route(&caller, &vhost, &message.exchange, &message.routing_key, &message.properties).await.map(Json)
}
