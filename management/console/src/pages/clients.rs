//! The lists of connections, channels and consumers.

use warren_management::{ChannelView, ClientsOf, ConnectionView, ConsumerView, Result};
use warren_runtime::now;
use warren_show::text;

use super::list::{EXCERPT_SIZE, List, excerpt_card};
use crate::show;
use crate::ui::{Card, Cell, Column, Page, Table, Tone};
use crate::url::Url;
use crate::web::{Routes, Visit};

pub(super) const CHANNEL_COLUMNS: [Column; 10] = [
    Column::text("Channel").by("name"),
    Column::text("Vhost").by("vhost"),
    Column::text("User").by("user"),
    Column::text("Mode"),
    Column::number("Consumers").by("consumer_count"),
    Column::number("Prefetch").by("prefetch_count"),
    Column::number("Unacked").by("messages_unacknowledged"),
    Column::number("Unconfirmed").by("messages_unconfirmed"),
    Column::number("Published").by("message_stats.publish_details.rate"),
    Column::number("Delivered").by("message_stats.deliver_get_details.rate"),
];

const CONSUMER_COLUMNS: [Column; 8] = [
    Column::text("Queue").by("queue.name"),
    Column::text("Vhost").by("queue.vhost"),
    Column::text("Tag").by("consumer_tag"),
    Column::text("Channel").by("channel_details.name"),
    Column::text("State").by("activity_status"),
    Column::text("Features"),
    Column::number("Prefetch").by("prefetch_count"),
    Column::number("Unacked").by("messages_unacknowledged"),
];

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("connections", connections).page("channels", channels).page("consumers", consumers)
}

pub(super) fn state(name: &str) -> Cell {
    Cell::state(
        name,
        match name {
            "running" => Tone::Good,
            "blocked" => Tone::Warn,
            _ => Tone::Plain,
        },
    )
}

/// The client's end of a connection, which is the part of its name that differs.
pub(super) fn peer(connection: &str) -> &str {
    connection.split(" -> ").next().unwrap_or(connection)
}

fn channel_link(name: &str, number: u16) -> Cell {
    Cell::link(format!("{} ({number})", peer(name)), Url::named("channel", name))
}

pub(super) fn prefetch(count: u32) -> Cell {
    if count == 0 { Cell::quiet("no limit") } else { u64::from(count).into() }
}

async fn connections(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?;
    let connections =
        visit.api.connections(&visit.caller, list.vhost.map_or(ClientsOf::All, ClientsOf::Vhost), &list.query).await?;
    let columns = [
        Column::text("Client").by("name"),
        Column::text("Vhost").by("vhost"),
        Column::text("User").by("user"),
        Column::text("Node").by("node"),
        Column::text("State").by("state"),
        Column::number("Channels").by("channels"),
        Column::number("From client").by("recv_oct_details.rate"),
        Column::number("To client").by("send_oct_details.rate"),
        Column::number("Connected").by("connected_at"),
    ];
    let row = |it: ConnectionView| {
        let name = Cell::link(peer(&it.name), Url::named("connection", &it.name));
        [
            name.and(it.user_provided_name.map(Cell::quiet)).and(Cell::flags([(it.ssl, "TLS")])),
            it.vhost.into(),
            it.user.into(),
            it.node.into(),
            state(it.state),
            u64::from(it.channels).into(),
            text::byte_rate(it.octets.rates.received).into(),
            text::byte_rate(it.octets.rates.sent).into(),
            show::ago(it.connected_at, now()).into(),
        ]
    };
    list.page("Connections", connections, columns, row)
}

pub(super) fn mode(channel: &ChannelView) -> Cell {
    Cell::flags([(channel.confirm, "confirms"), (channel.transactional, "transactions")])
}

pub(super) fn channel_row(it: ChannelView) -> [Cell; 10] {
    [
        channel_link(&it.name, it.number),
        Cell::text(&it.vhost),
        Cell::text(&it.user),
        mode(&it),
        u64::from(it.consumer_count).into(),
        prefetch(it.prefetch_count),
        it.messages_unacknowledged.into(),
        it.messages_unconfirmed.into(),
        show::rate(it.message_stats.rates.published),
        show::rate(it.message_stats.rates.handed_out()),
    ]
}

async fn channels(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?;
    let channels =
        visit.api.channels(&visit.caller, list.vhost.map_or(ClientsOf::All, ClientsOf::Vhost), &list.query).await?;
    list.page("Channels", channels, CHANNEL_COLUMNS, channel_row)
}

fn consumer_row(it: ConsumerView) -> [Cell; 8] {
    let flags = [
        (!it.ack_required, "no-ack"),
        (it.exclusive, "exclusive"),
        (it.activity_status == "single_active", "single active"),
    ];
    [
        show::queue(&it.queue.vhost, &it.queue.name),
        it.queue.vhost.into(),
        Cell::code(&it.consumer_tag),
        channel_link(&it.channel_details.name, it.channel_details.number),
        if it.active { Cell::state("active", Tone::Good) } else { Cell::state("waiting", Tone::Plain) },
        Cell::flags(flags).and(show::pairs(&it.arguments)),
        prefetch(it.prefetch_count),
        it.messages_unacknowledged.into(),
    ]
}

async fn consumers(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?;
    let consumers = visit.api.consumers(&visit.caller, list.vhost, &list.query).await?;
    list.page("Consumers", consumers, CONSUMER_COLUMNS, consumer_row)
}

/// The consumers of a queue or a channel, without the column that would name that `owner`.
pub(super) fn consumers_card(consumers: Vec<ConsumerView>, rest: Url, owner: &str) -> Card {
    let card = excerpt_card("Consumers", consumers.len(), rest);
    let table = Table::new(CONSUMER_COLUMNS, consumers.into_iter().take(EXCERPT_SIZE).map(consumer_row));
    card.with(table.without("Vhost").without(owner).without_empty("Features").or_say("There are no consumers."))
}
