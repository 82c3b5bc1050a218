//! Sending dead letters back to where they came from.
//!
//! One session takes each message and holds it. Another publishes it, since a refusal ends the session that meets it.
//! The first acknowledges only after the second's confirm, so a failure can repeat a message but not lose one.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use warren_access::{Got, Published, Session, SessionError};
use warren_catalog::{Access, ResourceKind};
use warren_proto::properties::{CC, Properties};
use warren_proto::table::Value;

use crate::json::text;
use crate::{Api, Caller, Error, Result};

/// The most messages that one call looks at. It says how many are left.
pub const MAX_RETURNED_MESSAGES: u64 = 10_000;
/// A call looks at no more messages after this long, which leaves time for a queue that is down to refuse the last.
const MAX_TIME: Duration = Duration::from_secs(8);
/// More reasons than anyone reads. Messages that stay for others are counted together.
const MAX_REASONS: usize = 10;

const DELIVERY_COUNT: &str = "x-delivery-count";
/// Where a `CC` header is kept when its keys would be taken for the names of queues.
const FORMER_CC: &str = "x-original-cc";

/// Which dead letters to return, and how.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Return {
    /// How many messages to look at, from the head of the queue.
    pub count: u64,
    /// Where they go.
    pub to: ReturnTo,
}

impl Default for Return {
    fn default() -> Self {
        Self { count: MAX_RETURNED_MESSAGES, to: ReturnTo::Queue }
    }
}

/// Where a dead letter goes, by the latest entry of its `x-death` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReturnTo {
    /// To the queue that it died in, and no other, through the default exchange.
    Queue,
    /// To the exchange that it had been published to, with the routing key that it had.
    Exchange,
}

/// What became of the messages.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Returned {
    /// Those that have gone back.
    pub returned: u64,
    /// Those that could not, and are still in the queue.
    pub left: Vec<Left>,
    /// Those that were in the queue at the start, and have not been looked at.
    pub remaining: u64,
}

/// Messages that stay for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Left {
    /// The reason, as a clause.
    pub reason: String,
    /// How many.
    pub count: u64,
}

impl Returned {
    fn leave(&mut self, reason: String) {
        let is_listed = self.left.len() < MAX_REASONS || self.left.iter().any(|left| left.reason == reason);
        let reason = if is_listed { reason } else { "other reasons".to_owned() };
        match self.left.iter_mut().find(|left| left.reason == reason) {
            Some(left) => left.count += 1,
            None => self.left.push(Left { reason, count: 1 }),
        }
    }
}

/// An exchange and a routing key.
type Address = (Vec<u8>, Vec<u8>);

fn origin(properties: &Properties<'_>, to: ReturnTo) -> Option<Address> {
    let Value::Array(deaths) = properties.headers?.get("x-death")? else { return None };
    let Value::Table(death) = deaths.iter().next()? else { return None };
    let field = |name| Some(death.get(name)?.as_string()?.to_vec());
    match (to, death.get("routing-keys")) {
        (ReturnTo::Queue, _) => Some((Vec::new(), field("queue")?)),
        (ReturnTo::Exchange, Some(Value::Array(keys))) => {
            Some((field("exchange")?, keys.iter().next()?.as_string()?.to_vec()))
        }
        (ReturnTo::Exchange, _) => None,
    }
}

/// The properties to publish with: without this queue's count of deliveries, and with no copies unless they are meant.
fn rewritten(properties: &Properties<'_>, to: ReturnTo) -> Vec<u8> {
    let mut encoded = Vec::new();
    properties.write_with_headers(&mut encoded, |headers| {
        for field in properties.headers.unwrap_or_default().fields() {
            if field.name == CC.as_bytes() && to == ReturnTo::Queue {
                headers.put(FORMER_CC, field.value);
            } else if field.name != DELIVERY_COUNT.as_bytes() {
                headers.copy(field);
            }
        }
    });
    encoded
}

/// Publishes for the caller.
struct Sender<'a> {
    api: &'a Api,
    caller: &'a Caller,
    vhost: &'a str,
    session: Option<Session>,
    /// Addresses that have not taken a message. They are sent no more, so that later ones do not overtake it.
    closed: HashMap<Address, String>,
}

