//! Connections that leave a shard for another, and those that arrive.

use warren_proto::FlowId;

use super::Front;
use crate::connection::Migrant;
use crate::hub::ConnectionId;

impl Front {
    /// Begins to move a connection to shard `to`, and says whether it can. Its [`crate::Needs`] say when it is ready.
    pub fn move_connection(&mut self, id: ConnectionId, to: u16) -> bool {
        let mut has_begun = false;
        self.with_connection(id, |connection, hub| has_begun = connection.depart(hub, to));
        has_begun
    }

    /// Takes out a connection that is ready to move. Carry out the effects before handing it to its next front.
    pub fn take_migrant(&mut self, id: ConnectionId) -> Option<Migrant> {
        let connection = self.connections.remove(id.0)?;
        self.flows.remove(&connection.client.publisher.flow.id());
        Some(connection.leave(&mut self.hub))
    }

    /// Takes in a connection, with a new `flow`. One that it gives back must return to its [`Migrant::origin`].
    pub fn handle_migrant(&mut self, migrant: Migrant, flow: FlowId) -> Result<ConnectionId, Migrant> {
        if !migrant.fits(&self.hub) {
            return Err(migrant);
        }
        let id =
            ConnectionId(self.connections.insert_with(|key| migrant.settle_in(&mut self.hub, ConnectionId(key), flow)));
        self.flows.insert(flow, id);
        self.drain.iter_mut().for_each(|drain| drain.go_on(self.hub.now));
        // Its user or its vhost may have been deleted while it was on neither shard.
        self.with_connection(id, |connection, hub| connection.client.check_standing(hub));
        Ok(id)
    }
}
