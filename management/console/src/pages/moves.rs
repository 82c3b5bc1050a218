//! Moving a queue to other nodes, and draining a node.

use warren_catalog::Queue;
use warren_management::{Error, Result, Tag};
use warren_proto::NodeId;
use warren_show::text;

use crate::show::quoted;
use crate::ui::{Action, Card, Cell, Facts, Field, Page};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .command("queue/move", ask_move, start_move)
        .command("queue/stay", ask_stay, stay)
        .command("node/drain", ask_drain, drain)
        .command("node/restore", ask_restore, restore)
}

/// The queue nodes, in order of name.
pub(super) fn targets(visit: &Visit) -> Vec<String> {
    let mut names = Vec::from_iter(visit.api.view().nodes().filter(|it| it.takes_queues()).map(|it| it.name.clone()));
    names.sort_unstable();
    names
}

/// How far a queue's move has come, if it is moving.
pub(super) async fn progress(visit: &Visit, queue: &Queue) -> Option<Card> {
    let can_cancel = queue.moving?.switched.is_none();
    let moves = visit.api.moves(&visit.caller).await.unwrap_or_default();
    let card = Card::new("Moving").remark("Clients go on using the queue meanwhile.");
    let card = card.action(
        visit
            .offer(Tag::Administrator, Action::ask("Cancel the move", visit.beside("queue/stay")))
            .filter(|_| can_cancel),
    );
    let facts = moves.into_iter().find(|it| it.vhost == visit.vhost() && it.queue == visit.name()).map(|it| {
        let copied = it.copied.zip(it.total).map(|(copied, total)| {
            Cell::meter(copied as f64 / total.max(1) as f64).and(format!(
                "{} of {}",
                text::count(copied),
                text::count(total)
            ))
        });
        Facts::list()
            .with("From", it.from.join(", "))
            .with("To", it.to.join(", "))
            .with("State", it.state)
            .with("Copied", copied)
    });
    Some(facts.into_iter().fold(card, Card::with))
}

async fn ask_move(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Administrator)?;
    let queue = visit.api.queue(&visit.caller, visit.vhost(), visit.name()).await?;
    let followers = queue.replicas.iter().flat_map(|replicas| &replicas.members).filter(|name| **name != queue.node);
    let followers = Field::text("followers", "Other replicas")
        .value(Vec::from_iter(followers.map(String::as_str)).join(", "))
        .hint("The nodes that keep copies, with commas between. If one is picked to lead, it swaps with the leader.");
    let form = visit
        .new_form("Move queue")
        .saying(format!(
            "{} is on {}. It keeps its messages, their order and its consumers.",
            quoted(&queue.name),
            queue.node
        ))
        .with(Field::select("node", "Move it to", targets(&visit).into_iter().filter(|name| *name != queue.node)))
        .with(queue.durable.then_some(followers));
    Ok(Page::asking("Move this queue", form, visit.beside("queue")))
}

async fn start_move(visit: Visit) -> Result<Done> {
    let (Visit { api, caller, form, .. }, vhost, name) = (&visit, visit.vhost(), visit.name());
    let (leader, present) = (form.text("node"), api.queue(caller, vhost, name).await?.node);
    let followers = form.words("followers").into_iter().map(|node| if node == leader { present.clone() } else { node });
    let nodes = Vec::from_iter([leader.to_owned()].into_iter().chain(followers));
    api.move_queue(caller, vhost, name, &nodes, Some(u8::try_from(nodes.len()).unwrap_or(u8::MAX))).await?;
    Ok(Done::new(visit.beside("queue"), format!("The move to {} has begun.", nodes.join(", "))))
}

/// What comes of cancelling a queue's move. The catalog takes that order for a move that is over too, and does nothing.
fn fate(visit: &Visit) -> Result<String> {
    visit.caller.require(Tag::Administrator)?;
    let (queue, name) = (visit.api.find_queue(&visit.caller, visit.vhost(), visit.name())?, quoted(visit.name()));
    if queue.moving.is_none() {
        return Err(Error::bad_request(format_args!("{name} is not moving: its move has finished, or was cancelled")));
    }
    let view = visit.api.view();
    let drained = view.node_of(queue.partition).and_then(|id| view.node(id)).filter(|node| node.draining);
    Ok(match drained {
        Some(node) => format!("{name} leaves {} all the same, until that node is put back in service.", node.name),
        None => format!("{name} stays where it is, with all its messages."),
    })
}

async fn ask_stay(visit: Visit) -> Result<Page> {
    let form = visit.new_form("Cancel the move").saying(fate(&visit)?);
    Ok(Page::asking("Cancel this move?", form, visit.beside("queue")))
}

async fn stay(visit: Visit) -> Result<Done> {
    let fate = fate(&visit)?;
    visit.api.cancel_move(&visit.caller, visit.vhost(), visit.name()).await?;
    Ok(Done::new(visit.beside("queue"), format!("The move has been given up. {fate}")))
}

/// The node that the address names, as it stands in a sentence, for a caller who may drain it.
fn drainable(visit: &Visit) -> Result<String> {
    visit.caller.require(Tag::Administrator)?;
    visit.api.view().node(NodeId::of(visit.name())).map(|node| quoted(&node.name)).ok_or_else(Error::not_found)
}

async fn ask_drain(visit: Visit) -> Result<Page> {
    let warning =
        format!("The queues on {} move to other nodes, and its clients are disconnected.", drainable(&visit)?);
    Ok(Page::asking("Drain this node?", visit.new_form("Drain").warning(warning), Url::named("node", visit.name())))
}

async fn drain(visit: Visit) -> Result<Done> {
    visit.api.set_draining(&visit.caller, visit.name(), true).await?;
    Ok(Done::new(Url::named("node", visit.name()), "The node is being drained."))
}

async fn ask_restore(visit: Visit) -> Result<Page> {
    let form = visit.new_form("Put back").saying(format!("{} takes clients and new queues again.", drainable(&visit)?));
    Ok(Page::asking("Put this node back in service?", form, Url::named("node", visit.name())))
}

async fn restore(visit: Visit) -> Result<Done> {
    visit.api.set_draining(&visit.caller, visit.name(), false).await?;
    Ok(Done::new(Url::named("node", visit.name()), "The node is back in service."))
}
