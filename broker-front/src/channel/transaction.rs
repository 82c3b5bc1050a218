//! Transactions: publishes and settlements that take effect at `tx.commit`.

use warren_proto::parcel::Outcome;
use warren_proto::record::{Record, Records};
use warren_runtime::Charge;

use super::Scope;
use super::confirm::Mode;
use super::unacked::Run;
use super::waiting::{Awaiting, Step};
use crate::fault::Fault;
use crate::limits::{DEFAULT_MESSAGE_BYTES, MAX_UNCOMMITTED_BODIES, READ_BYTES};

#[derive(Debug)]
pub(super) struct Transaction {
    records: Vec<u8>,
    pub count: u32,
    charge: Charge,
    pub settlements: Vec<(Run, Outcome)>,
    /// A queue refused a message of the commit that is under way.
    pub failed: bool,
}

impl Scope<'_> {
    pub(super) fn select_transactions(&mut self) -> Step {
        match self.channel.mode {
            Mode::Plain => {
                let (records, settlements, charge) = (Vec::new(), Vec::new(), self.hub.seat.budget.charge(0));
                let transaction = Transaction { records, count: 0, charge, settlements, failed: false };
                self.channel.mode = Mode::Transaction(Box::new(transaction));
            }
            Mode::Confirm(_) => return Err(Fault::precondition("cannot switch from confirm to tx mode")),
            Mode::Transaction(_) => {}
        }
        self.answer(false, method!(tx::SelectOk {}, Tx))
    }

    fn transaction(&mut self) -> Result<&mut Transaction, Fault> {
        match &mut self.channel.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(Fault::precondition("channel is not transactional")),
        }
    }

    pub(super) fn take_uncommitted(&mut self, record: &Record<'_>) -> Result<(), Fault> {
        let size = record.head_size() + record.body.len();
        let limit = MAX_UNCOMMITTED_BODIES * self.hub.config.max_message_bytes.max(DEFAULT_MESSAGE_BYTES);
        if self.client.uncommitted_bytes + size > limit {
            return Err(Fault::precondition(format_args!(
                "the open transactions of this connection would take more than {limit} bytes"
            )));
        }
        self.client.check_unfinished(self.hub, size)?;
        if self.client.uncommitted_bytes + size > READ_BYTES && !self.hub.can_hold(size) {
            let memory = self.hub.seat.memory_bytes;
            return Err(Fault::precondition(format_args!(
                "the transaction is too large for what is left of this node's {memory} bytes of memory"
            )));
        }
        let transaction = self.transaction()?;
        record.write(&mut transaction.records);
        transaction.count += 1;
        transaction.charge.set(transaction.records.capacity());
        self.client.uncommitted_bytes += size;
        Ok(())
    }

    /// Takes the records out of the open transaction, if there is one.
    pub(super) fn drop_uncommitted(&mut self) -> (Vec<u8>, u32) {
        let Mode::Transaction(transaction) = &mut self.channel.mode else { return Default::default() };
        transaction.charge.set(0);
        self.client.uncommitted_bytes -= transaction.records.len();
        (std::mem::take(&mut transaction.records), std::mem::take(&mut transaction.count))
    }

    pub(super) fn commit(&mut self) -> Step {
        self.transaction()?;
        let (buffer, count) = self.drop_uncommitted();
        if count == 0 {
            return self.finish_commit();
        }
        let records = Records::new(self.hub.seat.budget.share(buffer), count);
        self.client.publisher.push_records(self.hub, self.channel.number, records);
        self.channel.unsettled += u64::from(count);
        Ok(Some(Awaiting::Commit))
    }

    /// Settles only once the publishes are safe, so that a crash between the two repeats work and loses none.
    pub(super) fn finish_commit(&mut self) -> Step {
        let transaction = self.transaction()?;
        let failed = transaction.failed;
        for (run, outcome) in std::mem::take(&mut transaction.settlements) {
            self.settle_now(run, outcome);
        }
        self.grant();
        if failed {
            return Err(Fault::precondition("partial tx completion"));
        }
        self.answer(false, method!(tx::CommitOk {}, Tx))
    }

    pub(super) fn roll_back(&mut self) -> Step {
        for (run, _) in std::mem::take(&mut self.transaction()?.settlements) {
            self.client.wake_by(self.hub, run.due());
            self.channel.unacked.insert(run);
        }
        self.drop_uncommitted();
        self.answer(false, method!(tx::RollbackOk {}, Tx))
    }
}
