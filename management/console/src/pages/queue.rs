//! One queue.

use warren_catalog::Queue;
use warren_management::{BindingsOf, DestinationType, QueueView, Result, Tag};
use warren_observe::Nodes;
use warren_runtime::now;
use warren_show::text;

use super::list::{excerpt, excerpt_card};
use super::{bindings, clients, moves, node, policies, queues};
use crate::show::{self, history};
use crate::ui::{Action, Card, Cell, Column, Facts, Note, Page, Section, Table, Tone};
use crate::url::Url;
use crate::web::{Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("queue", page)
}

async fn page(visit: Visit) -> Result<Page> {
    let (Visit { api, caller, .. }, vhost, name) = (&visit, visit.vhost(), visit.name());
    let (queue, nodes) = tokio::join!(api.queue(caller, vhost, name), api.nodes(caller));
    let (mut queue, nodes, defined) = (queue?, nodes.ok(), api.find_queue(caller, vhost, name)?);

    let bound = api.bindings(caller, Some(vhost), BindingsOf::Destination(DestinationType::Queue, name), &excerpt())?;
    let bind = Url::of("binding/new").with("vhost", vhost).with("queue", name);
    let bindings = excerpt_card(
        "Bindings",
        bound.filtered_count,
        Section::Bindings.url().with("vhost", vhost).with("queue", name),
    )
    .action(Action::ask("Bind", bind))
    .with(bindings::table(&visit, bound).without("To"));
    let consumers = queue.consumer_details.take().unwrap_or_default();
    let consumers =
        clients::consumers_card(consumers, Section::Consumers.url().with("vhost", vhost).with("search", name), "Queue");

    let can_move = defined.moving.is_none() && moves::targets(&visit).len() > 1;
    Ok(Page::live(name)
        .about(visit.whereabouts("Queue").and(queues::features(&queue)))
        .action(Action { tone: Tone::Accent, ..Action::go("Look at messages", visit.beside("queue/messages")) })
        .action(Action::ask(
            "Publish",
            Url::within("exchange/publish", vhost, "").with("key", name).with("back", visit.url.as_str()),
        ))
        .action(Action::ask("Return dead letters", visit.beside("queue/return")))
        .action(visit.offer(Tag::Administrator, Action::ask("Move", visit.beside("queue/move"))).filter(|_| can_move))
        .action(Action::destroy("Purge", visit.beside("queue/purge")))
        .action(Action::destroy("Delete", visit.beside("queue/delete")))
        .with_all(outage(&queue))
        .with_all(moves::progress(&visit, &defined).await)
        .with(figures(&queue))
        .with_all(history::of_queue(&api.queue_history(caller, vhost, name)?, now()))
        .with(settings(&queue))
        .with(replicas(&visit, &queue, &defined, nodes.as_ref()))
        .with(consumers)
        .with(bindings))
}

fn outage(queue: &QueueView) -> Option<Note> {
    let counts = match &queue.counts {
        Some(counts) => format!("These counts are from {}.", show::ago(counts.stale_since?, now())),
        None => "This front has never heard its counts.".to_owned(),
    };
    Some(Note::new(
        Tone::Bad,
        "This queue is down.",
        format!("No node answers for it. It was on {}. {counts}", queue.node),
    ))
}

fn figures(queue: &QueueView) -> Card {
    let counts = queue.counts.as_ref();
    let rates = counts.filter(|counts| counts.stale_since.is_none()).map(|counts| counts.message_stats.rates);
    let figures = Facts::figures()
        .with("Ready", Cell::known(counts, |it| text::count(it.depth.ready)))
        .with("Unacked", Cell::known(counts, |it| text::count(it.depth.unacked)))
        .with("Size", Cell::known(counts, |it| text::size(it.message_bytes)))
        .with("Consumers", Cell::known(counts, |it| text::count(it.consumers.into())))
        .with("Published", Cell::known(rates, |it| text::rate(it.published)))
        .with("Delivered", Cell::known(rates, |it| text::rate(it.handed_out())))
        .with("Redelivered", Cell::known(rates, |it| text::rate(it.redelivered)));
    Card::of(figures)
}

fn settings(queue: &QueueView) -> Card {
    let mut arguments = queue.arguments.clone();
    arguments.remove("x-queue-type");
    let facts = Facts::list()
        .with("Type", queue.kind)
        .with("Durable", if queue.durable { "yes" } else { "no" })
        .with("Delivery limit", queue.delivery_limit.map(|limit| limit.to_string()))
        .with("Arguments", if arguments.is_empty() { Cell::quiet("none") } else { show::pairs(&arguments) })
        .with("Policy", policies::link(&queue.vhost, queue.policy.as_deref()))
        .with("Operator policy", queue.operator_policy.as_deref())
        .with("From policies", show::pairs(&queue.effective_policy_definition));
    Card::new("Settings").with(facts).half()
}

/// `nodes` is there for a caller who may see them.
fn replicas(visit: &Visit, queue: &QueueView, defined: &Queue, nodes: Option<&Nodes>) -> Card {
    let alone = [queue.node.clone()];
    let members = queue.replicas.as_ref().map_or(&alone[..], |replicas| &replicas.members);
    let followers = nodes.and_then(|nodes| nodes.server(defined.partition)).map(|(_, partition)| &partition.followers);
    let row = |member: &String| {
        let reading = nodes.and_then(|nodes| nodes.nodes.iter().find(|it| it.node.name == *member));
        let is_listed = queue.replicas.as_ref().is_none_or(|replicas| replicas.online.contains(member));
        let is_leader = *member == queue.node;
        let state = match (is_listed && reading.is_none_or(|it| !it.is_silent), is_leader) {
            (false, _) => Cell::state("down", Tone::Bad),
            (true, true) if queue.state == "down" => Cell::state("not serving", Tone::Bad),
            (true, true) => Cell::state(if members.len() > 1 { "leading" } else { "serving" }, Tone::Good),
            (true, false) => Cell::state("following", Tone::Plain),
        };
        let follower = followers.and_then(|all| all.iter().find(|it| Some(it.node) == reading.map(|it| it.node.id)));
        [visit.node(member), state, follower.map(|it| node::lag(it.lag_entries)).into()]
    };
    let columns = [Column::text("Node"), Column::text("State"), Column::number("Lag, in log entries")];
    let table = Table::new(columns, members.iter().map(row)).without_empty("Lag, in log entries");
    Card::new("Replicas").remark(format!("Partition {}", defined.partition)).with(table).half()
}
