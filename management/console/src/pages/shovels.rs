//! Lasting shovels.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use warren_management::{Error, Result, ShovelView, Tag};
use warren_show::json::Object;

use super::list::List;
use super::pairs_field;
use crate::show::{self, quoted};
use crate::ui::{Action, Cell, Column, Field, Page, Section, Tone};
use crate::url::Url;
use crate::web::{Done, Params, Routes, Visit};

/// For each end, the keys that have a field of their own, and their labels. The first is the URI.
const ENDS: [[(&str, &str); 4]; 2] = [
    [
        ("src-uri", "From"),
        ("src-queue", "Source queue"),
        ("src-exchange", "Or source exchange"),
        ("src-exchange-key", "With binding key"),
    ],
    [
        ("dest-uri", "To"),
        ("dest-queue", "Destination queue"),
        ("dest-exchange", "Or destination exchange"),
        ("dest-exchange-key", "With routing key"),
    ],
];

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .page("shovels", list)
        .command("shovel/set", ask_set, set)
        .command("shovel/restart", ask_restart, restart)
        .command("shovel/delete", ask_delete, delete)
}

async fn list(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?;
    let shovels = visit.api.shovels(&visit.caller, list.vhost, &list.query).await?;
    let columns = [
        Column::text("Name").by("name"),
        Column::text("Vhost").by("vhost"),
        Column::text("State").by("state"),
        Column::text("From"),
        Column::text("To"),
        Column::number("Moved").by("forwarded"),
        Column::text("Node").by("node"),
        Column::ACTIONS,
    ];
    let row = |it: ShovelView| {
        let [edit, restart, delete] =
            ["shovel/set", "shovel/restart", "shovel/delete"].map(|form| Url::within(form, &it.vhost, &it.name));
        let actions = [Action::ask("Edit", edit), Action::ask("Restart", restart), Action::destroy("Delete", delete)];
        [
            Cell::text(&it.name).and(it.owner.as_ref().map(|owner| Cell::remark(format!("acts as {owner}")))),
            Cell::text(&it.vhost),
            state(&it),
            end(&it, "src", it.local_vhosts[0].as_deref()),
            end(&it, "dest", it.local_vhosts[1].as_deref()),
            Cell::known(it.counts.as_ref(), |counts| counts.forwarded),
            visit.node(&it.node),
            actions.into_iter().map(|action| Cell::from(visit.offer(Tag::Policymaker, action))).collect(),
        ]
    };
    let page = list.page("Shovels", shovels, columns, row)?;
    Ok(page
        .about("Each moves messages from a queue or an exchange to another, here or on another broker.")
        .action(visit.offer(Tag::Policymaker, list.adding("New shovel", "shovel/set"))))
}

fn state(shovel: &ShovelView) -> Cell {
    let tone = match shovel.state {
        "running" => Tone::Good,
        "starting" => Tone::Warn,
        _ => Tone::Bad,
    };
    let counts = shovel.counts.as_ref();
    let refused =
        counts.filter(|it| it.refused > 0).map(|it| Cell::badge(format!("{} refused", it.refused), Tone::Warn));
    let left = counts.and_then(|it| it.remaining_unacked.as_u64()).map(|left| Cell::quiet(format!("{left} to go")));
    Cell::state(shovel.state, tone).and(refused).and(left).and(shovel.reason.as_ref().map(Cell::remark))
}

fn end(shovel: &ShovelView, side: &str, local_vhost: Option<&str>) -> Cell {
    let field = |key| shovel.ends.get(&format!("{side}_{key}")).map(String::as_str);
    let exchange = field("exchange").map(|name| Cell::text(show::exchange_name(name)).and(Cell::remark("exchange")));
    let place = match local_vhost {
        Some(vhost) if vhost == shovel.vhost => None,
        Some(vhost) => Some(Cell::remark(format!("in vhost {}", quoted(vhost)))),
        None => field("uri").map(Cell::remark),
    };
    Cell::from(field("queue"))
        .and(exchange)
        .and(field("exchange_key").map(|key| Cell::remark(format!("key {}", quoted(key)))))
        .and(place)
}

