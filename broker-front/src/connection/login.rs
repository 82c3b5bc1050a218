//! Who a client is: SASL, the vhost that it may open, and the limits that it counts towards.

use std::sync::Arc;

use bytes::Bytes;
use warren_access::{Attempt, LoginError};
use warren_amqp::ConnectionCode;
use warren_amqp::protocol::connection::{self, AMQPMethod};
use warren_catalog::{Limit, User};
use warren_observe::Counted;
use warren_proto::VhostId;
use warren_proto::table::{Table, Value};

use super::Connection;
use super::client::{Capabilities, Client, Phase};
use crate::census::Entry;
use crate::fault::{Fault, text};
use crate::hub::{Effect, Hub};
use crate::limits::{HEARTBEAT_SECONDS, MAX_CHANNELS, MAX_FRAME_BYTES};
use crate::permits::Writer;

/// What a client said when it logged in, and what came of it.
#[derive(Debug, Default)]
pub(crate) struct Login {
    pub mechanism: &'static str,
    /// The fields of its `client-properties`.
    pub properties: Bytes,
    /// Set once it has logged in. A later user of the same name has another.
    pub user_id: Option<u64>,
    /// The name of its vhost, which outlasts the vhost.
    vhost: Bytes,
    /// It wants to be told of a refusal. Others are only hung up on.
    takes_refusal: bool,
    /// Its places in its vhost's and its user's counts, while it is open.
    pub(super) entries: Option<[Entry; 2]>,
}

impl Connection {
    /// Takes the verdict on its login, and then whatever it has sent without waiting for that.
    pub fn handle_login(&mut self, hub: &mut Hub, verdict: Result<Arc<User>, LoginError>) {
        let Phase::Verifying(early) = &mut self.client.phase else { return };
        let early = std::mem::take(early);
        // The user may have been deleted, or given another password, while this one was being checked.
        let is_current = |user: &Arc<User>| {
            hub.definitions.user(&user.name).is_some_and(|now| now.id == user.id && now.password == user.password)
        };
        match verdict.and_then(|user| Some(user).filter(is_current).ok_or(LoginError::Refused)) {
            Ok(user) => {
                self.client.admit(&user);
                self.handle_input(hub, &early);
            }
            Err(error) => self.client.refuse(hub, error),
        }
    }
}

