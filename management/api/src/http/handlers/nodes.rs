//! The overview and the nodes, with the fields that RabbitMQ's clients insist on although they describe Erlang.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};
use warren_catalog::ExchangeKind;
use warren_observe::{NodeReading, NodeReport};

use crate::http::{Call, Routes, Shape};
use crate::list::Row;
use crate::{Error, Overview, Result, Tag};

/// The release whose API this is. Tools choose their requests by it.
const RABBITMQ_VERSION: &str = "4.2.0";

/// RabbitMQ's feature flags for what Warren always does.
const FEATURES: [(&str, &str); 7] = [
    ("detailed_queues_endpoint", "Queues are also listed at /api/queues/detailed"),
    ("drop_unroutable_metric", "Dropped unroutable messages are counted"),
    ("empty_basic_get_metric", "Gets that find no message are counted"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("quorum_queue", "Queues can be of the type quorum"),
    ("user_limits", "A user's connections and channels can be limited"),
    ("virtual_host_metadata", "Vhosts have descriptions and tags"),
];

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    let none = async |_: Call| Json(json!([]));
    routes
        .get("/api/overview", overview)
        .get("/api/nodes", nodes)
        .get("/api/nodes/{node}", node)
        .get("/api/feature-flags", feature_flags)
        .put("/api/feature-flags/{name}/enable", enable_feature_flag)
        .get("/api/deprecated-features", none)
        .get("/api/deprecated-features/used", none)
        .get("/api/extensions", none)
        .get("/api/auth", async || Json(json!({"oauth_enabled": false})))
        .get("/api/version", async || Json(RABBITMQ_VERSION))
}

/// The fields of both, as one object.
#[derive(Serialize)]
struct Both<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

fn exchange_types() -> Value {
    let describe = |kind: ExchangeKind| json!({"name": kind.name(), "description": kind.name(), "enabled": true});
    ExchangeKind::ALL.map(describe).into()
}

async fn overview(Call(api, caller): Call, shape: Shape) -> Result<Response> {
    let overview = api.overview(&caller).await?;
    let sites = overview.listeners.iter().filter(|listener| listener.protocol.starts_with("http"));
    let contexts =
        sites.map(|it| json!({"node": it.node, "description": "Warren", "path": "/", "port": it.port.to_string()}));
    let product = json!({
        "product_name": "Warren",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "none",
        "erlang_full_version": "none",
        "rates_mode": "basic",
        "disable_stats": false,
        "default_queue_type": "classic",
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types(),
        "cluster_tags": api.view().global_parameter("cluster_tags").filter(|tags| tags.is_object()).unwrap_or(&json!({})),
        "node_tags": {},
        "contexts": Value::from_iter(contexts),
    });
    shape.counted(Ok(Both { first: overview, second: product }), |both| Overview::lacks_counts(&both.first))
}

impl Row for NodeReading {
    fn place(&self) -> impl Ord {
        &self.node.name
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        [self.node.name.as_bytes()]
    }
}

/// A silent node has its last figures, if it ever gave any.
fn node_view(reading: &NodeReading) -> Both<Value, Option<Value>> {
    let NodeReading { node, is_silent, report, heard_at, .. } = reading;
    let first = json!({
        "name": node.name,
        "type": "disc",
        "running": !is_silent,
        "being_drained": node.draining,
        "roles": Value::from_iter(node.roles.names()),
        "peer": node.profile.is_peer,
        "site": node.profile.site,
        "stale_since": heard_at.filter(|_| *is_silent),
        "partitions": [],
        "enabled_plugins": [],
        "applications": [],
        "exchange_types": exchange_types(),
        "rates_mode": "basic",
        "rabbitmq_version": RABBITMQ_VERSION,
    });
    Both { first, second: report.as_deref().map(figures) }
}

fn figures(NodeReport { version, uptime, process, disk, alarms, totals, .. }: &NodeReport) -> Value {
    json!({
        "product_version": version,
        "uptime": uptime.as_millis() as u64,
        "os_pid": process.pid.to_string(),
        "processors": process.cores,
        "mem_used": process.memory_bytes,
        "mem_limit": process.memory_limit_bytes,
        "mem_alarm": alarms.memory,
        "disk_free": disk.map(|disk| disk.free_bytes),
        "disk_free_limit": disk.map_or(0, |disk| disk.reserve_bytes),
        "disk_free_alarm": alarms.disk,
        "fd_used": process.descriptors,
        "fd_total": process.descriptor_limit,
        "sockets_used": totals.connections,
        "sockets_total": process.descriptor_limit,
        "proc_used": 0,
        "proc_total": 0,
        "run_queue": 0,
    })
}

async fn nodes(Call(api, caller): Call, shape: Shape) -> Result<Response> {
    let nodes = api.nodes(&caller).await?;
    let silent = nodes.silent();
    shape.list(shape.query.list(nodes.nodes, node_view).map(|listing| listing.without(silent)))
}

async fn node(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.one(api.node(&caller, &name).await.map(|reading| node_view(&reading)))
}

async fn feature_flags(_: Call, shape: Shape) -> Result<Response> {
    shape.one(Ok(FEATURES.map(|(name, desc)| {
        json!({"name": name, "desc": desc, "doc_url": "", "state": "enabled", "stability": "required", "provided_by": "warren"})
    })))
}

async fn enable_feature_flag(Call(_, caller): Call, Path(name): Path<String>) -> Result<StatusCode> {
    caller.require(Tag::Administrator)?;
    let known = FEATURES.iter().find(|(known, _)| *known == name);
    known.map(|_| StatusCode::NO_CONTENT).ok_or_else(|| Error::bad_request("unsupported"))
}
