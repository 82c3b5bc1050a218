//! The list of queues, and making, purging and deleting one.

use warren_management::{DeleteQueue, NewQueue, QueueView, Result};
use warren_show::json::Object;
use warren_show::text;

use super::list::List;
use super::pairs_field;
use crate::show::{self, quoted};
use crate::ui::{Cell, Column, Field, Page, Section, Tone};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("queues", list).command("queue/new", ask_new, create).command("queue/purge", ask_purge, purge).command(
        "queue/delete",
        ask_delete,
        delete,
    )
}

/// What sets a queue apart from a plain durable one.
pub(super) fn features(queue: &QueueView) -> Cell {
    let has = |key: &str| {
        queue.arguments.contains_key(&format!("x-{key}")) || queue.effective_policy_definition.contains_key(key)
    };
    Cell::flags([
        (queue.kind != "classic", queue.kind),
        (!queue.durable && !queue.exclusive, "transient"),
        (queue.exclusive, "exclusive"),
        (queue.auto_delete, "auto-delete"),
        (has("message-ttl"), "TTL"),
        (has("expires"), "expires"),
        (has("max-length") || has("max-length-bytes"), "limit"),
        (has("dead-letter-exchange"), "DLX"),
        (has("max-priority"), "priorities"),
        (has("single-active-consumer"), "single active"),
        (queue.policy.is_some() || queue.operator_policy.is_some(), "policy"),
    ])
}

async fn list(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?;
    let queues = visit.api.queues(&visit.caller, list.vhost, &list.query).await?;
    let columns = [
        Column::text("Name").by("name"),
        Column::text("Vhost").by("vhost"),
        Column::text("Features"),
        Column::text("Node"),
        Column::number("Ready").by("messages_ready"),
        Column::number("Unacked").by("messages_unacknowledged"),
        Column::number("Consumers").by("consumers"),
        Column::number("Published").by("message_stats.publish_details.rate"),
        Column::number("Delivered").by("message_stats.deliver_get_details.rate"),
    ];
    let row = |queue: QueueView| {
        let counts = queue.counts.as_ref();
        let rates = counts.filter(|counts| counts.stale_since.is_none()).map(|counts| counts.message_stats.rates);
        [
            show::queue(&queue.vhost, &queue.name).and((queue.state == "down").then(|| Cell::badge("down", Tone::Bad))),
            Cell::text(&queue.vhost),
            features(&queue),
            Cell::text(&queue.node),
            Cell::known(counts, |it| it.depth.ready),
            Cell::known(counts, |it| it.depth.unacked),
            Cell::known(counts, |it| u64::from(it.consumers)),
            Cell::known(rates, |it| show::rate(it.published)),
            Cell::known(rates, |it| show::rate(it.handed_out())),
        ]
    };
    Ok(list.page("Queues", queues, columns, row)?.action(list.adding("New queue", "queue/new")))
}

async fn ask_new(visit: Visit) -> Result<Page> {
    let form = visit
        .new_form("Create queue")
        .with(Field::text("name", "Name").required())
        .with(visit.vhost_field()?)
        .with(Field::select("type", "Type", ["classic", "quorum"]).or_none("The vhost's default").half())
        .with(Field::check("durable", "Durable", true).hint("It survives a restart.").half())
        .with(Field::check("auto_delete", "Auto-delete", false).hint("It goes with its last consumer.").half())
        .with(Field::number("x-message-ttl", "Message TTL").example("Milliseconds"))
        .with(Field::number("x-max-length", "Maximum length").example("Messages"))
        .with(Field::text("x-dead-letter-exchange", "Dead-letter exchange").half())
        .with(Field::text("x-dead-letter-routing-key", "Dead-letter routing key").half())
        .with(pairs_field("arguments", "Other arguments", "x-overflow = reject-publish"));
    Ok(Page::asking("New queue", form, Section::Queues.url()))
}

async fn create(Visit { api, caller, form, .. }: Visit) -> Result<Done> {
    let mut arguments = Object::new();
    arguments.extend(form.given("type").map(|kind| ("x-queue-type".to_owned(), kind.into())));
    for name in ["x-message-ttl", "x-max-length"] {
        arguments.extend(form.number::<i64>(name)?.map(|number| (name.to_owned(), number.into())));
    }
    for name in ["x-dead-letter-exchange", "x-dead-letter-routing-key"] {
        arguments.extend(form.given(name).map(|text| (name.to_owned(), text.into())));
    }
    arguments.extend(form.pairs("arguments")?);
    let (vhost, name) = (form.text("vhost"), form.text("name"));
    let new = NewQueue { durable: form.has("durable"), auto_delete: form.has("auto_delete"), arguments };
    let outcome = super::declared(api.declare_queue(&caller, vhost, name, &new).await?);
    Ok(Done::new(Url::within("queue", vhost, name), format!("The queue {} {outcome}.", quoted(name))))
}

async fn ask_purge(visit: Visit) -> Result<Page> {
    let queue = visit.api.queue(&visit.caller, visit.vhost(), visit.name()).await?;
    let now = queue.counts.map(|it| format!(" It has {} now.", text::count(it.depth.ready))).unwrap_or_default();
    let warning =
        format!("Every ready message in {} is dropped for good.{now} Unacked messages stay.", quoted(&queue.name));
    Ok(Page::asking("Purge this queue?", visit.new_form("Purge").warning(warning), visit.beside("queue")))
}

async fn purge(visit: Visit) -> Result<Done> {
    let purged = visit.api.purge_queue(&visit.caller, visit.vhost(), visit.name()).await?;
    Ok(Done::new(visit.beside("queue"), format!("Purged {}.", text::counted(purged.into(), "message"))))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    let queue = visit.api.queue(&visit.caller, visit.vhost(), visit.name()).await?;
    let contents = queue.counts.map_or("its messages".to_owned(), |it| text::counted(it.depth.messages(), "message"));
    let warning = format!(
        "{} is deleted for good, with {contents} and its bindings. Its consumers are cancelled.",
        quoted(&queue.name)
    );
    Ok(Page::asking("Delete this queue?", visit.new_form("Delete queue").warning(warning), visit.beside("queue")))
}

async fn delete(visit: Visit) -> Result<Done> {
    visit.api.delete_queue(&visit.caller, visit.vhost(), visit.name(), DeleteQueue::default()).await?;
    Ok(Done::new(Section::Queues.url(), format!("The queue {} has been deleted.", quoted(visit.name()))))
}
