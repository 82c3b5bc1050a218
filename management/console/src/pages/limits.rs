//! The limits of users and vhosts, in their lists and forms.

use serde_json::Value as Json;
use warren_catalog::{Limit, Limited};
use warren_management::Result;

use crate::show;
use crate::ui::{Cell, Field, Form};
use crate::web::Visit;

pub(super) fn cell(limits: &Json) -> Cell {
    limits.as_object().map(show::pairs).into()
}

pub(super) fn add_fields(form: Form, limits: [Limit; 2], old: &Json) -> Form {
    limits.into_iter().fold(form, |form, limit| {
        let label = match limit {
            Limit::Connections => "Connection limit",
            Limit::Channels => "Channel limit",
            Limit::Queues => "Queue limit",
        };
        form.with(
            Field::number(limit.name(), label)
                .example("None")
                .value(old.get(limit.name()).map(Json::to_string).unwrap_or_default()),
        )
    })
}

/// What a form says of these limits. It is read first, so that a mistake in it changes nothing.
pub(super) fn read(visit: &Visit, limits: [Limit; 2]) -> Result<Vec<(Limit, Option<i64>)>> {
    limits.into_iter().map(|limit| Ok((limit, visit.form.number(limit.name())?))).collect()
}

/// Sets or clears those that differ from `old`.
pub(super) async fn save(visit: &Visit, of: Limited, wanted: Vec<(Limit, Option<i64>)>, old: &Json) -> Result<()> {
    for (limit, value) in wanted {
        if value != old.get(limit.name()).and_then(Json::as_i64) {
            visit.api.set_limit(&visit.caller, of.clone(), limit.name(), value).await?;
        }
    }
    Ok(())
}
