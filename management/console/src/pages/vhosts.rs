//! Vhosts.

use serde_json::Value as Json;
use warren_catalog::{Limit, Limited};
use warren_management::{Error, ListQuery, NewVhost, Result, Tag, VhostView};
use warren_show::text;

use super::list::List;
use super::{limits, permissions};
use crate::show::{self, quoted};
use crate::ui::{Action, Card, Cell, Column, Facts, Field, Page, Section};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("vhosts", list).page("vhost", page).command("vhost/set", ask_set, set).command(
        "vhost/delete",
        ask_delete,
        delete,
    )
}

/// The limits of a vhost that exists.
fn limits_of(visit: &Visit, name: &str) -> Result<Json> {
    let mut limits = visit.api.vhost_limits(&visit.caller, Some(name), &ListQuery::default())?;
    Ok(limits.items.next().map(|limits| limits.value).unwrap_or_default())
}

async fn list(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?.global();
    let vhosts = visit.api.vhosts(&visit.caller, &list.query).await?;
    let columns = [
        Column::text("Name").by("name"),
        Column::text("Description"),
        Column::text("Default queue type").by("default_queue_type"),
        Column::number("Ready").by("messages_ready"),
        Column::number("Unacked").by("messages_unacknowledged"),
        Column::number("Published").by("message_stats.publish_details.rate"),
        Column::number("Delivered").by("message_stats.deliver_get_details.rate"),
    ];
    let row = |it: VhostView| {
        let (depth, rates) = ((!it.lacks_counts()).then_some(it.depth), it.message_stats.rates);
        [
            Cell::link(&it.name, Url::named("vhost", &it.name)),
            Cell::text(&it.settings.description).and(show::badges(&it.settings.tags)),
            it.settings.default_queue_type.into(),
            Cell::known(depth, |depth| depth.ready),
            Cell::known(depth, |depth| depth.unacked),
            show::rate(rates.published),
            show::rate(rates.handed_out()),
        ]
    };
    let new = visit.offer(Tag::Administrator, Action::create("New vhost", Url::of("vhost/set")));
    Ok(list.page("Vhosts", vhosts, columns, row)?.action(new))
}

async fn page(visit: Visit) -> Result<Page> {
    let it = visit.api.vhost(&visit.caller, visit.name()).await?;
    let (depth, rates) = ((!it.lacks_counts()).then_some(it.depth), it.message_stats.rates);
    let figures = Facts::figures()
        .with("Ready", Cell::known(depth, |depth| text::count(depth.ready)))
        .with("Unacked", Cell::known(depth, |depth| text::count(depth.unacked)))
        .with("Published", text::rate(rates.published))
        .with("Delivered", text::rate(rates.handed_out()));
    let facts = Facts::list()
        .with("Description", it.settings.description)
        .with("Tags", show::badges(&it.settings.tags))
        .with("Default queue type", it.settings.default_queue_type)
        .with("Limits", limits::cell(&limits_of(&visit, &it.name)?));
    Ok(Page::live(&it.name)
        .about("Vhost")
        .action(Action::go("Queues", Section::Queues.url().with("vhost", &it.name)))
        .action(Action::ask("Edit", Url::named("vhost/set", &it.name)))
        .action(Action::destroy("Delete", Url::named("vhost/delete", &it.name)))
        .with(Card::of(figures))
        .with(Card::new("Details").with(facts))
        .with_all(permissions::cards(&visit, "vhost")?))
}

async fn ask_set(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Administrator)?;
    let (old, limits) = match visit.query.given("name") {
        Some(name) => (Some(visit.api.vhost(&visit.caller, name).await?.settings), limits_of(&visit, name)?),
        None => (None, Json::Null),
    };
    let (description, tags, kind) =
        old.as_ref().map(|it| (it.description.as_str(), it.tags.join(", "), it.default_queue_type)).unwrap_or_default();
    let form = visit
        .new_form("Save vhost")
        .with(old.is_none().then(|| Field::text("name", "Name").required().hint("You get full permissions in it.")))
        .with(Field::text("description", "Description").value(description))
        .with(Field::text("tags", "Tags").value(tags).half())
        .with(Field::select("type", "Default queue type", ["classic", "quorum"]).value(kind).half());
    let form = limits::add_fields(form, Limit::OF_VHOSTS, &limits);
    Ok(match old {
        Some(_) => Page::asking(format!("The vhost {}", quoted(visit.name())), form, Url::named("vhost", visit.name())),
        None => Page::asking("New vhost", form, Section::Vhosts.url()),
    })
}

async fn set(visit: Visit) -> Result<Done> {
    let (Visit { api, caller, form, .. }, name) = (&visit, visit.either("name"));
    caller.require(Tag::Administrator)?;
    let (old, wanted) = (limits_of(&visit, name).ok(), limits::read(&visit, Limit::OF_VHOSTS)?);
    if old.is_some() && !visit.query.has("name") {
        return Err(Error::bad_request(format_args!("there is a vhost {} already", quoted(name))));
    }
    let new = NewVhost {
        description: Some(form.text("description").to_owned()),
        tags: Some(form.words("tags")),
        default_queue_type: form.given("type").map(str::to_owned),
        ..NewVhost::default()
    };
    api.put_vhost(caller, name, new).await?;
    limits::save(&visit, Limited::Vhost(name.to_owned()), wanted, &old.unwrap_or_default()).await?;
    Ok(Done::new(Url::named("vhost", name), format!("The vhost {} has been saved.", quoted(name))))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    let it = visit.api.vhost(&visit.caller, visit.name()).await?;
    let messages = if it.uncounted_queues > 0 {
        "their messages".to_owned()
    } else {
        text::counted(it.depth.messages(), "message")
    };
    let warning = format!(
        "{} is deleted for good, with all its exchanges and queues and {messages}. Its connections are closed.",
        quoted(&it.name)
    );
    Ok(Page::asking(
        "Delete this vhost?",
        visit.new_form("Delete vhost").warning(warning),
        Url::named("vhost", &it.name),
    ))
}

async fn delete(visit: Visit) -> Result<Done> {
    visit.api.delete_vhost(&visit.caller, visit.name()).await?;
    Ok(Done::new(Section::Vhosts.url(), format!("The vhost {} has been deleted.", quoted(visit.name()))))
}
