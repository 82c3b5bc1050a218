//! Direct reply-to: a consumer with no queue, whose name leads routers straight to this front.

use bytes::Bytes;
use warren_amqp::DeliverPrefix;
use warren_observe::Handout;
use warren_proto::parcel::{Operation, Refusal};
use warren_proto::properties::Properties;
use warren_proto::record::Records;
use warren_proto::reply_to::{PSEUDO_QUEUE, ReplyTo};
use warren_proto::{QueueId, VhostId};

use super::Scope;
use super::deliver::{History, write_deliveries};
use super::waiting::{OnReply, Step};
use crate::fault::Fault;
use crate::limits::MAX_UNSENT_REPLY_BYTES;

#[derive(Debug)]
pub(super) struct ReplyConsumer {
    prefix: DeliverPrefix,
    token: QueueId,
    /// What responders publish to.
    address: String,
}

impl Scope<'_> {
    pub(super) fn is_reply_consumer(&self, tag: &str) -> bool {
        self.channel.reply_consumer.as_ref().is_some_and(|consumer| consumer.prefix.consumer_tag() == tag.as_bytes())
    }

    pub(super) fn consume_replies(&mut self, prefix: DeliverPrefix, no_ack: bool) -> Result<(), Fault> {
        if !no_ack {
            return Err(Fault::precondition("reply consumer cannot acknowledge"));
        }
        if self.channel.reply_consumer.is_some() {
            return Err(Fault::precondition("reply consumer already set"));
        }
        let token = QueueId(self.hub.random());
        let address = ReplyTo { node: self.hub.seat.node, shard: self.hub.seat.shard, token }.to_string();
        self.hub.reply_consumers.insert(token, self.place());
        self.channel.reply_consumer = Some(Box::new(ReplyConsumer { prefix, token, address }));
        Ok(())
    }

    pub(super) fn drop_reply_consumer(&mut self) {
        if let Some(consumer) = self.channel.reply_consumer.take() {
            self.hub.reply_consumers.remove(&consumer.token);
        }
    }

    /// Writes properties again, with the address of this channel's reply consumer as their `reply-to`.
    pub(super) fn write_with_reply_address(&self, properties: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let consumer = self.channel.reply_consumer.as_ref();
        let address = &consumer.ok_or_else(|| Fault::precondition("fast reply consumer does not exist"))?.address;
        out.clear();
        Properties { reply_to: Some(address.as_bytes()), ..Properties::parse(properties).map_err(Fault::syntax)? }
            .write(out);
        Ok(())
    }

    /// Declaring a reply address asks its front whether the requester is still there.
    pub(super) fn declare_reply_address(&mut self, name: Bytes, nowait: bool) -> Step {
        let is_front = |node| {
            let is_peer_front = self.hub.definitions.node(node).is_some_and(|node| node.roles.front);
            node == self.hub.seat.node || (is_peer_front && self.hub.is_up(node))
        };
        match ReplyTo::parse(&name).filter(|reply_to| is_front(reply_to.node)) {
            Some(reply_to) if !nowait => {
                let then = OnReply::Declare { remake: None };
                Ok(Some(self.ask(reply_to.front(), (reply_to.token, &name), Operation::Inspect, then)))
            }
            None if name != PSEUDO_QUEUE => Err(self.refused(&name, Refusal::NoQueue)),
            _ => self.declare_ok(name, 0, 1, nowait),
        }
    }

    /// Passes replies on, and says whether the client had room for them.
    pub fn deliver_replies(&mut self, vhost: VhostId, records: &Records) -> bool {
        // The permission that let a reply be published says nothing about another vhost.
        let is_wanted = self.client.is_listening() && vhost == self.client.vhost();
        let Some(consumer) = self.channel.reply_consumer.as_ref().filter(|_| is_wanted) else { return true };
        let has_room = self.client.output.unsent_bytes() < MAX_UNSENT_REPLY_BYTES;
        if has_room {
            let (number, last_tag) = (self.channel.number, self.channel.last_tag);
            write_deliveries(self.client, number, &consumer.prefix, last_tag, records, History::default());
            self.channel.last_tag += u64::from(records.count());
            self.tally_handout(records.count().into(), Handout { is_get: false, no_ack: true, redelivered: false });
        } else {
            self.hub.tally.deliver.refusals += u64::from(records.count());
        }
        has_room
    }
}
