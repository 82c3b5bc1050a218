//! One consuming connection.

use std::sync::Arc;
use std::time::Instant;

use amq_protocol::protocol::{AMQPClass, basic};
use warren_amqp::{Ack, Reject};
use warren_client::{CHANNEL, Connection, Incoming, Message};
use warren_proto::properties::Properties;

use crate::args::Mode;
use crate::error::Error;
use crate::ledger::{Arrival, Bookmarks};
use crate::plan::share;
use crate::publisher::publish_plain;
use crate::stamp::{STAMP_BYTES, Stamp, Ticks};
use crate::tally::{Phase, Shared, Tally};

pub struct Consumer {
    shared: Arc<Shared>,
    broker: Connection,
    queues: Vec<u32>,
    bookmarks: Bookmarks,
    /// Which of `queues` was polled last.
    polled: usize,
    /// Gets and cancels that have had no answer.
    unanswered: usize,
    /// The last delivery tag, and the last that has been acknowledged or passed over.
    last_tag: u64,
    acked_tag: u64,
    left_unacked: u64,
    /// The acks that wait for their turn, with their channels.
    kept_back: Vec<(u16, Ack)>,
    /// For the messages that it publishes itself.
    body: Vec<u8>,
}

impl Consumer {
    pub async fn connect(shared: Arc<Shared>, index: u16) -> Result<Self, Error> {
        let (plan, args) = (&shared.plan, &shared.plan.args);
        let mut broker = plan.connect().await?;
        let queues = Vec::from_iter(share(index, args.consumers, args.queues));
        if args.mode != Mode::Get {
            let qos = basic::Qos { prefetch_count: if args.acks.is_some() { plan.prefetch } else { 0 }, global: false };
            for channel in plan.channels() {
                broker.call_on(channel, AMQPClass::Basic(basic::AMQPMethod::Qos(qos.clone()))).await?;
            }
            for &queue in &queues {
                let consume = basic::Consume {
                    queue: plan.queue_name(queue).into(),
                    consumer_tag: queue.to_string().into(),
                    no_ack: args.acks.is_none(),
                    nowait: true,
                    ..Default::default()
                };
                broker.send_on(plan.channel_of(queue), AMQPClass::Basic(basic::AMQPMethod::Consume(consume)))?;
            }
        }
        let body = vec![0; if args.mode == Mode::Reply || args.forward.is_some() { args.size } else { 0 }];
        let bookmarks = Bookmarks::default();
        Ok(Self {
            shared,
            broker,
            queues,
            bookmarks,
            polled: 0,
            unanswered: 0,
            last_tag: 0,
            acked_tag: 0,
            left_unacked: 0,
            kept_back: Vec::new(),
            body,
        })
    }

