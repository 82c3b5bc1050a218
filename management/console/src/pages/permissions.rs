//! Permissions and topic permissions.

use warren_management::{Grants, ListQuery, PermissionView, Result, Tag, TopicPermissionView};

use super::list::{List, excerpt, excerpt_card};
use crate::show::{self, quoted};
use crate::ui::{Action, Card, Cell, Column, Field, Page, Section, Table};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

const USER: Column = Column::text("User").by("user");
const VHOST: Column = Column::text("Vhost").by("vhost");
const COLUMNS: [Column; 6] =
    [USER, VHOST, Column::text("Configure"), Column::text("Write"), Column::text("Read"), Column::ACTIONS];
const TOPIC_COLUMNS: [Column; 6] = [
    USER,
    VHOST,
    Column::text("Exchange").by("exchange"),
    Column::text("Write"),
    Column::text("Read"),
    Column::ACTIONS,
];

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("permissions", list).command("permission/set", ask_set, set).command(
        "permission/delete",
        ask_delete,
        delete,
    )
}

/// An empty pattern allows nothing.
fn pattern(text: &str) -> Cell {
    if text.is_empty() { Cell::quiet("nothing") } else { Cell::code(text) }
}

/// A row of either kind. `topic` is the exchange, for a topic permission.
fn row(visit: &Visit, user: &str, vhost: &str, topic: Option<&str>, [a, b, c]: [Cell; 3]) -> [Cell; 6] {
    let form = |page| {
        let url = Url::of(page).with("user", user).with("vhost", vhost).with("back", visit.url.as_str());
        topic.map_or(url.clone(), |exchange| url.with("topic", "").with("exchange", exchange))
    };
    let actions = Cell::from(Action::ask("Edit", form("permission/set")))
        .and(Action::destroy("Revoke", form("permission/delete")));
    [Cell::link(user, Url::named("user", user)), Cell::link(vhost, Url::named("vhost", vhost)), a, b, c, actions]
}

fn plain_row(visit: &Visit, it: PermissionView) -> [Cell; 6] {
    row(visit, &it.user, &it.vhost, None, [&it.configure, &it.write, &it.read].map(|text| pattern(text)))
}

fn topic_row(visit: &Visit, it: TopicPermissionView) -> [Cell; 6] {
    row(
        visit,
        &it.user,
        &it.vhost,
        Some(&it.exchange),
        [show::exchange(&it.vhost, &it.exchange), pattern(&it.write), pattern(&it.read)],
    )
}

/// Both kinds, for the page of a `"user"` or a `"vhost"`.
pub(super) fn cards(visit: &Visit, owner: &'static str) -> Result<[Card; 2]> {
    let (Visit { api, caller, .. }, name) = (visit, Some(visit.name()));
    let (grants, column) = if owner == "user" {
        (Grants { user: name, vhost: None }, "User")
    } else {
        (Grants { vhost: name, user: None }, "Vhost")
    };
    let (plain, topics) =
        (api.permissions(caller, grants, &excerpt())?, api.topic_permissions(caller, grants, &excerpt())?);
    let rest = Section::Permissions.url().with(owner, visit.name());
    let add = Url::of("permission/set").with(owner, visit.name()).with("back", visit.url.as_str());
    let none = if owner == "user" { "This user may enter no vhost." } else { "Nobody may enter this vhost." };
    Ok([
        excerpt_card("Permissions", plain.filtered_count, rest.clone())
            .action(Action::ask("Grant", add.clone()))
            .with(Table::new(COLUMNS, plain.items.map(|it| plain_row(visit, it))).without(column).or_say(none)),
        excerpt_card("Topic permissions", topics.filtered_count, rest.with("topic", ""))
            .action(Action::ask("Restrict", add.with("topic", "")))
            .with(
                Table::new(TOPIC_COLUMNS, topics.items.map(|it| topic_row(visit, it)))
                    .without(column)
                    .or_say("None, so any routing key is allowed."),
            ),
    ])
}

async fn list(visit: Visit) -> Result<Page> {
    let (Visit { api, caller, query, .. }, list) =
        (&visit, List::new(&visit)?.narrowed_by(&["user"]).keeping(&["topic"]));
    let (grants, all) = (Grants { vhost: list.vhost, user: query.given("user") }, Section::Permissions.url());
    let add = Url::of("permission/set").with("back", visit.url.as_str());
    Ok(if query.has("topic") {
        list.page("Topic permissions", api.topic_permissions(caller, grants, &list.query)?, TOPIC_COLUMNS, |it| {
            topic_row(&visit, it)
        })?
        .about("The routing keys that a user may publish and bind with, on a topic exchange.")
        .action(Action::go("Ordinary permissions", all))
        .action(Action::create("Restrict", add.with("topic", "")))
    } else {
        list.page("Permissions", api.permissions(caller, grants, &list.query)?, COLUMNS, |it| plain_row(&visit, it))?
            .about("The names that a user may use in a vhost, as regular expressions.")
            .action(Action::go("Topic permissions", all.with("topic", "")))
            .action(Action::create("Grant", add))
    })
}

