//! The files that pages load, which are part of the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::url::Url;

pub(crate) static STYLESHEET: Asset =
    Asset::new("console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css"));
pub(crate) static SCRIPT: Asset =
    Asset::new("console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js"));
pub(crate) static ICON: Asset = Asset::new("icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg"));

pub(crate) struct Asset {
    name: &'static str,
    media_type: &'static str,
    text: &'static str,
    url: OnceLock<Url>,
}

impl Asset {
    const fn new(name: &'static str, media_type: &'static str, text: &'static str) -> Self {
        Self { name, media_type, text, url: OnceLock::new() }
    }

    /// It changes with the content, so a browser may keep what it got for good.
    pub(crate) fn url(&self) -> &Url {
        self.url.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            self.text.hash(&mut hasher);
            Url::of(self.name).with("v", format!("{:x}", hasher.finish()))
        })
    }
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    [&STYLESHEET, &SCRIPT, &ICON].into_iter().fold(Router::new(), |router, asset| {
        let headers = [(CONTENT_TYPE, asset.media_type), (CACHE_CONTROL, "max-age=31536000, immutable")];
        router.route(asset.url().path(), get(async move || (headers, asset.text)))
    })
}
