//! Listing, declaring, purging and deleting queues.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep};
use warren_access::Session;
use warren_amqp::protocol::{AMQPClass, queue};
use warren_catalog::{Queue, Vhost, strip_name};
use warren_observe::{Clients, Freshness, QueueReading, QueueReport};

use super::QueueView;
use crate::json::{Object, to_arguments};
use crate::list::{Key, MAX_PAGE_SIZE, Row, Selection};
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, loose};

/// How long a queue that nothing is known of is asked about, and how often: a new partition must first elect a leader.
const FIRST_WORD_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_WORD_PAUSE: Duration = Duration::from_millis(50);

/// A queue to declare.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NewQueue {
    #[serde(deserialize_with = "loose::flag")]
    pub durable: bool,
    #[serde(deserialize_with = "loose::flag")]
    pub auto_delete: bool,
    #[serde(deserialize_with = "loose::object")]
    pub arguments: Object,
}

/// The conditions on deleting a queue.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct DeleteQueue {
    pub if_unused: bool,
    pub if_empty: bool,
}

struct QueueRow {
    vhost: Arc<Vhost>,
    queue: Arc<Queue>,
}

impl Row for QueueRow {
    fn place(&self) -> impl Ord {
        (&self.vhost.name[..], &self.queue.name[..])
    }

    fn names(&self) -> impl IntoIterator<Item = &[u8]> {
        [&self.queue.name[..]]
    }
}

/// The fields of a definition that lists are mostly sorted by, which can be read without making a view.
fn setting(field: &str) -> Option<fn(&Queue) -> Key> {
    Some(match field {
        "type" => |it| Key::Text(it.settings.kind.name().into()),
        "durable" => |it| Key::Number(u8::from(it.durable).into()),
        "policy" => |it| {
            let policy = it.policies.as_ref().and_then(|applied| applied.policy.as_deref());
            policy.map_or(Key::Absent, |name| Key::Text(name.into()))
        },
        _ => return None,
    })
}

/// The same for counts.
fn count(field: &str) -> Option<fn(&QueueReport) -> u64> {
    Some(match field {
        "messages" => QueueReport::messages,
        "messages_ready" => |it| it.ready,
        "messages_unacknowledged" => |it| it.unacked,
        "message_bytes" => |it| it.ready_bytes + it.unacked_bytes,
        "consumers" => |it| it.consumers.into(),
        _ => return None,
    })
}

/// The same for rates, which take longer to work out.
fn rate(field: &str) -> Option<fn(QueueReading) -> f64> {
    Some(match field {
        "message_stats.publish_details.rate" => |it| it.rates.published,
        "message_stats.deliver_get_details.rate" => |it| it.rates.handed_out(),
        "message_stats.ack_details.rate" => |it| it.rates.acked,
        _ => return None,
    })
}

impl Api {
    /// The queues of a vhost, or of all that the caller may look into.
    pub async fn queues(&self, caller: &Caller, vhost: Option<&str>, query: &ListQuery) -> Result<Listing<QueueView>> {
        let mut rows = Vec::new();
        {
            let view = self.view();
            for vhost in caller.vhosts(&view, vhost)? {
                rows.extend(
                    view.queues_in(vhost.id).map(|queue| QueueRow { vhost: vhost.clone(), queue: queue.clone() }),
                );
            }
        }
        let page = self.sort_queues(query.search(rows)?, query).await;
        let (silent_nodes, lacks_counts) = self.count_queues(&page.rows).await;
        let api = self.clone();
        Ok(Listing { silent_nodes, lacks_counts, ..page.into_listing(move |row| api.queue_view(&row)) })
    }

    async fn sort_queues(&self, found: Selection<QueueRow>, query: &ListQuery) -> Selection<QueueRow> {
        let field = match query.field() {
            None | Some("vhost") => return found.sorted(query),
            Some("name") => return found.sorted_by(query, |this, other| this.queue.name.cmp(&other.queue.name)),
            Some(field) => field,
        };
        if let Some(setting) = setting(field) {
            return found.sorted_by_key(query, |row| setting(&row.queue));
        }
        self.observer().refresh_queues().await;
        if let Some(count) = count(field) {
            let table = self.observer().known_queues();
            found.sorted_by_key(query, |row| Key::Number(table.report(row.queue.id).map_or(0, count) as f64))
        } else if let Some(rate) = rate(field) {
            let table = self.observer().known_queues();
            found.sorted_by_key(query, |row| Key::Number(table.get(row.queue.id).map_or(0.0, rate)))
        } else {
            found.sorted_in_turns(query, field, |row: &QueueRow| self.queue_view(row)).await
        }
    }

