//! What a run reports: the cases that it reached, the promises that it saw broken, and a digest of all that happened.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

macro_rules! cases {
    ($($case:ident: $name:literal,)*) => {
        /// Something that a run may reach. A campaign fails if it never reaches one of them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Case { $($case,)* }

        pub const CASES: &[(Case, &str)] = &[$((Case::$case, $name),)*];
    };
}

cases! {
    Confirmed: "messages confirmed",
    Nacked: "messages nacked",
    Returned: "messages returned",
    Delivered: "deliveries",
    Redelivered: "deliveries marked redelivered",
    DeadLetter: "dead letters delivered",
    Change: "declares, binds, unbinds and deletes",
    Probe: "changes looked for through another connection",
    FailedEpoch: "epochs failed",
    Gap: "gaps shown to a receiver",
    Duplicate: "batches sent again to a partition that had taken them",
    AsOf: "retries routed by bindings that had since changed",
    LostFrame: "frames lost with their link",
    FullLink: "links filled",
    Cut: "partitions",
    Pause: "pauses",
    FrontCrash: "fronts crashed",
    RouterCrash: "routers crashed",
    QueueCrash: "queue nodes crashed",
    PowerLoss: "power losses",
    Blackout: "power losses on all nodes at once",
    CleanStop: "clean stops",
    Recovery: "partitions opened with stored messages",
    Relay: "batches relayed to another site",
    Deferral: "batches put off for a lost partition",
    Failover: "changes of a partition's leader",
    Reattachment: "consumers reattached with messages in hand",
    ShardMove: "consumers taken along to another shard",
    Wipe: "replicas wiped",
    Damage: "replicas damaged",
    Reconfiguration: "changes of a replica set",
    Move: "queues moved",
    CancelledMove: "moves cancelled",
    CatalogElection: "changes of the catalog's leader",
    Expiry: "leases run out",
}

#[derive(Default)]
struct Record {
    counts: BTreeMap<Case, u64>,
    violations: Vec<String>,
    digest: DefaultHasher,
}

thread_local! {
    static RECORD: RefCell<Record> = RefCell::default();
}

/// How many violations are printed. One fault usually breaks a promise for many messages.
const MAX_SHOWN: usize = 8;

pub fn count(case: Case) {
    RECORD.with_borrow_mut(|record| *record.counts.entry(case).or_default() += 1);
}

/// Adds an event, and its time, to the digest.
pub fn digest(event: impl Hash) {
    RECORD.with_borrow_mut(|record| (warren_runtime::now(), event).hash(&mut record.digest));
}

/// Fails the run. `kind` is one word.
pub fn violation(kind: &str, detail: impl Display) {
    tracing::error!("{kind}: {detail}");
    RECORD.with_borrow_mut(|record| record.violations.push(format!("{kind}: {detail}")));
}

/// Prints the counts and the digest, and violations on standard error. Says whether there were none.
pub fn report() -> bool {
    RECORD.with_borrow(|Record { counts, violations, digest }| {
        for (case, name) in CASES {
            println!("{:>9} {name}", counts.get(case).unwrap_or(&0));
        }
        println!("history {:016x}", digest.finish());
        violations.iter().take(MAX_SHOWN).for_each(|violation| eprintln!("{violation}"));
        if violations.len() > MAX_SHOWN {
            eprintln!("and {} more", violations.len() - MAX_SHOWN);
        }
        violations.is_empty()
    })
}
