//! One connection, and one channel.

use warren_management::{ClientsOf, Result, Tag};
use warren_runtime::now;
use warren_show::text;

use super::clients::{CHANNEL_COLUMNS, channel_row, consumers_card, mode, peer, prefetch, state};
use super::list::{excerpt, excerpt_card};
use crate::show::{self, quoted};
use crate::ui::{Action, Card, Cell, Facts, Field, Page, Section, Table};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("connection", connection).page("channel", channel).command("connection/close", ask_close, close)
}

async fn connection(visit: Visit) -> Result<Page> {
    let (Visit { api, caller, .. }, name, start) = (&visit, visit.name(), excerpt());
    let (it, channels) =
        tokio::try_join!(api.connection(caller, name), api.channels(caller, ClientsOf::Connection(name), &start))?;
    let can_close = it.user == caller.name() || caller.has(Tag::Administrator);
    let figures = Facts::figures()
        .with("From client", text::byte_rate(it.octets.rates.received))
        .with("To client", text::byte_rate(it.octets.rates.sent))
        .with("Received", text::size(it.octets.counts.received))
        .with("Sent", text::size(it.octets.counts.sent))
        .with("Waiting to be sent", text::size(it.send_pend));
    let tls = it
        .ssl_protocol
        .map_or(Cell::quiet("none"), |protocol| Cell::text(protocol).and(it.ssl_cipher.map(Cell::quiet)));
    let facts = Facts::list()
        .with("User", Cell::text(it.user).and(Cell::quiet(format!("by {}", it.auth_mechanism))))
        .with("Vhost", it.vhost)
        .with("Node", visit.node(&it.node))
        .with("Connected", show::ago(it.connected_at, now()))
        .with("Encryption", tls)
        .with("Certificate", it.peer_cert_subject)
        .with("Issuer", it.peer_cert_issuer)
        .with("Heartbeat", if it.timeout == 0 { Cell::quiet("off") } else { format!("{} s", it.timeout).into() })
        .with("Largest frame", text::size(it.frame_max.into()))
        .with("Channel limit", u64::from(it.channel_max));
    let client = it.client_properties.iter().fold(Facts::list(), |facts, (name, value)| {
        let shown = match value {
            serde_json::Value::String(text) => Cell::text(text),
            serde_json::Value::Object(inner) => show::pairs(inner),
            other => Cell::code(other.to_string()),
        };
        facts.with(text::line(name), shown)
    });
    let card = excerpt_card("Channels", channels.filtered_count, Section::Channels.url().with("search", name));
    let table = Table::new(CHANNEL_COLUMNS, channels.items.map(channel_row)).without("Vhost").without("User");
    Ok(Page::live(it.user_provided_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(peer(name)))
        .about(state(it.state).and(Cell::code(name)))
        .action(can_close.then(|| Action::destroy("Close", Url::named("connection/close", name))))
        .with(Card::of(figures))
        .with(Card::new("Details").with(facts).half())
        .with(Card::new("What the client says of itself").with(client).half())
        .with(card.with(table.or_say("No channel is open."))))
}

async fn channel(visit: Visit) -> Result<Page> {
    let mut it = visit.api.channel(&visit.caller, visit.name()).await?;
    let (connection, rates) = (&it.connection_details.name, it.message_stats.rates);
    let figures = Facts::figures()
        .with("Published", text::rate(rates.published))
        .with("Confirmed", text::rate(rates.confirmed))
        .with("Delivered", text::rate(rates.handed_out()))
        .with("Acked", text::rate(rates.acked))
        .with("Unconfirmed", text::count(it.messages_unconfirmed))
        .with("Unacked", text::count(it.messages_unacknowledged));
    let uncommitted = || {
        format!(
            "{} and {}",
            text::counted(it.messages_uncommitted, "message"),
            text::counted(it.acks_uncommitted, "ack")
        )
    };
    let facts = Facts::list()
        .with("Connection", Cell::link(connection, Url::named("connection", connection)))
        .with("User", it.user.as_str())
        .with("Vhost", it.vhost.as_str())
        .with("Node", visit.node(&it.node))
        .with("Prefetch", prefetch(it.prefetch_count))
        .with("Shared prefetch", prefetch(it.global_prefetch_count))
        .with("Uncommitted", it.transactional.then(uncommitted))
        .with("Returned", it.message_stats.counts.returned);
    let page =
        Page::live(format!("Channel {} of {}", it.number, peer(connection))).about(state(it.state).and(mode(&it)));
    let consumers = consumers_card(
        it.consumer_details.take().unwrap_or_default(),
        Section::Consumers.url().with("vhost", &it.vhost),
        "Channel",
    );
    Ok(page.with(Card::of(figures)).with(Card::new("Details").with(facts)).with(consumers))
}

async fn ask_close(visit: Visit) -> Result<Page> {
    let it = visit.api.connection(&visit.caller, visit.name()).await?;
    let warning = format!(
        "The client at {}, logged in as {}, is disconnected. Its unacked messages are requeued, and its exclusive queues deleted.",
        peer(&it.name),
        quoted(&it.user)
    );
    let form = visit
        .new_form("Close connection")
        .warning(warning)
        .with(Field::text("reason", "What to tell the client").value("Closed from the console"));
    Ok(Page::asking("Close this connection?", form, Url::named("connection", visit.name())))
}

async fn close(visit: Visit) -> Result<Done> {
    visit.api.close_connection(&visit.caller, visit.name(), visit.form.text("reason")).await?;
    Ok(Done::new(
        Section::Connections.url(),
        format!("The connection from {} has been closed.", text::line(peer(visit.name()))),
    ))
}
