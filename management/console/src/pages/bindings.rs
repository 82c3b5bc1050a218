//! Bindings.

use warren_management::{BindingEnds, BindingView, BindingsOf, DestinationType, Listing, NewBinding, Result};

use super::list::List;
use super::pairs_field;
use crate::show::{self, quoted};
use crate::ui::{Action, Cell, Column, Field, Page, Section, Table, Tone};
use crate::url::Url;
use crate::web::{Done, Params, Routes, Visit};

const COLUMNS: [Column; 6] = [
    Column::text("From").by("source"),
    Column::text("Routing key").by("routing_key"),
    Column::text("To").by("destination"),
    Column::text("Vhost").by("vhost"),
    Column::text("Arguments"),
    Column::ACTIONS,
];

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("bindings", list).command("binding/new", ask_new, create).command("binding/delete", ask_delete, delete)
}

fn row(visit: &Visit, it: BindingView) -> [Cell; 6] {
    let (kind, to) = match it.destination_type {
        DestinationType::Queue => ("queue", show::queue(&it.vhost, &it.destination)),
        DestinationType::Exchange => {
            ("exchange", show::exchange(&it.vhost, &it.destination).and(Cell::badge("exchange", Tone::Plain)))
        }
    };
    let unbind =
        Url::of("binding/delete").with("vhost", &it.vhost).with("source", &it.source).with(kind, &it.destination);
    let unbind = Action::destroy("Unbind", unbind.with("key", &it.properties_key).with("back", visit.url.as_str()));
    let from = show::exchange(&it.vhost, &it.source);
    [
        from,
        Cell::code(&it.routing_key),
        to,
        Cell::text(&it.vhost),
        show::pairs(&it.arguments),
        (!it.source.is_empty()).then_some(unbind).into(),
    ]
}

/// Bindings on the page of one of their ends.
pub(super) fn table(visit: &Visit, bindings: Listing<BindingView>) -> Table {
    Table::new(COLUMNS, bindings.items.map(|it| row(visit, it))).without("Vhost").without_empty("Arguments")
}

/// The destination that an address names, as `queue=` or `exchange=`.
fn destination(query: &Params) -> Option<(DestinationType, &str)> {
    let kinds = [(DestinationType::Queue, "queue"), (DestinationType::Exchange, "exchange")];
    kinds.into_iter().find(|(_, name)| query.has(name)).map(|(kind, name)| (kind, query.text(name)))
}

async fn list(visit: Visit) -> Result<Page> {
    let (list, source) = (List::new(&visit)?.narrowed_by(&["source", "queue", "exchange"]), visit.query.text("source"));
    let (which, about) = match destination(&visit.query) {
        Some((kind, name)) => (BindingsOf::Destination(kind, name), format!("To {}", quoted(name))),
        None if visit.query.has("source") => {
            (BindingsOf::Source(source), format!("From {}", quoted(show::exchange_name(source))))
        }
        None => {
            (BindingsOf::Declared, "Besides these, the default exchange reaches every queue by its name.".to_owned())
        }
    };
    let bindings = visit.api.bindings(&visit.caller, list.vhost, which, &list.query)?;
    Ok(list
        .page("Bindings", bindings, COLUMNS, |it| row(&visit, it))?
        .about(about)
        .action(list.adding("New binding", "binding/new")))
}

/// What its address gives, the form does not ask for.
async fn ask_new(visit: Visit) -> Result<Page> {
    let (source, to) = (visit.query.given("source"), destination(&visit.query));
    let (what, back) = match (source, to) {
        (Some(source), _) => {
            (format!("From the exchange {}.", quoted(source)), Url::within("exchange", visit.vhost(), source))
        }
        (_, Some((_, name))) => (format!("To the queue {}.", quoted(name)), Url::within("queue", visit.vhost(), name)),
        _ => (String::new(), Section::Bindings.url()),
    };
    let form = visit
        .new_form("Bind")
        .saying(what)
        .with(Some(visit.vhost_field()?).filter(|_| source.is_none() && to.is_none()))
        .with(source.is_none().then(|| Field::text("source", "From exchange").required().half()))
        .with(to.is_none().then(|| Field::select("kind", "To", ["queue", "exchange"]).half()))
        .with(to.is_none().then(|| Field::text("destination", "Named").required().half()))
        .with(
            Field::text("key", "Routing key").hint("For a topic exchange, * stands for one word and # for any number."),
        )
        .with(pairs_field("arguments", "Arguments", "x-match = all"));
    Ok(Page::asking("New binding", form, back))
}

async fn create(visit: Visit) -> Result<Done> {
    let Visit { api, caller, query, form, .. } = &visit;
    let kind = if form.text("kind") == "exchange" { DestinationType::Exchange } else { DestinationType::Queue };
    let (destination_type, to) = destination(query).unwrap_or((kind, form.text("destination")));
    let [vhost, source] = ["vhost", "source"].map(|name| visit.either(name).to_owned());
    let next =
        if query.has("queue") { Url::within("queue", &vhost, to) } else { Url::within("exchange", &vhost, &source) };
    let ends = BindingEnds { vhost, source, destination_type, destination: to.to_owned() };
    api.bind(
        caller,
        &ends,
        &NewBinding { routing_key: form.text("key").to_owned(), arguments: form.pairs("arguments")? },
    )
    .await?;
    Ok(Done::new(next, format!("{} is bound to {}.", quoted(to), quoted(&ends.source))))
}

fn ends(visit: &Visit) -> BindingEnds {
    let (destination_type, to) = destination(&visit.query).unwrap_or((DestinationType::Queue, ""));
    let (vhost, source) = (visit.vhost().to_owned(), visit.query.text("source").to_owned());
    BindingEnds { vhost, source, destination_type, destination: to.to_owned() }
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    let it = visit.api.binding(&visit.caller, &ends(&visit), visit.query.text("key"))?;
    let [from, to, key] = [&it.source, &it.destination, &it.routing_key].map(|name| quoted(name));
    let form = visit.new_form("Unbind").warning(format!("{to} stops getting messages from {from} by the key {key}."));
    Ok(Page::asking("Remove this binding?", form, visit.back().unwrap_or(Section::Bindings.url())))
}

async fn delete(visit: Visit) -> Result<Done> {
    visit.api.unbind(&visit.caller, &ends(&visit), visit.query.text("key")).await?;
    Ok(Done::new(visit.back().unwrap_or(Section::Bindings.url()), "The binding has been removed."))
}
