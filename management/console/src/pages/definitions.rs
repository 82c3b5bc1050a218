//! Exporting and importing definitions.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use warren_management::{Error, Result, Tag};

use crate::ui::{Bar, Card, Field, Page, Prose};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

/// A notice stays in its session until it is shown, so it quotes this many warnings at most. The log has them all.
const MAX_WARNINGS: usize = 20;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.command("definitions", page, import).download("definitions/export", export)
}

async fn page(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Administrator)?;
    let vhosts = visit.vhost_names()?;
    let scope = Field::select("vhost", "Vhost", &vhosts).or_none("All");
    let export = Card::new("Export")
        .with(Prose("Everything but the messages, in RabbitMQ's format. An export of all vhosts holds the users' password hashes."))
        .with(Bar { page: Url::of("definitions/export"), fields: vec![scope], submit: "Download" });
    let form = visit
        .new_form("Import")
        .with(Field::file("File"))
        .with(
            Field::area("definitions", "Definitions", 12)
                .example(r#"{"queues": [...], "exchanges": [...], "bindings": [...]}"#)
                .required(),
        )
        .with(Field::select("vhost", "Put everything into", vhosts).or_none("The vhosts that the file names").half())
        .with(
            Field::check("sure", "I know that this replaces users, permissions and policies of the same names", false)
                .required(),
        );
    let import = Card::new("Import")
        .with(Prose("The file is checked as a whole, and nothing changes unless all of it can be honoured."))
        .with(form);
    Ok(Page::still("Definitions").with(export).with(import))
}

async fn export(visit: Visit) -> Result<Response> {
    let file = visit.api.export_definitions(&visit.caller, visit.query.given("vhost")).await?;
    Ok(([(CONTENT_TYPE, "application/json"), (CONTENT_DISPOSITION, "attachment; filename=definitions.json")], file)
        .into_response())
}

async fn import(Visit { api, caller, form, url, .. }: Visit) -> Result<Done> {
    caller.require(Tag::Administrator)?;
    if !form.has("sure") {
        return Err(Error::bad_request("an import replaces what has the same name, so tick the box that says so"));
    }
    let imported = api.import_definitions(&caller, form.given("vhost"), form.lines("definitions").into()).await?;
    let unquoted = imported
        .warnings
        .len()
        .checked_sub(MAX_WARNINGS)
        .filter(|&more| more > 0)
        .map(|more| format!("The log has {more} more."));
    let warnings = Vec::from_iter(imported.warnings.into_iter().take(MAX_WARNINGS).chain(unquoted));
    Ok(match warnings.is_empty() {
        true => Done::new(url, imported.summary),
        false => {
            Done::partly(url, "Imported, with warnings.", format!("{}\n{}", imported.summary, warnings.join("\n")))
        }
    })
}