async fn ask_set(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Policymaker)?;
    let old = visit.query.given("name").map(|name| visit.api.shovel(&visit.caller, visit.vhost(), name)).transpose()?;
    let mut rest = old.as_ref().and_then(|old| old.value.as_object()).cloned().unwrap_or_default();
    let mut form = visit
        .new_form("Save shovel")
        .saying("It will act with your permissions, and stop if you lose them.")
        .with(old.is_none().then(|| Field::text("name", "Name").required().half()))
        .with(Some(visit.vhost_field()?).filter(|_| old.is_none()));
    for [(key, label), names @ ..] in ENDS {
        let elsewhere = Some(take_text(&mut rest, key)).filter(|uri| *uri != local_uri(visit.vhost()));
        let uri = Field::text(key, label).value(elsewhere.unwrap_or_default()).example("This vhost");
        form = form.with(uri.hint("amqp://USER:PASSWORD@HOST/VHOST, or amqp:///VHOST for another vhost here."));
        let [queue, exchange, key] = names.map(|(key, label)| Field::text(key, label).value(take_text(&mut rest, key)));
        form = form.with(queue).with(exchange.half()).with(key.half());
    }
    let more = pairs_field("settings", "More settings", "src-delete-after = queue-length");
    let title = old.map_or_else(|| "New shovel".to_owned(), |old| format!("The shovel {}", quoted(&old.name)));
    Ok(Page::asking(title, form.with(more.value(Params::write_pairs(&rest))), Section::Shovels.url()))
}

/// What a field could not give back as it is, such as an empty name or a list, stays among the other settings.
fn take_text(settings: &mut Object, key: &str) -> String {
    let fits = |text: &&str| !text.is_empty() && !text.contains(char::is_control);
    let text = settings.get(key).and_then(Json::as_str).filter(fits).map(String::from);
    text.inspect(|_| _ = settings.remove(key)).unwrap_or_default()
}

async fn set(visit: Visit) -> Result<Done> {
    let (form, vhost, name) = (&visit.form, visit.either("vhost"), visit.either("name"));
    visit.caller.require(Tag::Policymaker)?;
    if !visit.query.has("name") && visit.api.shovel(&visit.caller, vhost, name).is_ok() {
        return Err(Error::bad_request(format_args!("the shovel {} exists already", quoted(name))));
    }
    let mut value = form.pairs("settings")?;
    for [(uri, _), names @ ..] in ENDS {
        value.extend(form.given(uri).map(|text| (uri.to_owned(), text.trim().into())));
        value.entry(uri).or_insert(local_uri(vhost).into());
        value.extend(names.iter().filter_map(|&(key, _)| Some((key.to_owned(), form.given(key)?.into()))));
    }
    visit.api.put_shovel(&visit.caller, vhost, name, value.into()).await?;
    Ok(done(name, "has been saved"))
}

/// What an empty field for a URI stands for.
fn local_uri(vhost: &str) -> String {
    format!("amqp:///{}", utf8_percent_encode(vhost, NON_ALPHANUMERIC))
}

fn done(name: &str, what: &str) -> Done {
    Done::new(Section::Shovels.url(), format!("The shovel {} {what}.", quoted(name)))
}

/// Asks before a shovel is interrupted.
fn ask(visit: &Visit, title: &str, submit: &'static str, what: &str) -> Result<Page> {
    visit.caller.require(Tag::Policymaker)?;
    let shovel = visit.api.shovel(&visit.caller, visit.vhost(), visit.name())?;
    let gap = if shovel.value.get("src-exchange").is_some() {
        " It misses what its exchange gets while it is stopped."
    } else {
        ""
    };
    let form =
        visit.new_form(submit).warning(format!("{} settles what it has in flight, {what}.{gap}", quoted(&shovel.name)));
    Ok(Page::asking(title, form, Section::Shovels.url()))
}

async fn ask_restart(visit: Visit) -> Result<Page> {
    ask(&visit, "Restart this shovel?", "Restart shovel", "and connects again")
}

async fn restart(visit: Visit) -> Result<Done> {
    visit.api.restart_shovel(&visit.caller, visit.vhost(), visit.name()).await?;
    Ok(done(visit.name(), "is restarting"))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    ask(&visit, "Delete this shovel?", "Delete shovel", "and stops for good")
}

async fn delete(visit: Visit) -> Result<Done> {
    visit.api.delete_parameter(&visit.caller, "shovel", visit.vhost(), visit.name()).await?;
    Ok(done(visit.name(), "has been deleted"))
}
