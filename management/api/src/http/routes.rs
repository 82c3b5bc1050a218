//! The table of the API's routes.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Method};
use axum::middleware::map_response_with_state;
use axum::response::Response;
use axum::routing::{self, MethodRouter, any};
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use serde_json::json;

use super::{Call, handlers};
use crate::{Api, Error};

/// Marks the replies of a front that is out of touch with the catalog, and may have missed changes.
const STALE: &str = "warren-definitions";

/// Everything under `/api`.
pub fn router(api: Api) -> Router {
    let modules = [
        crate::cluster::routes,
        crate::definitions::routes,
        handlers::access::routes,
        handlers::clients::routes,
        handlers::health::routes,
        handlers::inspect::routes,
        handlers::nodes::routes,
        handlers::resources::routes,
        handlers::settings::routes,
        handlers::shovels::routes,
    ];
    let Routes { router, mut index } = modules.into_iter().fold(Routes::default(), |routes, add| add(routes));
    index.push(("/api", Method::GET));
    index.sort_by(|this, other| (this.0, this.1.as_str()).cmp(&(other.0, other.1.as_str())));
    let index: Vec<_> = index.iter().map(|(path, method)| json!({"method": method.as_str(), "path": path})).collect();
    router
        .route("/api", routing::get(async move |_: Call| Json(index)))
        .route("/api/{*unknown}", any(async || Error::not_found()))
        .layer(map_response_with_state(api.clone(), stamp))
        .with_state(api)
}

async fn stamp(State(api): State<Api>, mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if !api.is_current() {
        headers.insert(STALE, HeaderValue::from_static("stale"));
    }
    response
}

/// Routes, with a list of them that `GET /api` shows. A handler takes a [`Call`] first, which is its login.
#[derive(Default)]
pub(crate) struct Routes {
    router: Router<Api>,
    index: Vec<(&'static str, Method)>,
}

impl Routes {
    pub(crate) fn get<T: 'static>(self, path: &'static str, handler: impl Handler<T, Api>) -> Self {
        self.add(Method::GET, path, routing::get(erased(handler)))
    }

    pub(crate) fn put<T: 'static>(self, path: &'static str, handler: impl Handler<T, Api>) -> Self {
        self.add(Method::PUT, path, routing::put(erased(handler)))
    }

    pub(crate) fn post<T: 'static>(self, path: &'static str, handler: impl Handler<T, Api>) -> Self {
        self.add(Method::POST, path, routing::post(erased(handler)))
    }

    pub(crate) fn delete<T: 'static>(self, path: &'static str, handler: impl Handler<T, Api>) -> Self {
        self.add(Method::DELETE, path, routing::delete(erased(handler)))
    }

    fn add(mut self, method: Method, path: &'static str, handler: MethodRouter<Api>) -> Self {
        self.index.push((path, method));
        Self { router: self.router.route(path, handler), ..self }
    }
}

/// Gives every handler the same type. Otherwise axum's layers would be compiled again for each.
#[derive(Clone)]
struct Erased(Arc<dyn Fn(Request, Api) -> BoxFuture<'static, Response> + Send + Sync>);

fn erased<T: 'static>(handler: impl Handler<T, Api>) -> Erased {
    Erased(Arc::new(move |request, api| Box::pin(handler.clone().call(request, api))))
}

impl Handler<(), Api> for Erased {
    type Future = BoxFuture<'static, Response>;

    fn call(self, request: Request, api: Api) -> Self::Future {
        self.0(request, api)
    }
}