impl Client {
    #[inline]
    pub fn writer(&self) -> Writer<'_> {
        Writer { id: self.login.user_id.unwrap_or_default(), name: &self.user }
    }

    /// Whether there is anything but a password by which it could log in.
    pub(super) fn is_offered_external(&self) -> bool {
        self.origin.identity.is_some() || self.origin.tls.as_ref().is_some_and(|tls| tls.subject.is_some())
    }

    pub(super) fn log_in(
        &mut self,
        hub: &mut Hub,
        start: &connection::StartOk,
        properties: &[u8],
    ) -> Result<(), Fault> {
        let capabilities = match Table::parse(properties).map_err(Fault::syntax)?.get("capabilities") {
            Some(Value::Table(capabilities)) => capabilities,
            _ => Table::EMPTY,
        };
        let can = |name: &str| capabilities.get(name) == Some(Value::Bool(true));
        self.capabilities =
            Capabilities { cancel_notify: can("consumer_cancel_notify"), blocked: can("connection.blocked") };

        let (origin, response) = (&self.origin, start.response.as_bytes());
        let find = |name: &[u8]| hub.definitions.user(name).cloned();
        let with_password = |credentials| match credentials {
            Some((name, password)) => Attempt::new(name, password, find(name), origin),
            None => Attempt::malformed("the credentials are malformed", origin),
        };
        let (mechanism, attempt) = match start.mechanism.as_str() {
            "PLAIN" => ("PLAIN", with_password(plain(response))),
            "AMQPLAIN" => ("AMQPLAIN", with_password(amqplain(response))),
            // Its response may name someone to act as. As in RabbitMQ, that is not used.
            "EXTERNAL" if self.is_offered_external() => ("EXTERNAL", Attempt::external(origin, find)),
            other => {
                let detail = format_args!("unknown authentication mechanism '{other}'");
                return Err(Fault::new(ConnectionCode::CommandInvalid, detail));
            }
        };
        let (properties, takes_refusal) = (Bytes::copy_from_slice(properties), can("authentication_failure_close"));
        self.login = Login { mechanism, properties, takes_refusal, ..Login::default() };
        self.phase = Phase::Verifying(Vec::new());
        hub.effects.push_back(Effect::CheckLogin(self.id, Box::new(attempt)));
        Ok(())
    }

    fn admit(&mut self, user: &User) {
        (self.user, self.login.user_id, self.phase) = (user.name.clone(), Some(user.id), Phase::Tuning);
        let (channel_max, frame_max, heartbeat) = (MAX_CHANNELS, MAX_FRAME_BYTES as u32, HEARTBEAT_SECONDS);
        self.tell(AMQPMethod::Tune(connection::Tune { channel_max, frame_max, heartbeat }));
    }

    /// The refusal has been logged, at a bounded rate, by whoever made it.
    fn refuse(&mut self, hub: &mut Hub, error: LoginError) {
        if !self.login.takes_refusal {
            return self.hang_up();
        }
        let mechanism = self.login.mechanism;
        let fault = match error {
            // Clients take 403 to be final, and try again after 320.
            LoginError::Busy => Fault::new(ConnectionCode::ConnectionForced, error),
            LoginError::Refused => Fault::new(
                ConnectionCode::AccessRefused,
                format_args!(
                    "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
                ),
            ),
        };
        self.close_with(hub, &fault);
    }

    /// Checks that its user may open a vhost, and counts it towards the limits of both.
    pub(super) fn enter(&mut self, hub: &Hub, name: &str) -> Result<VhostId, Fault> {
        let found = hub.definitions.check_vhost_access(&self.user, name.as_bytes())?;
        let vhost = found.id;
        self.login.vhost = found.name.clone();
        if self.origin.is_in_process {
            return Ok(vhost);
        }
        let (census, user) = (&hub.seat.census, text(&self.user));
        let limit = hub.definitions.vhost_limits(vhost).max(Limit::Connections);
        let of_vhost = census.enter(Counted::VhostConnections(vhost), limit).map_err(|limit| {
            not_allowed(format_args!(
                "access to vhost '{name}' refused for user '{user}': connection limit ({limit}) is reached"
            ))
        })?;
        let of_user = self.count(hub, Counted::UserConnections, Limit::Connections).map_err(|limit| {
            not_allowed(format_args!(
                "connection refused for user '{user}': user connection limit ({limit}) is reached"
            ))
        })?;
        self.login.entries = Some([of_vhost, of_user]);
        Ok(vhost)
    }

    /// Counts a new channel towards its user's limit.
    pub fn count_channel(&self, hub: &Hub) -> Result<Option<Entry>, Fault> {
        let entry = (!self.origin.is_in_process).then(|| self.count(hub, Counted::UserChannels, Limit::Channels));
        entry.transpose().map_err(|limit| {
            let user = text(&self.user);
            not_allowed(format_args!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            ))
        })
    }

    fn count(&self, hub: &Hub, counted: fn(u64) -> Counted, limit: Limit) -> Result<Entry, u64> {
        let limit = hub.definitions.user(&self.user).and_then(|user| user.limits.max(limit));
        hub.seat.census.enter(counted(self.login.user_id.unwrap_or_default()), limit)
    }

    /// Closes it if its user or its vhost has been deleted.
    pub fn check_standing(&mut self, hub: &mut Hub) {
        let Some(id) = self.login.user_id else { return };
        let detail = if hub.definitions.user(&self.user).is_none_or(|user| user.id != id) {
            format!("user '{}' is deleted", text(&self.user))
        } else if matches!(self.phase, Phase::Open) && hub.definitions.vhost_by_id(self.vhost()).is_none() {
            format!("vhost '{}' is deleted", text(&self.login.vhost))
        } else {
            return;
        };
        self.abort(hub, &Fault::new(ConnectionCode::ConnectionForced, detail));
    }
}

fn not_allowed(detail: impl std::fmt::Display) -> Fault {
    Fault::new(ConnectionCode::NotAllowed, detail)
}

/// The user and password of a SASL PLAIN response, which follow an identity to act as. That one is not used.
fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    parts.next().zip(parts.next())
}

/// The user and password of an AMQPLAIN response: a field table with no size in front.
fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = Table::parse(response).ok()?;
    table.get("LOGIN")?.as_string().zip(table.get("PASSWORD")?.as_string())
}
