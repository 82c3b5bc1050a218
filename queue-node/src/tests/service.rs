//! The service on real stores, with the test as its front, its router and its catalog.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, LocalSet};
use warren_catalog::{Change, Client, ClusterId, Feed, Lease, Queue, Request, Snapshot, Submission, Update};
use warren_proto::parcel::*;
use warren_proto::*;
use warren_runtime::{Phase, Settings, Shard};
use warren_transport::{Event, Inbox, Outbox, Service, Switchboard};

use super::rig::*;
use crate::CloseError;

const NODE: NodeId = FRONT.node;

/// A node whose partition `n` holds queue `n`.
struct Node {
    shard: Shard,
    feed: Feed,
    cluster: ClusterId,
    requests: mpsc::Receiver<Submission>,
    inbox: Inbox,
    outbox: Outbox,
    task: JoinHandle<Result<(), CloseError>>,
}

fn queue(number: u32) -> Arc<Queue> {
    Arc::new(Queue {
        id: QueueId(number.into()),
        vhost: VhostId(1),
        name: "q".into(),
        durable: true,
        auto_delete: false,
        owner: None,
        arguments: Default::default(),
        settings: Default::default(),
        partition: PartitionId(number),
        ..Queue::default()
    })
}

impl Node {
    fn start(data: &Path) -> Self {
        let shard = Shard::on_this_thread(Settings::new(NODE));
        let switchboard = Switchboard::new(NODE, 1, &[Service::Front, Service::Queue]);
        let (feed, (client, requests)) = (Feed::default(), Client::new(Lease::permanent()));
        let (inbox, outbox) = switchboard.open(Service::Queue, 0);
        let task = tokio::task::spawn_local(crate::run(
            shard.clone(),
            inbox,
            outbox,
            client,
            feed.cursor(),
            Some(Arc::new(data.to_path_buf())),
        ));
        let (inbox, outbox) = switchboard.open(Service::Front, 0);
        Self { shard, feed, cluster: ClusterId(1), requests, inbox, outbox, task }
    }

    fn snapshot(&mut self, index: CatalogIndex, queues: &[u32]) {
        let partitions =
            [1, 2].map(|id| Change::PartitionSet(warren_catalog::Partition::single(PartitionId(id), NODE).into()));
        let changes = partitions.into_iter().chain(queues.iter().map(|&number| Change::QueueAdded(queue(number))));
        self.feed.publish(Arc::new(Update {
            index,
            changes: changes.collect(),
            snapshot: Some(Snapshot { cluster: self.cluster, ..Snapshot::default() }),
        }));
    }

    fn send(&self, number: u32, parcel: Parcel) {
        self.outbox
            .send(FRONT.port, Address { node: NODE, port: Port::Partition(PartitionId(number)) }, parcel)
            .unwrap();
    }

    fn publish(&self, number: u32, messages: &[Message]) {
        self.send(number, Parcel::Routed(Rig::new(durable()).batch(messages, &[QueueId(number.into())])));
    }

    fn request(&self, number: u32, operation: Operation) {
        let request = Command::Request { id: RequestId(0), catalog: INDEX, queue: QueueId(number.into()), operation };
        self.send(number, Parcel::Command(request));
    }

    async fn next(&mut self) -> Sent {
        let Event::Parcel { parcel, .. } = self.inbox.recv().await else { panic!("there are no links") };
        Sent(vec![parcel])
    }

    async fn stop(self) {
        self.shard.shutdown().advance(Phase::Stopping);
        self.task.await.unwrap().unwrap();
    }
}

async fn in_folder(test: impl AsyncFnOnce(&Path)) {
    LocalSet::new().run_until(test(tempfile::tempdir().unwrap().path())).await;
}

#[tokio::test]
async fn a_clean_restart_keeps_messages_and_marks_only_those_that_were_delivered() {
    in_folder(async |data| {
        let mut node = Node::start(data);
        node.snapshot(INDEX, &[1]);
        node.publish(1, &plain(0..2));
        assert_eq!(node.next().await.verdicts(), [(1, vec![])]);
        node.request(1, Operation::Get { holder: ConsumerId(1), no_ack: false });
        node.next().await;
        node.stop().await;

        let mut node = Node::start(data);
        node.request(1, Operation::Subscribe(terms(2)));
        node.snapshot(INDEX, &[1]);
        assert_eq!(node.next().await.replies(), [Ok(Reply::Done)]);
        let mut seen = Vec::new();
        while seen.len() < 2 {
            seen.extend(node.next().await.seen().iter().map(|seen| (seen.number, seen.redelivered)));
        }
        assert_eq!(seen, [(0, true), (1, false)]);
        node.stop().await;
    })
    .await;
}

