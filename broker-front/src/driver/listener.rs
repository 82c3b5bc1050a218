//! Takes sockets from the kernel while it has descriptors, and lets them in no faster than the node can serve them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::time::{Instant, sleep};
use warren_runtime::{Shard, Stage};
use warren_transport::unpace_loopback;

use crate::Crowd;
use crate::limits::{MAX_KERNEL_UNSENT_BYTES, STORM_PAUSE};

/// Clients that are let in in a row. Then the shard's established ones have their turn.
const ADMISSIONS_PER_LAP: u32 = 4;

/// While established clients are at work, there is a [`STORM_PAUSE`] after so many in a row.
const ADMISSIONS_PER_SPELL: u32 = 2 * ADMISSIONS_PER_LAP;

/// Clients that are moved from the kernel's backlog to the listener's own line meanwhile.
///
/// The system usually limits its backlog to 4,096. Clients that find it full all try again together a second later, and
/// the kernel then serves nobody else for tens of milliseconds.
const ACCEPTS_PER_LAP: usize = 100;

/// With this many in the line, or with half of the process's descriptors in use, the rest stay in the backlog.
const MAX_LINE: usize = 16_384;

/// With this many handshakes under way on the node, each further few sockets wait for [`STORM_PAUSE`]. So they do
/// while the shard is busy and more are waiting. Accepting does not stop, or sockets that say nothing could keep
/// everyone out until they time out.
const MAX_HANDSHAKES: usize = 2048;

/// How long to stop accepting after a failure, such as running out of descriptors. Clients wait in the backlog.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);

/// Failures are logged no more often than this.
const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// File descriptors that clients may not take, or a quarter of the limit if that is less. Logs and links need them.
const RESERVED_DESCRIPTORS: RawFd = 256;

/// How many descriptors the kernel is asked to make room for at the start, at 8 bytes each. It doubles their table as
/// it fills, and each time stops the thread that asks for some tens of milliseconds.
const PREPARED_DESCRIPTORS: RawFd = 65_536;

fn descriptor_limit() -> RawFd {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(RawFd::MAX)
}

type Client = (TcpStream, SocketAddr);

pub(super) struct Listener {
    socket: tokio::net::TcpListener,
    /// Its sockets are then unpaced from the start.
    is_on_loopback: bool,
    shard: Shard,
    crowd: Arc<Crowd>,
    /// Clients that have left the kernel's backlog, and wait to be let in.
    line: VecDeque<(Client, Instant)>,
    /// Clients that have been let in since none was found waiting.
    in_a_row: u32,
    /// The last client's descriptor, or the highest there is if accepting has failed.
    last_descriptor: RawFd,
    /// Once this has come near the reserve, a low descriptor may be only a gap that a client has left.
    highest_descriptor: RawFd,
    /// The process's limit, as of the last attempt to accept. An operator may change it.
    descriptor_limit: RawFd,
    reported: Option<Instant>,
}

impl Listener {
    pub async fn new(socket: TcpListener, shard: Shard, crowd: Arc<Crowd>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        // The sockets that it accepts inherit these.
        SockRef::from(&socket).set_tcp_nodelay(true)?;
        SockRef::from(&socket).set_tcp_notsent_lowat(MAX_KERNEL_UNSENT_BYTES)?;
        let descriptor_limit = descriptor_limit();
        let highest = descriptor_limit.min(PREPARED_DESCRIPTORS) - 1;
        // If that fails, the table grows as it is needed.
        let prepare = move || (fcntl_dupfd_cloexec(&socket, highest).map(drop), socket).1;
        let socket = tokio::net::TcpListener::from_std(warren_runtime::unblock(prepare).await?)?;
        shard.meter(Stage::Accept).set_bound(MAX_HANDSHAKES as u64);
        let (line, in_a_row, last_descriptor, highest_descriptor, reported) = Default::default();
        Ok(Self {
            socket,
            is_on_loopback: address.ip().is_loopback(),
            shard,
            crowd,
            line,
            in_a_row,
            last_descriptor,
            highest_descriptor,
            descriptor_limit,
            reported,
        })
    }