    /// Consumes until the run stops. The connection is handed back open, so that it can hold what is unacknowledged.
    pub async fn run(mut self) -> Result<Connection, Error> {
        let shared = self.shared.clone();
        let mut phase = shared.phase.subscribe();
        let mut stop = std::pin::pin!(async { drop(phase.wait_for(|phase| *phase == Phase::Stopping).await) });
        loop {
            if shared.plan.args.mode == Mode::Get && self.unanswered == 0 {
                self.poll_next_queue()?;
            }
            tokio::select! {
                biased;
                () = &mut stop => break,
                transferred = self.broker.transfer() => transferred?,
            }
            self.read(&shared)?;
        }

        if shared.plan.args.mode != Mode::Get {
            for &queue in &self.queues {
                let cancel = basic::Cancel { consumer_tag: queue.to_string().into(), nowait: false };
                self.broker
                    .send_on(shared.plan.channel_of(queue), AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)))?;
            }
            self.unanswered = self.queues.len();
        }
        while self.unanswered > 0 {
            self.broker.transfer().await?;
            self.read(&shared)?;
        }
        for (channel, ack) in self.kept_back {
            ack.write(channel, &mut self.broker.out);
        }
        if shared.plan.args.acks.is_some() && self.acked_tag < self.last_tag {
            Ack { tag: self.last_tag, multiple: true }.write(CHANNEL, &mut self.broker.out);
        }
        Ok(self.broker)
    }

    fn poll_next_queue(&mut self) -> Result<(), Error> {
        self.polled = (self.polled + 1) % self.queues.len();
        self.unanswered = 1;
        let plan = &self.shared.plan;
        let get =
            basic::Get { queue: plan.queue_name(self.queues[self.polled]).into(), no_ack: plan.args.acks.is_none() };
        Ok(self.broker.send(AMQPClass::Basic(basic::AMQPMethod::Get(get)))?)
    }

    fn read(&mut self, shared: &Shared) -> Result<(), Error> {
        let mut tally = shared.tally();
        let (now, before) = (Instant::now(), tally.counts);
        let (args, now_ticks) = (&shared.plan.args, shared.ticks(now));
        let mut arrivals = shared.windows.arrivals();
        while let Some(incoming) = self.broker.reader.take()? {
            let Incoming::Message(message) = incoming else {
                self.unanswered = self.unanswered.saturating_sub(1);
                continue;
            };
            let queue = message.consumer.unwrap_or_else(|| {
                self.unanswered = 0;
                self.queues[self.polled]
            });
            if args.retry.is_some() && self.properties()?.headers.is_none() {
                // It has no `x-death`, so this is its first time here.
                Reject { tag: message.tag, requeue: false }.write(CHANNEL, &mut self.broker.out);
                (self.last_tag, self.acked_tag) = (message.tag, message.tag);
                tally.counts.retried += 1;
                continue;
            }
            if let Some(publisher) = self.count(&message, queue, now_ticks, &mut tally) {
                if args.mode == Mode::Reply {
                    let reply_to = self.properties()?.reply_to.map(<[u8]>::to_vec);
                    self.pass_on(&reply_to.ok_or_else(|| Error::protocol("a request has lost its reply-to"))?, false);
                } else {
                    arrivals.note(publisher);
                }
                if let Some(queue) = &args.forward {
                    self.pass_on(queue.as_bytes(), args.persistent);
                }
            }
            self.acknowledge(queue, message.tag, &mut tally);
        }
        if tally.counts != before {
            tally.last_progress = now;
        }
        Ok(())
    }

    /// If the run was waiting for this message, gives its publisher. One with no stamp counts as the first's.
    #[inline]
    fn count(&mut self, message: &Message, queue: u32, now: Ticks, tally: &mut Tally) -> Option<u16> {
        let (plan, counts) = (&self.shared.plan, &mut tally.counts);
        let right_size = message.size == plan.args.size as u64;
        let stamp = Stamp::read(self.broker.reader.body());
        let own = match stamp {
            Some(stamp) => stamp.lane.run() == plan.run,
            None => right_size && plan.args.size < STAMP_BYTES,
        };
        if !own && plan.args.publishers > 0 {
            counts.foreign += 1;
            return None;
        }
        counts.redelivered += u64::from(message.redelivered);
        if let Some(stamp) = stamp {
            match tally.ledger.record(&mut self.bookmarks, queue, stamp, message.redelivered) {
                Arrival::InOrder => {}
                Arrival::Overtaken => counts.out_of_order += 1,
                Arrival::Repeated => {
                    counts.duplicated += u64::from(!message.redelivered);
                    return None;
                }
            }
            counts.wrong_size += u64::from(own && !right_size);
            if own && plan.args.mode != Mode::Reply {
                tally.delivery.record(stamp.due, now);
            }
        }
        counts.received += 1;
        counts.received_bytes += message.size;
        Some(stamp.map_or(0, |stamp| stamp.lane.publisher()))
    }

    /// Those of the message that was read last.
    fn properties(&self) -> Result<Properties<'_>, Error> {
        Properties::parse(self.broker.reader.properties()).map_err(Error::protocol)
    }

    /// Publishes a message with the stamp of the one that was read last.
    fn pass_on(&mut self, queue: &[u8], persistent: bool) {
        if let Some(stamp) = Stamp::read(self.broker.reader.body()) {
            stamp.write(&mut self.body);
        }
        publish_plain(&mut self.broker, b"", queue, persistent, &self.body);
    }

    #[inline]
    fn acknowledge(&mut self, queue: u32, tag: u64, tally: &mut Tally) {
        let args = &self.shared.plan.args;
        self.last_tag = tag;
        let Some(every) = args.acks.map(u64::from) else { return };
        let multiple = every > 1;
        if multiple && tag < self.acked_tag.saturating_add(every) {
            return;
        }
        self.acked_tag = tag;
        if args.leave_unacked.is_some_and(|percent| (self.left_unacked * 100) as f64 + 100.0 <= tag as f64 * percent) {
            self.left_unacked += 1;
            tally.counts.left_unacked += 1;
            return;
        }
        self.kept_back.push((self.shared.plan.channel_of(queue), Ack { tag, multiple }));
        if self.kept_back.len() > args.shuffle_acks.into() {
            let (channel, ack) = self.kept_back.swap_remove(fastrand::usize(..self.kept_back.len()));
            ack.write(channel, &mut self.broker.out);
        }
    }
}
