//! Definitions in RabbitMQ's format, out and in.

mod export;
mod fields;
mod import;
mod notes;
mod shovels;
mod startup;
mod translate;

use axum::Json;
use axum::extract::{Path, Query, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use serde::Deserialize;
use tokio::task::spawn_blocking;

use self::export::Export;
use self::import::{File, Wish};
pub use self::import::{Imported, Importer, MAX_DEFINITIONS_BYTES, Placement};
pub use self::startup::DefinitionFiles;
use crate::http::{Call, Routes, Upload};
use crate::{Api, Caller, Error, Result, Tag};

/// Only a broker gives names that start so.
const RESERVED_PREFIX: &str = "amq.";

impl Api {
    /// Everything but the messages, as the text of a file; or only what is in one vhost.
    pub async fn export_definitions(&self, caller: &Caller, vhost: Option<&str>) -> Result<Vec<u8>> {
        caller.require(Tag::Administrator)?;
        let turn = self.turn_to_list()?;
        let export = {
            let view = self.view();
            let only = vhost.map(|name| caller.vhost(&view, name)).transpose()?;
            Export { definitions: view.clone(), bindings: view.bindings().iter().cloned().collect(), only }
        };
        let write = move || {
            let (_turn, mut text) = (turn, Vec::new());
            export.write(&mut text).map(|()| text)
        };
        spawn_blocking(write).await.map_err(Error::unavailable)?.map_err(Error::unavailable)
    }

    /// Adds all that a file has, or nothing. With a vhost, the file's things go into that one.
    ///
    /// A refusal's reason has a line for each problem, after one that says what became of the import.
    pub async fn import_definitions(&self, caller: &Caller, vhost: Option<&str>, file: Bytes) -> Result<Imported> {
        self.take_definitions(caller, vhost, file, false).await
    }

    async fn take_definitions(
        &self,
        caller: &Caller,
        vhost: Option<&str>,
        bytes: Bytes,
        dry_run: bool,
    ) -> Result<Imported> {
        caller.require(Tag::Administrator)?;
        if bytes.len() > MAX_DEFINITIONS_BYTES {
            return Err(Error::bad_request(format_args!("definitions may have {MAX_DEFINITIONS_BYTES} bytes")));
        }
        let definitions = self.view().clone();
        vhost.map(|name| caller.vhost(&definitions, name)).transpose()?;
        let (importer, from) = (self.0.importer.clone(), format!("from user {:?}", caller.name()));
        let wish = Wish { vhost: vhost.map(String::from), user: Some(caller.name()), dry_run };
        // A task of its own, so that a caller who hangs up does not leave half of it stored.
        let import = async move {
            let imported = importer.import(vec![File { name: None, bytes }], definitions, wish).await?;
            if !dry_run {
                imported.log(&from);
            }
            Ok(imported)
        };
        tokio::spawn(import).await.map_err(Error::unavailable)?
    }
}

pub(crate) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/definitions", export)
        .get("/api/definitions/{vhost}", export)
        .post("/api/definitions", import_quietly)
        .post("/api/definitions/{vhost}", import_quietly)
        .post("/api/warren/definitions", import)
        .post("/api/warren/definitions/{vhost}", import)
}

type Scope = Option<Path<String>>;

#[derive(Default, Deserialize)]
struct Options {
    #[serde(default)]
    dry_run: bool,
}

async fn export(Call(api, caller): Call, vhost: Scope) -> Result<impl IntoResponse> {
    let text = api.export_definitions(&caller, vhost.as_ref().map(|name| name.as_str())).await?;
    Ok(([(CONTENT_TYPE, "application/json")], text))
}

async fn import(Call(api, caller): Call, vhost: Scope, request: Request) -> Result<Json<Imported>> {
    caller.require(Tag::Administrator)?;
    let Query(Options { dry_run }) = Query::try_from_uri(request.uri()).map_err(Error::bad_request)?;
    let upload = Upload::read(&api, request, MAX_DEFINITIONS_BYTES).await?;
    // No JSON starts so, and every multipart form does.
    if upload.bytes.starts_with(b"--") {
        return Err(Error::bad_request("send the file as the body, and not in a form: with curl, --data-binary @FILE"));
    }
    api.take_definitions(&caller, vhost.as_ref().map(|name| name.as_str()), upload.bytes.clone(), dry_run)
        .await
        .map(Json)
}

/// RabbitMQ's reply has no body, so the warnings are only logged.
async fn import_quietly(call: Call, vhost: Scope, request: Request) -> Result<StatusCode> {
    import(call, vhost, request).await.map(|_| StatusCode::NO_CONTENT)
}
