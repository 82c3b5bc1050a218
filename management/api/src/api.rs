//! What every operation is made from.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use warren_access::{Attempt, Dialer, Logins, Origin, Session, Tls};
use warren_amqp::protocol::AMQPClass;
use warren_catalog::{Client, Cursor, Edit, Operator, Setting, SettingKey};
use warren_observe::Observer;

use crate::view::Mirror;
use crate::{Caller, Error, Importer, Result, View};

/// Requests that may hold a large body at once. Another waits its turn, for as long as a body may take.
const MAX_LARGE_UPLOADS: usize = 2;
/// Long lists that may be on their way at once. Another gets 503.
const MAX_LONG_LISTS: usize = 8;
/// How long the front may take over an operation: more than it waits for the catalog. Then the caller gets 503.
const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

/// What the API of one front is joined to.
pub struct Config {
    /// Its node's name.
    pub node: String,
    /// The cluster's name in the topology. A name that an operator has set since takes its place.
    pub cluster: Option<String>,
    /// Makes changes.
    pub catalog: Client,
    /// The catalog's feed, from its start.
    pub cursor: Cursor,
    /// Asks the nodes.
    pub observer: Observer,
    /// Checks and hashes passwords.
    pub logins: Logins,
    /// Opens sessions with the node's own front.
    pub dialer: Dialer,
    /// The node's certificate.
    pub tls: Option<Tls>,
    /// Imports definitions.
    pub importer: Importer,
    /// Gives orders to the cluster, if the node is in one.
    pub operator: Option<Operator>,
}

/// The operations on a cluster. Each takes its [`Caller`], and refuses what that user may not do. Cheap to clone.
#[derive(Clone)]
pub struct Api(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) node: String,
    pub(crate) cluster: Option<String>,
    pub(crate) catalog: Client,
    pub(crate) logins: Logins,
    pub(crate) tls: Option<Tls>,
    pub(crate) importer: Importer,
    pub(crate) operator: Option<Operator>,
    observer: Observer,
    dialer: Dialer,
    mirror: Mirror,
    uploads: Arc<Semaphore>,
    long_lists: Arc<Semaphore>,
}

/// What came of making or replacing a thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// It is new.
    Created,
    /// There was one of that name.
    Existed,
}

impl Put {
    pub(crate) fn over<T>(before: Option<T>) -> Self {
        before.map_or(Self::Created, |_| Self::Existed)
    }
}

impl Api {
    /// The API of a front. [`Self::follow_catalog`] must run beside it.
    pub fn new(
        Config { node, cluster, catalog, cursor, observer, logins, dialer, tls, importer, operator }: Config,
    ) -> Self {
        let [uploads, long_lists] = [MAX_LARGE_UPLOADS, MAX_LONG_LISTS].map(Semaphore::new).map(Arc::new);
        let mirror = Mirror::new(cursor);
        Self(Arc::new(Shared {
            node,
            cluster,
            catalog,
            logins,
            tls,
            importer,
            operator,
            observer,
            dialer,
            mirror,
            uploads,
            long_lists,
        }))
    }

    /// Keeps up with the catalog for as long as it is polled.
    pub async fn follow_catalog(self) {
        self.0.mirror.follow().await
    }

    /// The definitions. It checks no access.
    pub fn view(&self) -> View<'_> {
        self.0.mirror.view()
    }

    /// Asks the nodes. It checks no access.
    pub fn observer(&self) -> &Observer {
        &self.0.observer
    }

    /// The name of the node that serves this API.
    pub fn node_name(&self) -> &str {
        &self.0.node
    }

    /// Whether the node is in touch with the catalog. If not, its definitions are the last that it heard of.
    pub fn is_current(&self) -> bool {
        self.0.catalog.lease().holds()
    }

    /// Checks a password. Failures are logged and slowed, as they are for AMQP.
    pub async fn login(&self, name: &[u8], password: &[u8], origin: &Origin) -> Result<Caller> {
        if !self.view().is_complete() {
            return Err(Error::unavailable("this node has yet to hear from the catalog"));
        }
        let attempt = Attempt::new(name, password, self.view().user(name).cloned(), origin);
        Caller::new(self.0.logins.check(attempt).await?)
    }

    /// A user as the definitions have it now, for whoever has already made sure who is asking.
    pub fn caller(&self, name: &str) -> Result<Caller> {
        Caller::new(self.view().user(name.as_bytes()).cloned().ok_or_else(Error::not_authenticated)?)
    }

    /// Works in a vhost as an AMQP client with the caller's name would, with the same permissions and rules.
    pub(crate) async fn in_session<T, Work: Future<Output = Result<(Session, T)>>>(
        &self,
        caller: &Caller,
        vhost: &str,
        work: impl FnOnce(Session) -> Work,
    ) -> Result<T> {
        let id = caller.vhost(&self.view(), vhost)?.id;
        if self.view().permission(&caller.user().name, id).is_none() {
            return Err(Error::not_authorised(format_args!(
                "user '{}' has no permissions in this vhost",
                caller.name()
            )));
        }
        let whole = async {
            let (session, outcome) = work(self.dial(caller, vhost).await?).await?;
            session.close().await?;
            Ok(outcome)
        };
        timeout(SESSION_TIMEOUT, whole).await.unwrap_or_else(|_| {
            Err(Error::unavailable(format_args!("no answer came within {SESSION_TIMEOUT:?}; it may yet take effect")))
        })
    }

    /// A session as the caller. Only work that is within [`Self::in_session`] has a limit on its time.
    pub(crate) async fn dial(&self, caller: &Caller, vhost: &str) -> Result<Session> {
        Ok(self.0.dialer.open(&caller.name(), vhost).await?)
    }

    /// Sends one AMQP method for the caller, with these arguments, and gives the answer.
    pub(crate) async fn call(
        &self,
        caller: &Caller,
        vhost: &str,
        method: AMQPClass,
        table: &[u8],
    ) -> Result<AMQPClass> {
        self.in_session(caller, vhost, |mut session| async move {
            let answer = session.call(method, table).await?;
            Ok((session, answer))
        })
        .await
    }

    pub(crate) async fn edit(&self, edit: Edit) -> Result<()> {
        Ok(self.0.catalog.edit(edit).await?)
    }

    pub(crate) async fn set(&self, setting: impl Into<Setting>) -> Result<Put> {
        let setting = setting.into();
        let put = Put::over(self.view().setting(&setting.key()));
        self.edit(Edit::Set(setting)).await.map(|()| put)
    }

    pub(crate) async fn clear(&self, key: SettingKey) -> Result<()> {
        self.edit(Edit::Clear(key)).await.map_err(Error::in_path)
    }

    pub(crate) async fn turn_to_upload(&self) -> Option<OwnedSemaphorePermit> {
        self.0.uploads.clone().acquire_owned().await.ok()
    }

    pub(crate) fn turn_to_list(&self) -> Result<OwnedSemaphorePermit> {
        let busy = |_| Error::unavailable(format_args!("{MAX_LONG_LISTS} long lists are being sent; ask for a page"));
        self.0.long_lists.clone().try_acquire_owned().map_err(busy)
    }
}
