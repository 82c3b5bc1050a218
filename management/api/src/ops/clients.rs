//! Finding connections, channels and consumers on every front, and closing connections.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_catalog::Queue;
use warren_observe::{Clients, ConnectionReport, Detail, Gathered};

use super::client_views::Client;
use super::{ChannelView, ConnectionView, ConsumerView};
use crate::json::text;
use crate::list::Row;
use crate::{Api, Caller, Error, ListQuery, Listing, Result, Tag};

/// A reason for closing goes to every front and into a log. It is cut to this, which is all that AMQP can tell a client.
const MAX_REASON_BYTES: usize = 255;

/// Whose connections or channels are wanted. Without [`Tag::Monitoring`], a caller sees only its own among them.
#[derive(Clone, Copy, Debug)]
pub enum ClientsOf<'a> {
    All,
    Vhost(&'a str),
    User(&'a str),
    /// The one with this name, which must exist.
    Connection(&'a str),
}

impl Row for Arc<Client> {
    fn place(&self) -> impl Ord {
        (&self.vhost, &self.name)
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        [self.name.as_bytes(), &self.report.user]
    }
}

/// A connection, and the position of one of its channels.
struct ChannelRow(Arc<Client>, usize);

impl Row for ChannelRow {
    fn place(&self) -> impl Ord {
        (self.0.place(), self.0.report.channels[self.1].number)
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        self.0.names()
    }
}

/// A channel, the position of one of its consumers, and that one's queue.
struct ConsumerRow(ChannelRow, usize, Arc<Queue>);

impl ConsumerRow {
    fn view(&self) -> ConsumerView {
        let Self(ChannelRow(client, channel), at, queue) = self;
        let channel = &client.report.channels[*channel];
        client.consumer_view(channel, &channel.consumers[*at], &queue.name)
    }
}

impl Row for ConsumerRow {
    fn place(&self) -> impl Ord {
        (&self.0.0.vhost, &self.2.name, self.0.place(), self.1)
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        let Self(ChannelRow(client, channel), consumer, queue) = self;
        [&queue.name[..], &client.report.channels[*channel].consumers[*consumer].tag]
    }
}

fn channel_rows(clients: &[Arc<Client>]) -> impl Iterator<Item = ChannelRow> {
    clients.iter().flat_map(|client| (0..client.report.channels.len()).map(|at| ChannelRow(client.clone(), at)))
}

/// What is not found while a front is silent may be there.
fn absent(silent: &[String]) -> Error {
    if silent.is_empty() { Error::not_found() } else { unanswered(silent) }
}

fn brief(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]
}

fn unanswered(silent: &[String]) -> Error {
    Error::unavailable(format_args!("no answer came from {}", silent.join(", ")))
}

impl Api {
    async fn gather(
        &self,
        which: Clients,
        detail: Detail,
        is_wanted: impl Fn(&ConnectionReport) -> bool,
    ) -> Gathered<Vec<Arc<Client>>> {
        let Gathered { found, silent } = self.observer().clients(which, detail).await;
        let view = self.view();
        let client = |report: ConnectionReport| {
            let (node, vhost) = (view.node_name(report.node), text(view.vhost_name(report.vhost)?));
            Some(Arc::new(Client { name: report.name(), node, vhost, report }))
        };
        Gathered { found: found.into_iter().filter(is_wanted).filter_map(client).collect(), silent }
    }

    async fn clients(&self, caller: &Caller, of: ClientsOf<'_>, detail: Detail) -> Result<Gathered<Vec<Arc<Client>>>> {
        let which = match of {
            ClientsOf::All if caller.has(Tag::Monitoring) => Clients::All,
            ClientsOf::All => Clients::OfUser(caller.user().name.clone()),
            ClientsOf::Vhost(name) => Clients::InVhost(caller.vhost(&self.view(), name)?.id),
            ClientsOf::User(name) => {
                caller.require_self_or(name.as_bytes(), Tag::Monitoring)?;
                Clients::OfUser(name.to_owned().into())
            }
            ClientsOf::Connection(name) => {
                let gathered = self.gather(Clients::Named(name.into()), detail, |_| true).await;
                gathered.found.first().ok_or_else(|| absent(&gathered.silent))?;
                gathered
                    .found
                    .iter()
                    .try_for_each(|client| caller.require_self_or(&client.report.user, Tag::Monitoring))?;
                return Ok(gathered);
            }
        };
        Ok(self.gather(which, detail, |report| caller.is_self_or(&report.user, Tag::Monitoring)).await)
    }

    /// Connections. A search looks at their names and their users'.
    pub async fn connections(
        &self,
        caller: &Caller,
        of: ClientsOf<'_>,
        query: &ListQuery,
    ) -> Result<Listing<ConnectionView>> {
        let Gathered { found, silent } = self.clients(caller, of, Detail::Connections).await?;
        Ok(query.list_in_turns(found, |client: &Arc<Client>| client.view()).await?.without(silent))
    }

    /// One connection.
    pub async fn connection(&self, caller: &Caller, name: &str) -> Result<ConnectionView> {
        let found = self.clients(caller, ClientsOf::Connection(name), Detail::Connections).await?.found;
        found.first().map(|client| client.view()).ok_or_else(Error::not_found)
    }

    /// Closes a connection: the caller's own, or anyone's for an administrator.
    pub async fn close_connection(&self, caller: &Caller, name: &str, reason: &str) -> Result<()> {
        for client in self.clients(caller, ClientsOf::Connection(name), Detail::Connections).await?.found {
            caller.require_self_or(&client.report.user, Tag::Administrator)?;
            let Gathered { found, silent } =
                self.observer().close(Clients::WithId(client.report.id), brief(reason)).await;
            if found == 0 && silent.contains(&client.node) {
                return Err(unanswered(&silent));
            }
        }
        Ok(())
    }

    /// Closes all of a user's connections. It fails if a front is silent, since some may then be left.
    pub async fn close_connections_of(&self, caller: &Caller, user: &str, reason: &str) -> Result<()> {
        caller.require_self_or(user.as_bytes(), Tag::Administrator)?;
        let silent = self.observer().close(Clients::OfUser(user.to_owned().into()), brief(reason)).await.silent;
        if silent.is_empty() { Ok(()) } else { Err(unanswered(&silent)) }
    }

    /// Channels. A search looks at the names of their connections and users.
    pub async fn channels(
        &self,
        caller: &Caller,
        of: ClientsOf<'_>,
        query: &ListQuery,
    ) -> Result<Listing<ChannelView>> {
        let Gathered { found, silent } = self.clients(caller, of, Detail::Channels).await?;
        let view = |ChannelRow(client, at): &ChannelRow| client.channel_view(&client.report.channels[*at]);
        let rows = channel_rows(&found).collect();
        Ok(query.list_in_turns(rows, view).await?.without(silent))
    }

    /// One channel, with its consumers.
    pub async fn channel(&self, caller: &Caller, name: &str) -> Result<ChannelView> {
        let (connection, _) = name.rsplit_once(" (").ok_or_else(Error::not_found)?;
        let found = self.clients(caller, ClientsOf::Connection(connection), Detail::Consumers).await?.found;
        let is_named = |ChannelRow(client, at): &ChannelRow| {
            client.report.channel_name(client.report.channels[*at].number) == name
        };
        let ChannelRow(client, at) = channel_rows(&found).find(is_named).ok_or_else(Error::not_found)?;
        let channel = client.channel_view(&client.report.channels[at]);
        let consumers = self.consumer_rows([ChannelRow(client, at)]);
        let consumers = ListQuery::default().list(consumers, ConsumerRow::view)?;
        Ok(ChannelView { consumer_details: Some(consumers.items.collect()), ..channel })
    }

    /// The consumers in a vhost, or in all that the caller may look into. A search looks at their queues and tags.
    pub async fn consumers(
        &self,
        caller: &Caller,
        vhost: Option<&str>,
        query: &ListQuery,
    ) -> Result<Listing<ConsumerView>> {
        let vhosts = BTreeSet::from_iter(caller.vhosts(&self.view(), vhost)?.iter().map(|vhost| vhost.id));
        let which = vhost.and(vhosts.first()).map_or(Clients::All, |&id| Clients::InVhost(id));
        self.consumers_among(which, |report| vhosts.contains(&report.vhost), query).await
    }

    pub(super) async fn consumers_among(
        &self,
        which: Clients,
        is_wanted: impl Fn(&ConnectionReport) -> bool,
        query: &ListQuery,
    ) -> Result<Listing<ConsumerView>> {
        let Gathered { found, silent } = self.gather(which, Detail::Consumers, is_wanted).await;
        let rows = self.consumer_rows(channel_rows(&found));
        Ok(query.list_in_turns(rows, ConsumerRow::view).await?.without(silent))
    }

    fn consumer_rows(&self, channels: impl IntoIterator<Item = ChannelRow>) -> Vec<ConsumerRow> {
        let (view, mut rows) = (self.view(), Vec::new());
        for ChannelRow(client, channel) in channels {
            for (at, consumer) in client.report.channels[channel].consumers.iter().enumerate() {
                let row = |queue: &Arc<Queue>| ConsumerRow(ChannelRow(client.clone(), channel), at, queue.clone());
                rows.extend(view.queue_by_id(consumer.queue).map(row));
            }
        }
        rows
    }
}
