//! Exchanges, and the route that a key takes from one.

use warren_management::{BindingsOf, DestinationType, ExchangeView, NewExchange, Result};
use warren_show::json::Object;

use super::list::{List, excerpt, excerpt_card};
use super::{bindings, pairs_field, policies};
use crate::show::{self, exchange_name, quoted};
use crate::ui::{Action, Bar, Card, Cell, Column, Facts, Field, Note, Page, Prose, Section, Tone};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("exchanges", list).page("exchange", page).command("exchange/new", ask_new, create).command(
        "exchange/delete",
        ask_delete,
        delete,
    )
}

fn features(exchange: &ExchangeView) -> Cell {
    Cell::flags([
        (!exchange.durable, "transient"),
        (exchange.auto_delete, "auto-delete"),
        (exchange.internal, "internal"),
        (exchange.arguments.contains_key("alternate-exchange"), "alternate"),
        (exchange.policy.is_some(), "policy"),
    ])
}

async fn list(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?;
    let exchanges = visit.api.exchanges(&visit.caller, list.vhost, &list.query).await?;
    let columns = [
        Column::text("Name").by("name"),
        Column::text("Vhost").by("vhost"),
        Column::text("Type").by("type"),
        Column::text("Features"),
        Column::number("Published").by("message_stats.publish_in_details.rate"),
        Column::number("Routed").by("message_stats.publish_out_details.rate"),
    ];
    let row = |it: ExchangeView| {
        let rates = it.message_stats.unwrap_or_default().rates;
        let name = show::exchange(&it.vhost, &it.name);
        [
            name,
            Cell::text(&it.vhost),
            it.kind.into(),
            features(&it),
            show::rate(rates.publish_in),
            show::rate(rates.publish_out),
        ]
    };
    Ok(list.page("Exchanges", exchanges, columns, row)?.action(list.adding("New exchange", "exchange/new")))
}

async fn page(visit: Visit) -> Result<Page> {
    let (Visit { api, caller, query, .. }, vhost, name) = (&visit, visit.vhost(), visit.name());
    let exchange = api.exchange(caller, vhost, name).await?;
    let all = Section::Bindings.url().with("vhost", vhost);
    let leaving = api.bindings(caller, Some(vhost), BindingsOf::Source(name), &excerpt())?;
    let bind = Action::ask("Bind", Url::of("binding/new").with("vhost", vhost).with("source", name));
    let leaving = excerpt_card("Bindings from here", leaving.filtered_count, all.with("source", name))
        .action((!name.is_empty()).then_some(bind))
        .with(bindings::table(&visit, leaving).without("From").or_say("Nothing is bound to this exchange."));
    let reaching =
        api.bindings(caller, Some(vhost), BindingsOf::Destination(DestinationType::Exchange, name), &excerpt())?;
    let reaching = (reaching.filtered_count > 0).then(|| {
        excerpt_card("Bindings to here", reaching.filtered_count, all.with("exchange", name))
            .with(bindings::table(&visit, reaching).without("To"))
    });
    let stats = exchange.message_stats.unwrap_or_default();
    let total = |count, rate| Cell::from(count).and(Cell::quiet("so far, now")).and(show::rate(rate));
    let facts = Facts::list()
        .with("Type", exchange.kind)
        .with("Durable", if exchange.durable { "yes" } else { "no" })
        .with("Arguments", show::pairs(&exchange.arguments))
        .with("Policy", policies::link(vhost, exchange.policy.as_deref()))
        .with("Published", total(stats.counts.publish_in, stats.rates.publish_in))
        .with("Routed", total(stats.counts.publish_out, stats.rates.publish_out));
    let publish =
        visit.beside("exchange/publish").with("key", query.text("key")).with("headers", query.text("headers"));
    let is_built_in = name.is_empty() || name.starts_with("amq.");
    // Explaining a route tries every binding, which is too much to do again at each refresh.
    let title = exchange_name(name);
    let page = if query.has("key") { Page::still(title) } else { Page::live(title) };
    Ok(page
        .about(visit.whereabouts("Exchange").and(features(&exchange)))
        .action((!exchange.internal).then(|| Action::create("Publish", publish)))
        .action((!is_built_in).then(|| Action::destroy("Delete", visit.beside("exchange/delete"))))
        .with(Card::new("Details").with(facts))
        .with(route(&visit).await)
        .with(leaving)
        .with_all(reaching))
}

