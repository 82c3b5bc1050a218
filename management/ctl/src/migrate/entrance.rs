//! The exchanges through which messages enter their queues at the target.
//!
//! Through the default exchange, a message would lose its routing key, by which consumers and dead-lettering go, and its
//! `CC` header would copy it to other queues. A fanout exchange with one binding does neither. It lasts as long as its
//! queue, since a consumer that retries a message may publish it to the exchange that it came through.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::definitions::{Definitions, List};
use super::queues::Queue;

const PREFIX: &str = "warren.migrated.";

pub(super) fn name(queue: &str) -> String {
    match PREFIX.len() + queue.len() <= u8::MAX.into() {
        true => format!("{PREFIX}{queue}"),
        false => format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, queue.as_bytes()))),
    }
}

pub(super) fn definitions(queues: &[&Queue]) -> Definitions {
    let mut definitions = Definitions::default();
    for Queue { vhost, name: queue, .. } in queues {
        let name = name(queue);
        let exchange = json!({
            "vhost": vhost, "name": name, "type": "fanout",
            "durable": true, "auto_delete": true, "internal": false, "arguments": {},
        });
        let binding = json!({
            "vhost": vhost, "source": name, "destination_type": "queue", "destination": queue,
            "routing_key": "", "arguments": {},
        });
        definitions.push(List::Exchanges, exchange);
        definitions.push(List::Bindings, binding);
    }
    definitions
}