#[tokio::test]
async fn a_request_waits_for_its_catalog_index_and_a_snapshot_deletes_what_it_leaves_out() {
    in_folder(async |data| {
        let mut node = Node::start(data);
        node.snapshot(CatalogIndex(1), &[]);
        node.request(1, Operation::Inspect);
        node.send(1, Parcel::Command(Command::Grant(ConsumerId(1), 1)));
        // Another partition's answer shows that the request has been received.
        node.send(2, Parcel::Command(Command::Grant(ConsumerId(2), 1)));
        assert_eq!(node.next().await.notices(), [(2, Notice::Granted { unused: 1 })]);
        node.feed.publish(Arc::new(Update::new(INDEX, vec![Change::QueueAdded(queue(1))])));
        assert_eq!(node.next().await.replies(), [Ok(Reply::Counts { messages: 0, consumers: 0 })]);
        assert_eq!(node.next().await.notices(), [(1, Notice::Granted { unused: 1 })]);

        node.snapshot(CatalogIndex(9), &[]);
        node.request(1, Operation::Inspect);
        assert_eq!(node.next().await.replies(), [Err(Refusal::NoQueue)]);
        node.stop().await;
    })
    .await;
}

#[tokio::test]
async fn a_deletion_that_waits_for_the_catalog_holds_up_no_other_queue() {
    in_folder(async |data| {
        let mut node = Node::start(data);
        node.snapshot(INDEX, &[1, 2]);
        node.request(1, Operation::Delete { if_unused: false, if_empty: false });
        let (request, verdict) = node.requests.recv().await.unwrap();
        assert_eq!(request, Request::DeleteQueue(QUEUE));
        node.publish(2, &plain(0..1));
        assert_eq!(node.next().await.verdicts(), [(1, vec![])]);
        verdict.send(Ok(warren_catalog::Outcome::Done)).unwrap();
        assert_eq!(node.next().await.replies(), [Ok(Reply::Removed(0))]);
        node.stop().await;
    })
    .await;
}

#[tokio::test]
async fn a_partition_that_cannot_open_refuses_while_the_others_go_on() {
    in_folder(async |data| {
        std::fs::create_dir(data.join("partitions")).unwrap();
        std::fs::write(data.join("partitions/1"), "not a folder").unwrap();
        let mut node = Node::start(data);
        node.snapshot(INDEX, &[1, 2]);
        node.publish(1, &plain(0..2));
        assert_eq!(node.next().await.verdicts(), [(1, vec![0, 1])]);
        node.request(1, Operation::Inspect);
        assert_eq!(node.next().await.replies(), [Err(Refusal::Unavailable)]);
        node.publish(2, &plain(0..2));
        assert_eq!(node.next().await.verdicts(), [(1, vec![])]);
        node.stop().await;
    })
    .await;
}

#[tokio::test]
async fn a_rejection_waits_for_the_definitions_that_its_front_knew() {
    in_folder(async |data| {
        let mut node = Node::start(data);
        node.snapshot(INDEX, &[1, 2]);
        node.publish(1, &plain(0..1));
        node.next().await;
        let (consumer, catalog) = (ConsumerId(1), CatalogIndex(INDEX.0 + 1));
        node.request(1, Operation::Get { holder: consumer, no_ack: false });
        let [Ok(Reply::Got { delivery, .. })] = &node.next().await.replies()[..] else { panic!("no message") };
        let ids = ids_of(&seen_in(delivery));
        node.send(1, Parcel::Command(Command::Settle { consumer, outcome: Outcome::Reject, ids, catalog }));
        node.request(1, Operation::Inspect);
        node.send(2, Parcel::Command(Command::Grant(ConsumerId(2), 1)));
        assert_eq!(node.next().await.notices(), [(2, Notice::Granted { unused: 1 })]);
        node.feed.publish(Arc::new(Update::new(catalog, Vec::new())));
        assert_eq!(node.next().await.replies(), [Ok(Reply::Counts { messages: 0, consumers: 0 })]);
        node.stop().await;
    })
    .await;
}

#[tokio::test]
async fn an_older_copy_of_the_catalog_cannot_delete_the_stored_queues() {
    in_folder(async |data| {
        let later = CatalogIndex(INDEX.0 + 1);
        let mut node = Node::start(data);
        node.snapshot(later, &[1]);
        node.publish(1, &plain(0..2));
        node.next().await;
        node.stop().await;
        let whole = Ok(Reply::Counts { messages: 2, consumers: 0 });
        for (index, queues, reply) in [(INDEX, &[][..], Err(Refusal::Unavailable)), (later, &[1], whole)] {
            let mut node = Node::start(data);
            node.snapshot(index, queues);
            node.request(1, Operation::Inspect);
            assert_eq!(node.next().await.replies(), [reply]);
            node.stop().await;
        }
    })
    .await;
}

#[tokio::test]
async fn another_catalog_cannot_delete_the_stored_queues() {
    in_folder(async |data| {
        let mut node = Node::start(data);
        node.snapshot(INDEX, &[1]);
        node.publish(1, &plain(0..2));
        node.next().await;
        for _running_then_restarted in 0..2 {
            node.cluster = ClusterId(2);
            node.snapshot(INDEX, &[]);
            node.request(1, Operation::Inspect);
            assert_eq!(node.next().await.replies(), [Err(Refusal::Unavailable)]);
            node.stop().await;
            node = Node::start(data);
        }
        node.snapshot(INDEX, &[1]);
        node.request(1, Operation::Inspect);
        assert_eq!(node.next().await.replies(), [Ok(Reply::Counts { messages: 2, consumers: 0 })]);
        node.stop().await;
    })
    .await;
}
