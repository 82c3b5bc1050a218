//! The links between two nodes, one after another. Like TCP, each of a link's two connections keeps order and loses
//! only what is on its way when it breaks. Each end learns of that in its own time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::Notify;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use warren_proto::parcel::{Parcel, Settled, Share};
use warren_proto::wire::{Decoder, Encoder};
use warren_transport::{Line, MAX_WAITING_BYTES, Merger, Outgoing, Placed, Sorter, Track};

use super::{Cluster, Node, Run, Trouble};
use crate::Sabotage;
use crate::entropy::{one_in, span};
use crate::record::{Case, count, digest, violation};

/// An end gives up after hearing nothing for this long, as a real one does.
const MAX_SILENCE: Duration = Duration::from_secs(4);

/// How much longer than the express connection the bulk one may take, in milliseconds.
const MAX_BULK_LAG_MS: u64 = 20;

/// Frames on their way over one connection. At the limit its sender waits, as for a full socket.
const MAX_FRAMES: usize = 1024;

struct Frame {
    due: Instant,
    payload: Vec<u8>,
    head: Vec<u8>,
}

struct End<'a> {
    cluster: &'a Cluster,
    own: &'a Node,
    peer: &'a Node,
    line: RefCell<Line>,
    merger: RefCell<Merger<Outgoing<Parcel>>>,
    /// More has come on the express connection.
    progress: Notify,
}

/// One direction of a link, by [`Track`].
fn direction() -> ([Sender<Frame>; 2], [Receiver<Frame>; 2]) {
    let (express, bulk) = (channel(MAX_FRAMES), channel(MAX_FRAMES));
    ([express.0, bulk.0], [express.1, bulk.1])
}

pub(super) async fn keep_linked(cluster: Rc<Cluster>, one: Rc<Node>, other: Rc<Node>) {
    for serial in 0.. {
        cluster.until(|| cluster.can_talk(&one, &other)).await;
        sleep(span(1, 250)).await;
        let Some((one_run, other_run)) = one.run().zip(other.run()).filter(|_| cluster.can_talk(&one, &other)) else {
            continue;
        };
        let (there, back) = (direction(), direction());
        let near = carry(&cluster, (&one, &one_run), &other, serial, (there.0, back.1));
        join(near, carry(&cluster, (&other, &other_run), &one, serial, (back.0, there.1))).await;
    }
}

/// One end, from `Up` to `Down`.
async fn carry(
    cluster: &Cluster,
    (own, run): (&Node, &Run),
    peer: &Node,
    serial: u64,
    (outgoing, [mut express, mut bulk]): ([Sender<Frame>; 2], [Receiver<Frame>; 2]),
) {
    sleep(cluster.latency(peer, own)).await;
    let line = RefCell::new(Line::new(run.switchboard.clone(), peer.id(), serial));
    let end = End { cluster, own, peer, line, merger: RefCell::default(), progress: Notify::new() };
    tracing::trace!("{} is up at {}", peer.name, own.name);
    tokio::select! {
        biased;
        () = cluster.until(|| run.is_over.get()) => {}
        () = cluster.next_reset(own, peer) => {}
        () = end.notice_silence() => {}
        () = end.fill() => {}
        () = end.send(&outgoing) => {}
        () = end.receive(run, Track::Express, &mut express) => {}
        () = end.receive(run, Track::Bulk, &mut bulk) => {}
    }
    tracing::trace!("{} is down at {}", peer.name, own.name);
    (0..express.len() + bulk.len()).for_each(|_| count(Case::LostFrame));
}