    /// The next client's socket, which does not block. It outlasts every failure.
    pub async fn accept(&mut self) -> Client {
        // A client that came alone is served before the kernel is asked for another.
        if self.in_a_row % ADMISSIONS_PER_LAP == 1 {
            let makes_way = self.in_a_row % ADMISSIONS_PER_SPELL == 1 && self.crowd.is_serving(self.shard.uptime());
            if self.crowd.handshakes() >= MAX_HANDSHAKES || (self.in_a_row > 1 && (makes_way || !self.shard.has_room()))
            {
                self.pause(STORM_PAUSE).await;
            }
            tokio::task::yield_now().await;
            self.line_up().await;
        }
        let client = match self.line.pop_front() {
            Some((client, since)) => {
                self.shard.meter(Stage::Accept).add_depth(-1);
                self.shard.meter(Stage::Accept).waited(since.elapsed());
                client
            }
            None => self.wait().await,
        };
        self.in_a_row = self.in_a_row.wrapping_add(1);
        client
    }

    /// Moves clients from the kernel's backlog to the line. A failure is met again once the line is empty.
    async fn line_up(&mut self) {
        for _ in 0..ACCEPTS_PER_LAP.min(MAX_LINE - self.line.len()) {
            if self.last_descriptor >= self.descriptor_limit / 2 {
                return;
            }
            let accepted = poll_fn(|context| Poll::Ready(self.poll_accept(context))).await;
            let Poll::Ready(Ok(client)) = accepted else { return };
            self.line.push_back((client, Instant::now()));
            self.shard.meter(Stage::Accept).add_depth(1);
        }
    }

    async fn wait(&mut self) -> Client {
        self.line = VecDeque::new();
        loop {
            let accept = poll_fn(|context| {
                let accepted = self.poll_accept(context);
                self.in_a_row = if accepted.is_ready() { self.in_a_row } else { 0 };
                accepted
            });
            let error = match accept.await {
                Ok(client) => return client,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => error,
            };
            if self.reported.is_none_or(|at| at.elapsed() >= REPORT_PERIOD) {
                self.reported = Some(Instant::now());
                let descriptor_limit = self.descriptor_limit;
                tracing::error!(%error, descriptor_limit, "cannot accept connections for now; those that are open carry on");
            }
            self.pause(FAILURE_PAUSE).await;
        }
    }

    /// Whether only reserved descriptors are left from this one on. A new one always gets the lowest free number.
    fn is_reserved(&self, descriptor: RawFd) -> bool {
        descriptor >= self.descriptor_limit - RESERVED_DESCRIPTORS.min(self.descriptor_limit / 4)
    }

    fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Client>> {
        self.descriptor_limit = descriptor_limit();
        let is_out = self.is_reserved(self.highest_descriptor.saturating_add(1))
            && fcntl_dupfd_cloexec(&self.socket, 0).map_or(true, |next| self.is_reserved(next.as_raw_fd()));
        self.crowd.set_out_of_descriptors(is_out);
        if is_out {
            return Poll::Ready(Err(Errno::MFILE.into()));
        }
        let meter = self.shard.meter(Stage::Accept);
        let accepted = ready!(meter.time(|| self.socket.poll_accept(context)));
        self.last_descriptor = accepted.as_ref().map_or(RawFd::MAX, |(socket, _)| socket.as_raw_fd());
        self.highest_descriptor = self.highest_descriptor.max(self.last_descriptor);
        let (socket, peer) = accepted?;
        meter.batch(1);
        if !self.is_on_loopback {
            unpace_loopback(&socket, peer);
        }
        Poll::Ready(Ok((socket.into_std()?, peer)))
    }

    async fn pause(&self, time: Duration) {
        self.shard.meter(Stage::Accept).stall();
        self.shard.meter(Stage::Accept).stalled(time);
        sleep(time).await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shard.meter(Stage::Accept).add_depth(-(self.line.len() as i64));
        // Closing is not enough: a child that another thread is starting shares the socket until that child's `exec`.
        _ = SockRef::from(&self.socket).shutdown(Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::LocalSet;
    use warren_proto::NodeId;
    use warren_runtime::Settings;

    use super::*;

    #[tokio::test]
    async fn a_crowd_leaves_the_backlog_at_once_shows_as_waiting_and_is_let_in_in_order() {
        let test = async {
            let shard = Shard::on_this_thread(Settings::new(NodeId(1)));
            let socket = TcpListener::bind("127.0.0.1:0").unwrap();
            let crowd = [socket.local_addr().unwrap(); 50].map(|address| TcpStream::connect(address).unwrap());
            let mut listener = Listener::new(socket, shard.clone(), Arc::default()).await.unwrap();
            let waiting = || shard.meter(Stage::Accept).read().depth;
            for client in &crowd[..10] {
                assert_eq!(listener.accept().await.1, client.local_addr().unwrap());
            }
            assert_eq!(waiting(), 40);
            drop(listener);
            assert_eq!(waiting(), 0);
        };
        LocalSet::new().run_until(test).await;
    }
}