    /// Asks for these queues' counts. Gives the nodes that do not answer, and whether any count has never been heard.
    async fn count_queues(&self, rows: &[QueueRow]) -> (Vec<String>, bool) {
        let (ids, deadline) =
            (Vec::from_iter(rows.iter().map(|row| row.queue.id)), Instant::now() + FIRST_WORD_PATIENCE);
        loop {
            if ids.len() > MAX_PAGE_SIZE {
                self.observer().refresh_queues().await;
            } else {
                self.observer().queues(&ids).await;
            }
            let (mut silent, mut lacks_counts) = (BTreeSet::new(), false);
            {
                let (view, table) = (self.view(), self.observer().known_queues());
                for (queue, reading) in rows.iter().filter_map(|row| Some((&row.queue, table.get(row.queue.id)?))) {
                    if reading.freshness != Freshness::Fresh {
                        silent.extend(reading.server.or(view.node_of(queue.partition)));
                        lacks_counts |= reading.freshness == Freshness::Unknown;
                    }
                }
                if !lacks_counts || Instant::now() > deadline {
                    return (silent.into_iter().map(|id| view.node_name(id)).collect(), lacks_counts);
                }
            }
            sleep(FIRST_WORD_PAUSE).await;
        }
    }

    fn queue_view(&self, QueueRow { vhost, queue }: &QueueRow) -> QueueView {
        let reading = self.observer().known_queues().get(queue.id);
        QueueView::new(&self.view(), vhost, queue, reading)
    }

    /// A queue's definition, if the caller may look into its vhost.
    pub fn find_queue(&self, caller: &Caller, vhost: &str, name: &str) -> Result<Arc<Queue>> {
        let view = self.view();
        view.queue(caller.vhost(&view, vhost)?.id, name.as_bytes())
            .cloned()
            .ok_or_else(|| Error::missing("queue_not_found"))
    }

    /// One queue, with its consumers.
    pub async fn queue(&self, caller: &Caller, vhost: &str, name: &str) -> Result<QueueView> {
        let queue = self.find_queue(caller, vhost, name).map_err(Error::in_path)?;
        let (consuming, everything) = (Clients::Consuming(queue.id), ListQuery::default());
        let rows = [QueueRow { vhost: caller.vhost(&self.view(), vhost)?, queue }];
        let (_, consumers) =
            tokio::join!(self.count_queues(&rows), self.consumers_among(consuming, |_| true, &everything));
        self.view().queue_by_id(rows[0].queue.id).ok_or_else(Error::not_found)?;
        Ok(self.queue_view(&rows[0]).with_consumers(consumers?.items.collect()))
    }

    /// Declares a queue. One that exists must be alike.
    pub async fn declare_queue(&self, caller: &Caller, vhost: &str, name: &str, new: &NewQueue) -> Result<Put> {
        let put = Put::over(self.find_queue(caller, vhost, name).ok());
        if strip_name(name.as_bytes()).is_empty() {
            return Err(Error::bad_request("a queue needs a name"));
        }
        let NewQueue { durable, auto_delete, ref arguments } = *new;
        let declare = queue::Declare { queue: Session::name(name)?, durable, auto_delete, ..Default::default() };
        self.call(caller, vhost, AMQPClass::Queue(queue::AMQPMethod::Declare(declare)), &to_arguments(arguments)?)
            .await?;
        Ok(put)
    }

    /// Deletes a queue and its messages.
    pub async fn delete_queue(&self, caller: &Caller, vhost: &str, name: &str, conditions: DeleteQueue) -> Result<()> {
        self.find_queue(caller, vhost, name).map_err(Error::in_path)?;
        let DeleteQueue { if_unused, if_empty } = conditions;
        let delete = queue::Delete { queue: Session::name(name)?, if_unused, if_empty, nowait: false };
        self.call(caller, vhost, AMQPClass::Queue(queue::AMQPMethod::Delete(delete)), &[]).await.map(drop)
    }

    /// Drops a queue's ready messages, and says how many there were.
    pub async fn purge_queue(&self, caller: &Caller, vhost: &str, name: &str) -> Result<u32> {
        self.find_queue(caller, vhost, name).map_err(Error::in_path)?;
        let purge = queue::Purge { queue: Session::name(name)?, nowait: false };
        match self.call(caller, vhost, AMQPClass::Queue(queue::AMQPMethod::Purge(purge)), &[]).await? {
            AMQPClass::Queue(queue::AMQPMethod::PurgeOk(purged)) => Ok(purged.message_count),
            _ => Err(warren_access::SessionError::Unexpected.into()),
        }
    }
}