impl End<'_> {
    async fn notice_silence(&self) {
        let Self { cluster, own, peer, .. } = self;
        let is_silent = || cluster.is_awake(own) && !(cluster.is_awake(peer) && cluster.passes(peer, own));
        loop {
            cluster.until(is_silent).await;
            if timeout(MAX_SILENCE, cluster.until(|| !is_silent())).await.is_err() {
                return;
            }
        }
    }

    async fn fill(&self) {
        let is_full = || self.cluster.has(Trouble::Full((self.own.index, self.peer.index)));
        loop {
            self.cluster.until(is_full).await;
            count(Case::FullLink);
            self.line.borrow().add_backlog(MAX_WAITING_BYTES.cast_signed());
            self.cluster.until(|| !is_full()).await;
            self.line.borrow().add_backlog(-MAX_WAITING_BYTES.cast_signed());
        }
    }

    async fn send(&self, outgoing: &[Sender<Frame>; 2]) {
        let Self { cluster, own, peer, line, .. } = self;
        // No message here is large, so on some links any may count as heavy.
        let (mut encoders, mut sorter, has_bulk) = (<[Encoder; 2]>::default(), Sorter::default(), one_in(2));
        loop {
            let mut refusals = Vec::new();
            let mut next = Some(poll_fn(|context| line.borrow_mut().poll_outgoing(context)).await);
            while let Some((from, to, parcel)) = next {
                match parcel {
                    Parcel::Publish(publish) if cluster.has(Trouble::Refusing(own.index)) && one_in(4) => {
                        refusals.push((from, to, publish.stamp));
                    }
                    mut parcel => {
                        if let (Parcel::Publish(publish), Some(Sabotage::EarlyConfirm)) = (&parcel, cluster.sabotage) {
                            let verdict = Settled::accepting(&publish.stamp, Share::WHOLE);
                            line.borrow().deliver(to, from, Parcel::Settled(verdict));
                        }
                        cluster.tap.borrow_mut().inspect(cluster, (own, from), (peer, to), &mut parcel);
                        let (track, after) = sorter.place_as(&parcel, has_bulk && one_in(3));
                        Placed { after, outgoing: Outgoing { from, to, parcel } }.encode(&mut encoders[track as usize]);
                    }
                }
                next = poll_fn(|context| match line.borrow_mut().poll_outgoing(context) {
                    Poll::Ready(next) => Poll::Ready(Some(next)),
                    Poll::Pending => Poll::Ready(None),
                })
                .await;
            }
            for ((encoder, outgoing), most_lag_ms) in encoders.iter_mut().zip(outgoing).zip([0, MAX_BULK_LAG_MS]) {
                let (payload, head) = (encoder.payload().concat(), encoder.head().to_vec());
                encoder.clear();
                if !head.is_empty() {
                    digest((own.index, peer.index, &payload, &head));
                    let due = Instant::now() + cluster.latency(own, peer) + span(0, most_lag_ms);
                    _ = outgoing.send(Frame { due, payload, head }).await;
                }
            }
            if !refusals.is_empty() {
                // The source is told as if by the receiver, and may send more until then.
                sleep(span(0, 20)).await;
            }
            for (from, to, stamp) in refusals {
                line.borrow().deliver(to, from, Parcel::EpochFailed(stamp.flow, stamp.epoch));
            }
        }
    }

    /// Returns when it learns that the other end has gone.
    async fn receive(&self, run: &Run, track: Track, incoming: &mut Receiver<Frame>) {
        let Self { cluster, own, peer, .. } = self;
        while let Some(Frame { due, payload, head }) = incoming.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            cluster.until(|| cluster.passes(peer, own)).await;
            if incoming.is_closed() && one_in(2) {
                count(Case::LostFrame);
                break;
            }
            let mut parcels = Vec::new();
            match Placed::decode_all(Decoder::new(&run.budget.share(payload), &head), &mut parcels) {
                Ok(()) => self.deliver(track, parcels).await,
                Err(error) => violation("garbled", error),
            }
        }
        sleep(cluster.latency(peer, own)).await;
        cluster.until(|| cluster.passes(peer, own) && !peer.is_dark.get()).await;
    }

    async fn deliver(&self, track: Track, parcels: Vec<Placed<Parcel>>) {
        for Placed { after, outgoing } in parcels {
            while !self.merger.borrow().can_take(track, after) {
                self.progress.notified().await;
            }
            let hand_over = |Outgoing { from, to, parcel }| self.line.borrow().deliver(from, to, parcel);
            self.merger.borrow_mut().take(track, after, outgoing, hand_over);
        }
        self.progress.notify_waiters();
    }
}
