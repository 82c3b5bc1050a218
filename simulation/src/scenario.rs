//! One seed's run: start a cluster, work it under faults, let it heal, and judge what the clients saw.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Builder;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::Level;
use tracing_subscriber::fmt::format::Writer;
use warren_proto::Timestamp;

use crate::clients::{self, Stage};
use crate::cluster::{Cluster, Ending, Layout};
use crate::entropy::{one_in, pick};
use crate::faults::{Scope, Weather};
use crate::history::{Exchange, Queue};
use crate::record::{self, violation};
use crate::{Sabotage, check, entropy, faults, operator};

/// The time of day at which every run starts.
const START: Timestamp = Timestamp(1_800_000_000_000);

/// How long a cluster with no faults may take to start, to answer all that it was asked, or to deliver all that it owes.
const PATIENCE: Duration = Duration::from_secs(90);

/// After this long without a fault, every broken link has been noticed and made again.
const HEALING: Duration = Duration::from_secs(5);

/// A run ends when nothing is owed, and clients have seen nothing for this long.
const QUIET: Duration = Duration::from_secs(2);

const PUBLISHERS: usize = 3;

/// Prints the run's report, and says whether it passed.
pub fn run(seed: u64, sabotage: Option<Sabotage>, verbosity: u8) -> bool {
    if let Some(level) = verbosity.checked_sub(1) {
        let level = [Level::INFO, Level::DEBUG, Level::TRACE][usize::from(level.min(2))];
        let time: fn(&mut Writer<'_>) -> _ =
            |out| write!(out, "{:9.3}", warren_runtime::now().since(START).as_secs_f64());
        let targets = tracing_subscriber::filter::Targets::new().with_target("warren", level);
        let log = tracing_subscriber::fmt().with_max_level(level).with_timer(time).with_ansi(false).with_target(false);
        let log = tracing_subscriber::layer::SubscriberExt::with(log.with_writer(std::io::stderr).finish(), targets);
        tracing_subscriber::util::SubscriberInitExt::init(log);
    }
    // tokio would keep a task's panic to itself.
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::exit(1);
    }));
    // A thread that has drawn no randomness yet.
    let simulation = std::thread::spawn(move || {
        entropy::seed_this_thread(seed);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing of the system");
        // In a `LocalRuntime`, tasks would bypass their node's own `LocalSet`, and outlive its crash.
        let tasks = LocalSet::new();
        tasks.block_on(&runtime, async {
            warren_runtime::simulate_this_thread(START);
            if let Err(what) = play(seed, sabotage).await {
                violation("stuck", format_args!("{what}, {PATIENCE:?} after the last fault"));
            }
        });
        // The process is about to end, and the cluster need not be taken apart first.
        std::mem::forget((tasks, runtime));
        record::report()
    });
    simulation.join().unwrap_or(false)
}

/// An error says what never finished.
async fn play(seed: u64, sabotage: Option<Sabotage>) -> Result<(), &'static str> {
    // Kinds of run take turns, so that a few seeds have each.
    let (scope, is_replicated) = match (sabotage, seed % 8) {
        (Some(sabotage), _) => (Scope::Anything, sabotage == Sabotage::EarlyConfirm),
        (None, 0) => (Scope::Routers, seed % 32 == 24),
        (None, 1) => (Scope::OneReplica(pick(Ending::ALL)), true),
        (None, turn) => (Scope::Anything, turn % 3 == 0),
    };
    let (weather, cluster) =
        (Weather::choose(scope, sabotage), Cluster::start(Layout::choose(scope, is_replicated), sabotage));
    let stage = Rc::new(Stage::new(cluster.clone(), weather));
    timeout(PATIENCE, clients::set_up(&stage)).await.map_err(|_| "the first queues are not declared")?;
    timeout(PATIENCE, cluster.catalog.come_to_rest()).await.map_err(|_| "the first partitions are not founded")?;

    let publishers: Vec<_> = (0..PUBLISHERS).map(|_| spawn_local(clients::publish(stage.clone()))).collect();
    let admins = Exchange::BOUND.map(|exchange| spawn_local(clients::administer(stage.clone(), exchange)));
    clients::start_consumers(&stage);
    let operator = (scope == Scope::Anything && sabotage.is_none() && !one_in(3))
        .then(|| spawn_local(operator::operate(stage.clone(), is_replicated)));
    faults::inflict(&stage).await;

    tracing::info!("the faults are over");
    sleep(HEALING).await;
    stage.wind_down();
    timeout(PATIENCE, join_all(publishers)).await.map_err(|_| "a publisher waits for confirms")?;
    timeout(PATIENCE, join_all(admins)).await.map_err(|_| "a change of definitions is not answered")?;
    let rest = async {
        join_all(operator).await;
        cluster.catalog.come_to_rest().await;
    };
    timeout(PATIENCE, rest).await.map_err(|_| "a move or a change of replicas goes on")?;
    clients::read_backlog(&stage);

    let is_replicated = |queue: Queue| cluster.catalog.was_always_replicated(&queue.to_string());
    let mut findings = Vec::new();
    for _ in 0..PATIENCE.as_secs() / QUIET.as_secs() {
        let before = stage.history.borrow().moment();
        sleep(QUIET).await;
        findings = check::judge(&stage.history.borrow(), scope, &is_replicated);
        if findings.is_empty() && stage.history.borrow().moment() == before {
            return Ok(());
        }
    }
    findings.iter().for_each(|(kind, detail)| violation(kind, detail));
    if findings.is_empty() { Err("deliveries go on") } else { Ok(()) }
}
