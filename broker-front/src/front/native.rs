//! The ways in and out for connections of code in this process.

use std::sync::Arc;

use warren_amqp::ConnectionCode;
use warren_catalog::Owner;

use super::Front;
use crate::ConnectionId;
use crate::channel::Scope;
use crate::connection::{NATIVE_CHANNEL, News};
use crate::fault::Fault;
use crate::hub::Place;
use crate::native::{ShortCut, Terms};

impl Front {
    /// Opens a connection that has just been accepted.
    pub(crate) fn open_natively(
        &mut self,
        id: ConnectionId,
        (vhost, owner): (&str, Owner),
        exchange: Option<&[u8]>,
    ) -> Result<Terms, Fault> {
        let missing = || Fault::new(ConnectionCode::NotAllowed, format_args!("vhost {vhost} not found"));
        let vhost = self.hub.definitions.vhost(vhost.as_bytes()).ok_or_else(missing)?.id;
        self.with_connection(id, |connection, _| connection.open_natively(vhost, owner));
        let mut checked = Ok(());
        self.with_native(id, |scope| checked = exchange.map_or(Ok(()), |name| scope.check_native_exchange(name)));
        let config = &self.hub.config;
        checked.map(|()| Terms { vhost, max_body_bytes: config.max_message_bytes, short_cut: config.short_cut.clone() })
    }

    pub(crate) fn short_cut(&self) -> Option<&Arc<ShortCut>> {
        self.hub.config.short_cut.as_ref()
    }

    pub(crate) fn with_native(&mut self, connection: ConnectionId, act: impl FnOnce(&mut Scope<'_>)) {
        self.with_channel(Place { connection, channel: NATIVE_CHANNEL }, act);
    }

    /// Moves a connection's news to `news`, which is empty, and says whether all that it has published is settled.
    pub(crate) fn take_news(&mut self, id: ConnectionId, news: &mut Vec<News>) -> bool {
        let Some(connection) = self.connections.get_mut(id.0) else { return true };
        connection.client.native.iter_mut().for_each(|native| std::mem::swap(news, &mut native.news));
        connection.client.publisher.flow.is_settled()
    }
}
