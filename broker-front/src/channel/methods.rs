//! Which method does what.

use warren_amqp::protocol::{AMQPClass, access, basic, channel, confirm, exchange, queue, tx};
use warren_amqp::{Ack, ConnectionCode, Method, Nack, Reject};
use warren_proto::parcel::Outcome;
use warren_proto::table::Table;

use super::waiting::{Awaiting, Step};
use super::{Scope, State};
use crate::fault::Fault;

impl Scope<'_> {
    /// Begins a method, or begins it again after a wait.
    pub(super) fn handle_method(&mut self, payload: &[u8]) -> Step {
        let method = Method::parse(payload).map_err(Fault::syntax)?;
        if self.channel.state == State::Closed {
            return self.open(&method);
        }
        let refusal = |requeue| if requeue { Outcome::Requeue } else { Outcome::Reject };
        match method {
            Method::Publish(publish) => self.begin_publish(publish),
            Method::Ack(Ack { tag, multiple }) => self.settle_tag(tag, multiple, Outcome::Ack)?,
            Method::Nack(Nack { tag, multiple, requeue }) => self.settle_tag(tag, multiple, refusal(requeue))?,
            Method::Reject(Reject { tag, requeue }) => self.settle_tag(tag, false, refusal(requeue))?,
            // Publishes take another way than everything else, so everything else waits for them.
            _ if self.channel.unsettled > 0 => return Ok(Some(Awaiting::Settlement)),
            Method::Qos { prefetch_size, prefetch_count, global } => {
                return self.qos(prefetch_size, prefetch_count, global);
            }
            Method::Other { method, table } => {
                return self.dispatch(method, Table::parse(table).map_err(Fault::syntax)?);
            }
            Method::Deliver(_) => return Err(not_for_servers()),
        }
        Ok(None)
    }

    fn open(&mut self, method: &Method<'_>) -> Step {
        let Method::Other { method: AMQPClass::Channel(channel::AMQPMethod::Open(_)), .. } = method else {
            return Err(Fault::new(ConnectionCode::ChannelError, "expected 'channel.open'"));
        };
        self.channel.entry = self.client.count_channel(self.hub)?;
        self.channel.state = State::Open;
        self.hub.tally.churn.channels_opened += u64::from(self.client.is_counted);
        self.answer(false, method!(channel::OpenOk {}, Channel))
    }

    fn dispatch(&mut self, method: AMQPClass, arguments: Table<'_>) -> Step {
        match method {
            AMQPClass::Channel(method) => self.dispatch_channel(method),
            AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare)) => self.declare_exchange(&declare, arguments),
            AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete)) => self.delete_exchange(&delete),
            AMQPClass::Exchange(exchange::AMQPMethod::Bind(bind)) => self.bind_exchange(&bind, arguments),
            AMQPClass::Exchange(exchange::AMQPMethod::Unbind(unbind)) => self.unbind_exchange(&unbind, arguments),
            AMQPClass::Queue(queue::AMQPMethod::Declare(declare)) => self.declare_queue(&declare, arguments),
            AMQPClass::Queue(queue::AMQPMethod::Delete(delete)) => self.delete_queue(&delete),
            AMQPClass::Queue(queue::AMQPMethod::Purge(purge)) => self.purge_queue(&purge),
            AMQPClass::Queue(queue::AMQPMethod::Bind(bind)) => self.bind_queue(&bind, arguments),
            AMQPClass::Queue(queue::AMQPMethod::Unbind(unbind)) => self.unbind_queue(&unbind, arguments),
            AMQPClass::Basic(basic::AMQPMethod::Consume(consume)) => self.consume(&consume, arguments),
            AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)) => self.cancel(cancel),
            AMQPClass::Basic(basic::AMQPMethod::Get(get)) => self.get(&get),
            AMQPClass::Basic(basic::AMQPMethod::Recover(recover)) => self.recover(recover.requeue, false),
            AMQPClass::Basic(basic::AMQPMethod::RecoverAsync(recover)) => self.recover(recover.requeue, true),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => self.select_confirms(select.nowait),
            AMQPClass::Tx(tx::AMQPMethod::Select(_)) => self.select_transactions(),
            AMQPClass::Tx(tx::AMQPMethod::Commit(_)) => self.commit(),
            AMQPClass::Tx(tx::AMQPMethod::Rollback(_)) => self.roll_back(),
            // A leftover of version 0-8, which some clients still send.
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                self.answer(false, method!(access::RequestOk {}, Access))
            }
            _ => Err(not_for_servers()),
        }
    }

    fn dispatch_channel(&mut self, method: channel::AMQPMethod) -> Step {
        match method {
            channel::AMQPMethod::Open(_) => Err(Fault::new(ConnectionCode::ChannelError, "second 'channel.open' seen")),
            channel::AMQPMethod::Flow(channel::Flow { active: true }) => {
                self.answer(false, method!(channel::FlowOk { active: true }, Channel))
            }
            channel::AMQPMethod::Flow(_) => Err(Fault::not_implemented("active=false")),
            channel::AMQPMethod::Close(_) => {
                if let Some(awaiting) = self.cancel_auto_deleting() {
                    return Ok(Some(awaiting));
                }
                self.reset(State::Closed);
                self.answer(false, method!(channel::CloseOk {}, Channel))
            }
            channel::AMQPMethod::OpenOk(_) | channel::AMQPMethod::FlowOk(_) | channel::AMQPMethod::CloseOk(_) => {
                Err(not_for_servers())
            }
        }
    }
}

fn not_for_servers() -> Fault {
    Fault::new(ConnectionCode::CommandInvalid, "unimplemented method")
}