/// The patterns for configure, write and read that the address names, if they have been granted.
fn granted(visit: &Visit) -> Result<Option<[String; 3]>> {
    let (Visit { api, caller, query, .. }, all) = (visit, ListQuery::default());
    let grants @ Grants { vhost: Some(_), user: Some(_) } =
        (Grants { vhost: query.given("vhost"), user: query.given("user") })
    else {
        return Ok(None);
    };
    Ok(if query.has("topic") {
        let found = api.topic_permissions(caller, grants, &all)?.items.find(|it| it.exchange == query.text("exchange"));
        found.map(|it| [String::new(), it.write, it.read])
    } else {
        api.permissions(caller, grants, &all)?.items.next().map(|it| [it.configure, it.write, it.read])
    })
}

/// Whom and what the address names, as a phrase.
fn subject(visit: &Visit) -> String {
    let parts = [("for", "user"), ("on", "exchange"), ("in", "vhost")];
    let words =
        parts.into_iter().filter_map(|(word, name)| Some(format!(" {word} {}", quoted(visit.query.given(name)?))));
    format!("{}{}", if visit.query.has("topic") { "Topic permission" } else { "Permission" }, String::from_iter(words))
}

fn back(visit: &Visit) -> Url {
    visit.back().unwrap_or(Section::Permissions.url())
}

async fn ask_set(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Administrator)?;
    let (query, is_topic) = (&visit.query, visit.query.has("topic"));
    let [configure, write, read] = granted(&visit)?.unwrap_or_else(|| [".*"; 3].map(str::to_owned));
    let users = visit.api.users(&visit.caller, &ListQuery::default())?.items.map(|user| user.name);
    let [write_hint, read_hint] = match is_topic {
        true => ["The keys that the user may publish with.", "The keys that the user may bind with."],
        false => {
            ["What the user may publish to, and bind messages into.", "What the user may consume, purge and bind from."]
        }
    };
    let form = visit
        .new_form("Save")
        .saying("Each is a regular expression. An empty one allows nothing.")
        .with((!query.has("user")).then(|| Field::select("user", "User", users).half()))
        .with(Some(visit.vhost_field()?).filter(|_| !query.has("vhost")))
        .with((is_topic && !query.has("exchange")).then(|| Field::text("exchange", "Exchange").required()))
        .with((!is_topic).then(|| {
            Field::text("configure", "Configure").value(configure).hint("What the user may declare and delete.")
        }))
        .with(Field::text("write", "Write").value(write).hint(write_hint))
        .with(Field::text("read", "Read").value(read).hint(read_hint));
    Ok(Page::asking(subject(&visit), form, back(&visit)))
}

async fn set(visit: Visit) -> Result<Done> {
    let (Visit { api, caller, form, .. }, vhost, user) = (&visit, visit.either("vhost"), visit.either("user"));
    let [configure, write, read] = ["configure", "write", "read"].map(|name| form.text(name));
    match visit.query.has("topic") {
        true => api.put_topic_permission(caller, vhost, user, visit.either("exchange"), [write, read]).await?,
        false => api.put_permission(caller, vhost, user, [configure, write, read]).await?,
    };
    Ok(Done::new(back(&visit), format!("The permission for {} in {} has been saved.", quoted(user), quoted(vhost))))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Administrator)?;
    let effect = if visit.query.has("topic") {
        "The user may then use any key there."
    } else {
        "The user may then not enter that vhost."
    };
    let form = visit.new_form("Revoke").warning(format!("{}. {effect}", subject(&visit)));
    Ok(Page::asking("Revoke this permission?", form, back(&visit)))
}

async fn delete(visit: Visit) -> Result<Done> {
    let (Visit { api, caller, query, .. }, vhost) = (&visit, visit.vhost());
    match query.has("topic") {
        true => api.delete_topic_permissions(caller, vhost, query.text("user"), Some(query.text("exchange"))).await?,
        false => api.delete_permission(caller, vhost, query.text("user")).await?,
    }
    Ok(Done::new(back(&visit), "The permission has been revoked."))
}
