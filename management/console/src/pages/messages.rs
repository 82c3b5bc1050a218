//! Looking at a queue's messages, publishing one, and sending dead letters back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use warren_management::{Error, MAX_RETURNED_MESSAGES, NewMessage, Result, Return, ReturnTo};
use warren_observe::MAX_PEEKED_MESSAGES;
use warren_runtime::now;
use warren_show::text;

use super::pairs_field;
use crate::show::message::Message;
use crate::show::{self, exchange_name, quoted};
use crate::ui::{Action, Card, Cell, Empty, Field, Page};
use crate::url::Url;
use crate::web::{Done, Params, Routes, Visit};

const FIRST_LOOK: u32 = 10;
/// Of each body. A page of a hundred then stays within a few megabytes.
const SHOWN_BODY_BYTES: u32 = 16 * 1024;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("queue/messages", look).command("exchange/publish", ask_publish, publish).command(
        "queue/return",
        ask_return,
        send_back,
    )
}

async fn look(visit: Visit) -> Result<Page> {
    let (vhost, name) = (visit.vhost(), visit.name());
    let count = visit.query.number("count")?.unwrap_or(FIRST_LOOK);
    let messages = visit.api.peek(&visit.caller, vhost, name, count, SHOWN_BODY_BYTES).await?;
    let has_more = messages.len() == count as usize && count < MAX_PEEKED_MESSAGES;
    let card = |(message, place)| Card::new(format!("Message {place}")).with(Message::new(vhost, message, now()));
    let empty = Empty("No message is ready. Those that consumers hold are not shown here.".to_owned());
    let about = Cell::text("The next to be delivered from").and(show::queue(vhost, name));
    Ok(Page::still("Messages")
        .about(about.and("as this page loaded. Looking does not consume, reorder or mark them."))
        .action(Action::go("Look again", visit.url.clone()))
        .action(has_more.then(|| Action::go("Show more", visit.url.with("count", MAX_PEEKED_MESSAGES.to_string()))))
        .with_all(messages.is_empty().then(|| Card::of(empty)))
        .with_all(messages.iter().zip(1_u32..).map(card)))
}

async fn ask_publish(visit: Visit) -> Result<Page> {
    let exchange = visit.api.exchange(&visit.caller, visit.vhost(), visit.name()).await?;
    let form = visit
        .new_form("Publish")
        .saying(format!(
            "To the exchange {}. Consumers get it as they would any other.",
            quoted(exchange_name(&exchange.name))
        ))
        .with(Field::text("key", "Routing key").value(visit.query.text("key")))
        .with(Field::area("body", "Body", 5))
        .with(Field::check("persistent", "Persistent", true).half())
        .with(Field::check("base64", "The body is in Base64", false).half())
        .with(pairs_field("headers", "Headers", "region = eu").value(visit.query.text("headers")))
        .with(Field::area("properties", "Other properties", 2).example("content_type = application/json"));
    Ok(Page::asking("Publish a message", form, visit.back().unwrap_or_else(|| visit.beside("exchange"))))
}

async fn publish(visit: Visit) -> Result<Done> {
    let form = &visit.form;
    let is_text = |name: &str| !matches!(name, "priority" | "timestamp" | "delivery_mode" | "headers");
    let (mut properties, headers) = (form.pairs_with_text("properties", is_text)?, form.pairs("headers")?);
    properties.entry("delivery_mode").or_insert(if form.has("persistent") { 2 } else { 1 }.into());
    let explained =
        visit.beside("exchange").with("key", form.text("key")).with("headers", Params::write_pairs(&headers));
    properties.extend((!headers.is_empty()).then(|| ("headers".to_owned(), headers.into())));
    let body = match form.has("base64") {
        true => BASE64_STANDARD
            .decode(String::from_iter(form.text("body").split_whitespace()))
            .map_err(|error| Error::bad_request(format_args!("the body is not Base64: {error}")))?,
        false => form.lines("body").into_bytes(),
    };
    let message = NewMessage { routing_key: form.text("key").to_owned(), properties, body };
    let is_routed = visit.api.publish(&visit.caller, visit.vhost(), visit.name(), &message).await?;
    let next = visit.back().or_else(|| Url::given(explained.as_str())).unwrap_or_else(|| visit.beside("exchange"));
    Ok(match is_routed {
        true => Done::new(next, "The message has been published, and has reached a queue."),
        false => Done::partly(next, "Not routed.", "The message was published, but no queue wanted it."),
    })
}

async fn ask_return(visit: Visit) -> Result<Page> {
    visit.api.find_queue(&visit.caller, visit.vhost(), visit.name())?;
    let what = format!(
        "Each dead letter in {} goes back to the queue in which it last died, and leaves this one only when that is \
         confirmed. Whatever cannot go back stays here, marked as redelivered.",
        quoted(visit.name())
    );
    let by_exchange = Field::check("exchange", "Publish to the original exchange instead", false)
        .hint("This restores the routing key, but every queue that is bound there gets another copy.");
    let form = visit
        .new_form("Return dead letters")
        .saying(what)
        .with(Field::number("count", "How many messages, at most").value(MAX_RETURNED_MESSAGES.to_string()).required())
        .with(by_exchange);
    Ok(Page::asking("Return dead letters?", form, visit.beside("queue")))
}

async fn send_back(visit: Visit) -> Result<Done> {
    let to = if visit.form.has("exchange") { ReturnTo::Exchange } else { ReturnTo::Queue };
    let wish = Return { count: visit.form.number("count")?.unwrap_or(MAX_RETURNED_MESSAGES), to };
    let outcome = visit.api.return_dead_letters(&visit.caller, visit.vhost(), visit.name(), wish).await?;
    let returned = format!("Returned {}.", text::counted(outcome.returned, "message"));
    let left = outcome.left.iter().map(|it| format!("{} stayed: {}", text::count(it.count), text::line(&it.reason)));
    let unseen =
        (outcome.remaining > 0).then(|| format!("{} more have not been looked at.", text::count(outcome.remaining)));
    let details = Vec::from_iter(left.chain(unseen)).join("\n");
    let next = visit.beside("queue");
    Ok(if details.is_empty() { Done::new(next, returned) } else { Done::partly(next, returned, details) })
}
