//! Vhosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_catalog::{Edit, QueueKind, Vhost};
use warren_observe::Traffic;

use super::figures::Figures;
use super::{Depth, Paced};
use crate::json::text;
use crate::list::Row;
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, Tag, loose};

/// A vhost.
#[derive(Clone, Debug, Serialize)]
pub struct VhostView {
    pub name: String,
    /// RabbitMQ shows these twice.
    #[serde(flatten)]
    pub settings: VhostMetadata,
    pub metadata: VhostMetadata,
    pub tracing: bool,
    pub protected_from_deletion: bool,
    pub cluster_state: Arc<BTreeMap<String, &'static str>>,
    #[serde(flatten)]
    pub depth: Depth,
    pub message_stats: Paced<Traffic>,
    /// The queues that `depth` leaves out, because their node is silent and has never been heard.
    pub uncounted_queues: u64,
}

/// What an operator has said of a vhost.
#[derive(Clone, Debug, Serialize)]
pub struct VhostMetadata {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: &'static str,
}

/// A vhost to make or change. What is left out stays as it is.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NewVhost {
    pub description: Option<String>,
    #[serde(deserialize_with = "loose::tags")]
    pub tags: Option<Vec<String>>,
    #[serde(alias = "defaultqueuetype")]
    pub default_queue_type: Option<String>,
    /// Warren has no tracing, and refuses to promise it.
    #[serde(deserialize_with = "loose::flag")]
    pub tracing: bool,
    /// Nor this.
    #[serde(deserialize_with = "loose::flag")]
    pub protected_from_deletion: bool,
}

impl VhostView {
    /// Whether it seems empty only because nothing is known of its queues.
    pub fn lacks_counts(&self) -> bool {
        self.uncounted_queues > 0 && self.depth.messages() == 0
    }
}

impl Row for Arc<Vhost> {
    fn place(&self) -> impl Ord {
        &self.name
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        [&self.name[..]]
    }
}

impl Api {
    /// The vhosts in which the caller has permissions, or all of them with [`Tag::Monitoring`].
    pub async fn vhosts(&self, caller: &Caller, query: &ListQuery) -> Result<Listing<VhostView>> {
        let vhosts = caller.vhosts_or(&self.view(), None, Tag::Monitoring)?;
        self.list_vhosts(vhosts, query).await
    }

    async fn list_vhosts(&self, vhosts: Vec<Arc<Vhost>>, query: &ListQuery) -> Result<Listing<VhostView>> {
        let (nodes, figures) = self.figures().await;
        let states =
            nodes.nodes.iter().map(|it| (it.node.name.clone(), if it.is_silent { "nodedown" } else { "running" }));
        let cluster_state = Arc::new(BTreeMap::from_iter(states));
        let view = move |vhost: &Arc<Vhost>| {
            let Figures { depth, traffic, uncounted_queues } = figures.get(&vhost.id).copied().unwrap_or_default();
            let (description, tags) = (vhost.description.clone(), vhost.tags.clone());
            let metadata = VhostMetadata { description, tags, default_queue_type: vhost.default_queue_type.name() };
            VhostView {
                name: text(&vhost.name),
                settings: metadata.clone(),
                metadata,
                tracing: false,
                protected_from_deletion: false,
                cluster_state: cluster_state.clone(),
                depth,
                message_stats: traffic,
                uncounted_queues,
            }
        };
        let lacks_counts = vhosts.iter().any(|vhost| view(vhost).lacks_counts());
        Ok(Listing { lacks_counts, ..query.list(vhosts, view)?.without(nodes.silent()) })
    }

    /// One vhost, for an administrator.
    pub async fn vhost(&self, caller: &Caller, name: &str) -> Result<VhostView> {
        caller.require(Tag::Administrator)?;
        let vhost = caller.vhost(&self.view(), name).map_err(Error::in_path)?;
        self.list_vhosts(vec![vhost], &ListQuery::default()).await?.items.next().ok_or_else(Error::not_found)
    }

    /// Makes or changes a vhost. Whoever makes one gets full permissions in it.
    pub async fn put_vhost(&self, caller: &Caller, name: &str, new: NewVhost) -> Result<Put> {
        caller.require(Tag::Administrator)?;
        let NewVhost { description, tags, default_queue_type, tracing, protected_from_deletion } = new;
        if tracing || protected_from_deletion {
            return Err(Error::bad_request("Warren supports neither `tracing` nor `protected_from_deletion`"));
        }
        let kind = |name: String| {
            let unknown =
                || Error::bad_request(format_args!("the default queue type is classic or quorum, not {name:?}"));
            QueueKind::named(name.as_bytes()).ok_or_else(unknown)
        };
        // Terraform sends `undefined` for a type that was not given.
        let default_queue_type =
            default_queue_type.filter(|name| !matches!(&**name, "" | "undefined")).map(kind).transpose()?;
        let (put, creator) = (Put::over(self.view().vhost(name.as_bytes())), Some(caller.name()));
        self.edit(Edit::SetVhost { name: name.into(), description, tags, default_queue_type, creator })
            .await
            .map(|()| put)
    }

    /// Deletes a vhost with all that is in it, and closes its connections.
    pub async fn delete_vhost(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.require(Tag::Administrator)?;
        self.edit(Edit::DeleteVhost(name.into())).await.map_err(Error::in_path)
    }
}
