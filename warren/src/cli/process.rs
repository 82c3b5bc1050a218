//! What belongs to the process and not to a node: its limits, its signals and its end at a panic.

use std::io::{self, Write};
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::oneshot;
use warren_client::Signals;

use crate::error::{Context, Error};
use crate::{Cluster, Node, first_user};

pub(super) fn prepare() {
    abort_on_panic();
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Tokio would end only the task, and leave a node that holds its lease and does half of its work. The workspace's
/// `panic = "abort"` prevents that too, but a package is built without the workspace's profiles.
fn abort_on_panic() {
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::abort();
    }));
}

pub(super) fn block_on(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start a runtime")?.block_on(work)
}

/// Runs a node until it is asked to stop. A further Ctrl-C ends the process at once, which loses nothing confirmed.
pub(super) fn run_node(mut node: Node, cluster: Option<Cluster>, supervised: bool) -> Result<(), Error> {
    node.first_user = first_user::from_environment()?;
    // Reading the command line took half a megabyte, which this thread will not need again.
    mimalloc::collect(true);
    super::thrift::practise();
    block_on(async {
        let mut signals = catch_signals()?;
        let stop = async move {
            // A terminal's Ctrl-C reaches the parent too, which stops its nodes in order.
            if supervised {
                tokio::select! {
                    _ = signals.terminate.recv() => return,
                    () = end_of_input() => return,
                }
            }
            signals.next().await;
            tokio::spawn(async move {
                insistence(&mut signals).await;
                tracing::warn!("stopping at once");
                std::process::exit(1);
            });
        };
        node.run(cluster, stop, |address| _ = writeln!(io::stdout(), "Warren is ready at amqp://{address}")).await
    })
}

/// The parent holds the other end, so this also completes when the parent is killed.
async fn end_of_input() {
    let (open, ended) = oneshot::channel::<()>();
    // A read of tokio's own standard input could not be cancelled, and would keep the runtime from stopping.
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });
    let _ = ended.await;
}

pub(super) fn catch_signals() -> Result<Signals, Error> {
    Signals::catch().context("cannot catch signals")
}

/// A Ctrl-C while stopping. Another SIGTERM does not count: tools such as `timeout` send two, and mean one.
pub(super) async fn insistence(signals: &mut Signals) {
    signals.interrupt.recv().await;
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    const IS_CHILD: &str = "WARREN_TEST_PANIC";

    #[tokio::test]
    async fn a_panic_in_one_task_ends_the_process() {
        if std::env::var_os(IS_CHILD).is_some() {
            prepare();
            setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
            return drop(tokio::spawn(async { panic!("a broken invariant") }).await);
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args([thread::current().name().unwrap(), "--nocapture"]).env(IS_CHILD, "").output().unwrap();
        assert_eq!(output.status.signal(), Some(rustix::process::Signal::ABORT.as_raw()));
        assert!(String::from_utf8_lossy(&output.stderr).contains("a broken invariant"));
    }
}
