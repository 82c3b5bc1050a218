//! What every node serves, whatever its roles: Prometheus metrics, liveness and readiness.
//!
//! What names a vhost, a queue or a client needs a login with the `monitoring` tag. The rest needs none.

mod node;
mod objects;
mod readiness;
mod shovels;
mod text;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use warren_access::{Attempt, Logins};
use warren_catalog::Client;
use warren_observe::{NodeReading, NodeReport, Observer};
use warren_runtime::{Phase, Shutdown};

use self::node::Scene;
use self::objects::Choice;
use self::readiness::Standing;
use self::text::Exposition;
use crate::http::{Credentials, streamed};
use crate::ops::cluster_name;
use crate::{Caller, Error, Result, Tag};

/// Replies with each object that may be under way at once, since each holds a copy of all counts. Further requests get
/// 503.
const MAX_LONG_SCRAPES: usize = 4;

const SILENT: &str = "a shard of this node does not answer";

/// What a node's metrics and health come from.
#[derive(Clone)]
pub struct Monitor {
    /// The cluster's name in the topology.
    pub cluster: Option<String>,
    /// Its observer.
    pub observer: Observer,
    /// Its login checker.
    pub logins: Logins,
    /// Its way to the catalog, for the lease.
    pub catalog: Client,
    /// How far it has come in stopping.
    pub shutdown: Shutdown,
}

type Shared = State<Arc<(Monitor, Arc<Semaphore>)>>;

impl Monitor {
    /// The routes under `/metrics` and `/health`.
    pub fn router(self) -> Router {
        Router::new()
            .route("/metrics", get(aggregated))
            .route("/metrics/per-object", get(per_object))
            .route("/metrics/detailed", get(detailed))
            .route("/health/live", get(live))
            .route("/health/ready", get(ready))
            .with_state(Arc::new((self, Arc::new(Semaphore::new(MAX_LONG_SCRAPES)))))
    }

    /// Every service on every shard has had a turn, if this succeeds.
    async fn read(&self) -> Result<(Arc<warren_catalog::Node>, Arc<NodeReport>)> {
        match self.observer.node(self.observer.id()).await {
            Some(NodeReading { node, is_silent: false, report: Some(report), .. }) => Ok((node, report)),
            _ => Err(Error::unavailable(SILENT)),
        }
    }

    fn obstacle(&self, report: &NodeReport) -> Option<String> {
        let (members, is_stopping) = (self.observer.members(), self.shutdown.phase() > Phase::Running);
        let own = self.observer.look_up(|definitions, _| definitions.node(self.observer.id()).cloned());
        let holds_lease = self.catalog.lease().holds();
        readiness::obstacle(
            report,
            &Standing { registered: own.as_deref(), members: &members, is_stopping, holds_lease },
        )
    }

    async fn scene(&self) -> Result<Arc<Scene>> {
        let (own, report) = self.read().await?;
        let cluster_name = self.observer.look_up(|definitions, _| cluster_name(definitions, self.cluster.as_deref()));
        let (members, is_ready) = (self.observer.members(), self.obstacle(&report).is_none());
        Ok(Arc::new(Scene { own, report, members, cluster_name, is_ready }))
    }
}

/// A login with the `monitoring` tag, and a turn to scrape.
struct Watcher(OwnedSemaphorePermit);

impl FromRequestParts<Arc<(Monitor, Arc<Semaphore>)>> for Watcher {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<(Monitor, Arc<Semaphore>)>) -> Result<Self> {
        let ((monitor, turns), Credentials { name, password, origin }) = (&**state, Credentials::of(parts)?);
        let user = monitor.observer.look_up(|definitions, _| definitions.user(&name).cloned());
        Caller::new(monitor.logins.check(Attempt::new(&name, &password, user, origin)).await?)?
            .require(Tag::Monitoring)?;
        let busy = |_| Error::unavailable(format_args!("{MAX_LONG_SCRAPES} such scrapes are under way"));
        turns.clone().try_acquire_owned().map(Self).map_err(busy)
    }
}

fn reply(exposition: Exposition, turn: Option<OwnedSemaphorePermit>) -> Response {
    let pieces = exposition.pieces().map(String::into_bytes);
    // A scraper that stops reading must not keep its turn.
    let body = match turn {
        None => pieces.collect::<Vec<_>>().concat().into(),
        Some(turn) => streamed(pieces.inspect(move |_| {
            let _until_the_end = &turn;
        })),
    };
    let headers = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"), (CACHE_CONTROL, "no-store")];
    (headers, body).into_response()
}

async fn aggregated(State(state): Shared) -> Result<Response> {
    let (scene, mut out) = (state.0.scene().await?, Exposition::default());
    node::add_identity(&mut out, &scene, "aggregated");
    node::add(&mut out, &scene);
    node::add_backlog(&mut out, &scene);
    shovels::add_sums(&mut out, state.0.observer.own_shovels());
    Ok(reply(out, None))
}

async fn per_object(State(state): Shared, Watcher(turn): Watcher) -> Result<Response> {
    let (scene, mut out) = (state.0.scene().await?, Exposition::default());
    node::add_identity(&mut out, &scene, "per-object");
    node::add(&mut out, &scene);
    shovels::add_sums(&mut out, state.0.observer.own_shovels());
    objects::add(&mut out, &state.0.observer, &Choice::default()).await?;
    Ok(reply(out, Some(turn)))
}

async fn detailed(
    State(state): Shared,
    Watcher(turn): Watcher,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response> {
    let (scene, mut out) = (state.0.scene().await?, Exposition::default());
    node::add_identity(&mut out, &scene, "detailed");
    out.rename("rabbitmq_detailed_");
    let all = |wanted| query.iter().filter(|(key, _)| key == wanted).map(|(_, value)| value.clone()).collect();
    objects::add(&mut out, &state.0.observer, &Choice { groups: Some(all("family")), vhosts: all("vhost") }).await?;
    Ok(reply(out, Some(turn)))
}

async fn live(State(state): Shared) -> Response {
    verdict(state.0.read().await.err().map(|error| error.reason))
}

async fn ready(State(state): Shared) -> Response {
    verdict(state.0.read().await.map_or_else(|error| Some(error.reason), |(_, report)| state.0.obstacle(&report)))
}

fn verdict(obstacle: Option<String>) -> Response {
    let (status, body) = match obstacle {
        None => (StatusCode::OK, json!({"status": "ok"})),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, json!({"status": "failed", "reason": reason})),
    };
    (status, [(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}