impl Sender<'_> {
    /// `None` once the message is confirmed, and otherwise why it is not.
    async fn send(&mut self, address: Address, properties: &[u8], body: &[u8]) -> Result<Option<String>> {
        if let Some(reason) = self.closed.get(&address) {
            return Ok(Some(reason.clone()));
        }
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.api.dial(self.caller, self.vhost).await?,
        };
        let (exchange, key) = (text(&address.0), text(&address.1));
        let reason = match session.publish(&address.0, &address.1, properties, body).await {
            Ok(Published::Routed) => None,
            Ok(Published::Unrouted) if exchange.is_empty() => Some(format!("there is no queue '{key}'")),
            Ok(Published::Unrouted) => Some(format!("exchange '{exchange}' has no route for '{key}'")),
            Ok(Published::Nacked) => Some(format!("a queue for '{key}' is full or down")),
            Err(SessionError::Refused { code: 400..500, text }) => return Ok(Some(text)),
            Err(error) => return Err(error.into()),
        };
        self.session = Some(session);
        self.closed.extend(reason.clone().map(|reason| (address, reason)));
        Ok(reason)
    }
}

impl Api {
    /// Sends dead letters from the head of a queue back, with the caller's permissions. What cannot go back stays.
    pub async fn return_dead_letters(
        &self,
        caller: &Caller,
        vhost: &str,
        name: &str,
        wish: Return,
    ) -> Result<Returned> {
        let queue = self.find_queue(caller, vhost, name)?;
        if !(1..=MAX_RETURNED_MESSAGES).contains(&wish.count) {
            return Err(Error::bad_request(format_args!("`count` must be from 1 to {MAX_RETURNED_MESSAGES}")));
        }
        // The default exchange is the way back to a queue, and the way by which a message escapes a delivery limit.
        let limit = queue.settings.delivery_limit;
        if wish.to == ReturnTo::Queue || limit.is_some() {
            self.view().check_permission(
                &caller.user().name,
                queue.vhost,
                Access::Write,
                ResourceKind::Exchange,
                b"",
            )?;
        }
        let (api, caller, vhost, name) = (self.clone(), caller.clone(), vhost.to_owned(), name.to_owned());
        // A task of its own, so that a caller who hangs up does not stop it between a confirm and its ack.
        let work = async move {
            let sender = Sender { api: &api, caller: &caller, vhost: &vhost, session: None, closed: HashMap::new() };
            api.in_session(&caller, &vhost, |taker| work_through(taker, sender, &name, wish, limit)).await
        };
        tokio::spawn(work).await.map_err(Error::unavailable)?
    }
}

async fn work_through(
    mut taker: Session,
    mut sender: Sender<'_>,
    queue: &str,
    wish: Return,
    delivery_limit: Option<u32>,
) -> Result<(Session, Returned)> {
    let (deadline, mut outcome) = (Instant::now() + MAX_TIME, Returned::default());
    for seen in 0..wish.count {
        let Some(Got { tag, properties, body, remaining, .. }) = taker.get(queue).await? else {
            outcome.remaining = 0;
            break;
        };
        // Only what was there at the start, since a message that dies again comes straight back.
        outcome.remaining = if seen == 0 { remaining.into() } else { outcome.remaining - 1 };
        let properties = Properties::parse(&properties).unwrap_or_default();
        let refusal = match origin(&properties, wish.to) {
            Some(address) => sender.send(address, &rewritten(&properties, wish.to), &body).await?,
            None => Some("it is not a dead letter".to_owned()),
        };
        let mut has_left = refusal.is_none();
        refusal.into_iter().for_each(|reason| outcome.leave(reason));
        outcome.returned += u64::from(has_left);
        if !has_left && is_worn_out(&properties, delivery_limit) {
            let copy = rewritten(&Properties { user_id: None, ..properties }, ReturnTo::Queue);
            has_left = sender.send((Vec::new(), queue.into()), &copy, &body).await?.is_none();
        }
        if has_left {
            taker.ack(tag, false);
        }
        if outcome.remaining == 0 || Instant::now() > deadline {
            break;
        }
    }
    // Closing the taker puts back what it still holds.
    Ok((taker, outcome))
}

/// Whether one more requeue would pass the queue's delivery limit, and drop the message. It is then enqueued anew.
fn is_worn_out(properties: &Properties<'_>, delivery_limit: Option<u32>) -> bool {
    let returns = properties.headers.and_then(|headers| headers.get(DELIVERY_COUNT)?.as_integer()).unwrap_or(0);
    delivery_limit.is_some_and(|limit| returns >= limit.into())
}