async fn route(visit: &Visit) -> Card {
    let query = &visit.query;
    let fields = vec![
        Field::hidden("vhost", visit.vhost()),
        Field::hidden("name", visit.name()),
        Field::text("key", "Routing key").value(query.text("key")),
        Field::area("headers", "Headers", 1).value(query.text("headers").trim_end()).example("name = value"),
    ];
    let card = Card::new("Route").with(Bar { page: visit.url.clone(), fields, submit: "Show the route" });
    if !query.has("key") {
        return card.with(Prose("See where a message would go, and why. Nothing is published."));
    }
    let explained = async {
        let properties = Object::from_iter([("headers".to_owned(), query.pairs("headers")?.into())]);
        visit.api.explain_route(&visit.caller, visit.vhost(), visit.name(), query.text("key"), &properties).await
    };
    match explained.await {
        Ok(explanation) => {
            let (tone, lead) = if explanation.routed { (Tone::Good, "Routed.") } else { (Tone::Warn, "Not routed.") };
            let card = show::route::draw(visit.vhost(), &explanation).into_iter().fold(card, Card::with);
            card.with(Note::new(tone, lead, warren_show::text::line(&explanation.verdict)))
        }
        Err(error) => card.with(Note::new(Tone::Bad, "Refused:", error.reason)),
    }
}

async fn ask_new(visit: Visit) -> Result<Page> {
    let form = visit
        .new_form("Create exchange")
        .with(Field::text("name", "Name").required())
        .with(visit.vhost_field()?)
        .with(Field::select("type", "Type", ["direct", "topic", "fanout", "headers", "x-consistent-hash"]).half())
        .with(Field::check("durable", "Durable", true).hint("It survives a restart.").half())
        .with(Field::check("auto_delete", "Auto-delete", false).hint("It goes with its last binding.").half())
        .with(Field::check("internal", "Internal", false).hint("Only other exchanges may send to it."))
        .with(pairs_field("arguments", "Arguments", "alternate-exchange = unrouted"));
    Ok(Page::asking("New exchange", form, Section::Exchanges.url()))
}

async fn create(Visit { api, caller, form, .. }: Visit) -> Result<Done> {
    let (vhost, name) = (form.text("vhost"), form.text("name"));
    let [durable, auto_delete, internal] = ["durable", "auto_delete", "internal"].map(|flag| form.has(flag));
    let new = NewExchange {
        kind: form.given("type").map(str::to_owned),
        durable,
        auto_delete,
        internal,
        arguments: form.pairs("arguments")?,
    };
    let outcome = super::declared(api.declare_exchange(&caller, vhost, name, &new).await?);
    Ok(Done::new(Url::within("exchange", vhost, name), format!("The exchange {} {outcome}.", quoted(name))))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    visit.api.find_exchange(&visit.caller, visit.vhost(), visit.name())?;
    let warning = format!(
        "{} is deleted with its bindings, and publishing to it then fails. Queues keep their messages.",
        quoted(visit.name())
    );
    Ok(Page::asking(
        "Delete this exchange?",
        visit.new_form("Delete exchange").warning(warning),
        visit.beside("exchange"),
    ))
}

async fn delete(visit: Visit) -> Result<Done> {
    visit.api.delete_exchange(&visit.caller, visit.vhost(), visit.name(), false).await?;
    Ok(Done::new(Section::Exchanges.url(), format!("The exchange {} has been deleted.", quoted(visit.name()))))
}
