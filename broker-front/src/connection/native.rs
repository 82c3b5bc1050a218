//! A connection of code in this process. It has one channel, needs no login, and is handed values in place of frames.

use warren_amqp::protocol::AMQPClass;
use warren_catalog::Owner;
use warren_proto::parcel::Delivery;
use warren_proto::{QueueId, VhostId};

use super::Connection;
use super::client::{Client, Phase};
use crate::channel::Channel;
use crate::hub::Hub;

pub(crate) const NATIVE_CHANNEL: u16 = 1;

#[derive(Debug, Default)]
pub(crate) struct Native {
    /// What its driver has yet to pass on. Each item answers a call or a batch, or follows deliveries or credit.
    pub news: Vec<News>,
    /// Counts the queues that it has made beside itself.
    pub next_slot: u16,
}

#[derive(Debug)]
pub(crate) enum News {
    Method(Box<AMQPClass>),
    /// On the message with this number, and with `multiple` on all before it.
    Verdict {
        tag: u64,
        multiple: bool,
        refused: bool,
    },
    Deliveries(Handed),
    /// Its consumer's queue, while publishers may skip that.
    Clear(Option<QueueId>),
}

/// Messages for a consumer, under consecutive tags.
#[derive(Debug)]
pub(crate) struct Handed {
    pub delivery: Delivery,
    pub first_tag: u64,
}

impl Connection {
    /// Takes the place of the handshake.
    pub fn open_natively(&mut self, vhost: VhostId, owner: Owner) {
        let client = &mut self.client;
        (client.native, client.owner, client.publisher.vhost) = (Some(Box::default()), owner, vhost);
        (client.phase, client.hang_up_at, client.capabilities.cancel_notify) = (Phase::Open, None, true);
        (self.channels, self.channel_count) = (vec![None, Some(Box::new(Channel::native()))], 1);
    }
}

impl Client {
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.native.as_ref().is_some_and(|native| !native.news.is_empty())
    }

    /// A native client goes on by the last definitions that its node heard of. Its driver holds back what is to be
    /// confirmed, and the confirms.
    #[inline]
    pub(super) fn may_publish(&self, hub: &Hub) -> bool {
        hub.leased || self.native.is_some()
    }
}
