//! Takes PROXY headers and TLS handshakes on threads of their own, so that a storm of them leaves the shards alone.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use warren_access::{Origin, Reception, Stream, yield_to_shards};
use warren_runtime::{Shard, Stage};

use super::entrance::Socket;
use crate::Crowd;

/// Places for handshakes, each of which holds some tens of KiB. Further clients wait, with their time running.
const MAX_HANDSHAKES: usize = 1024;

/// A handshake that takes longer than this goes on without its place, so that stalled ones keep nobody out.
const PLACE_TIME: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Greeter {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    rules: Arc<Rules>,
}

#[derive(Debug)]
struct Rules {
    shard: Shard,
    crowd: Arc<Crowd>,
    reception: Reception,
    patience: Duration,
    handshakes: Semaphore,
}

/// Counts among the node's handshakes for as long as it exists.
struct Greeting(Arc<Rules>);

impl Greeting {
    fn begin(rules: Arc<Rules>) -> Self {
        rules.crowd.count_handshake(&rules.shard, 1);
        Self(rules)
    }
}

impl Drop for Greeting {
    fn drop(&mut self) {
        self.0.crowd.count_handshake(&self.0.shard, -1);
    }
}

impl Greeter {
    /// Starts a thread for every two shards.
    pub fn new(shard: Shard, crowd: Arc<Crowd>, reception: Reception, patience: Duration) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(shard.count().div_ceil(2).into()).thread_name("greeter");
        let runtime = Some(builder.on_thread_start(yield_to_shards).enable_all().build()?);
        let handshakes = Semaphore::new(MAX_HANDSHAKES);
        Ok(Self { runtime, rules: Arc::new(Rules { shard, crowd, reception, patience, handshakes }) })
    }

    /// Greets a client, and passes it to `then` if that goes well. It returns at once.
    pub fn greet<F: Future<Output: Send> + Send>(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        then: impl FnOnce(Socket, Origin) -> F + Send + 'static,
    ) {
        let Some(runtime) = &self.runtime else { return };
        let greeting = Greeting::begin(self.rules.clone());
        runtime.spawn(async move {
            let Greeting(rules) = &greeting;
            let received = tokio::time::timeout(rules.patience, rules.receive(socket, peer)).await;
            match received.unwrap_or_else(|_| Err(io::Error::other("its handshake took too long"))) {
                Ok((socket, origin)) => _ = then(socket, origin).await,
                // That is how a port is checked from outside.
                Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                    tracing::debug!(%peer, "a client left during its handshake");
                }
                Err(error) => {
                    rules.shard.meter(Stage::Accept).refuse(1);
                    tracing::warn!(%peer, "refused a connection: {:?}", error.to_string());
                }
            }
        });
    }
}

impl Rules {
    async fn receive(&self, socket: TcpStream, peer: SocketAddr) -> io::Result<(Socket, Origin)> {
        let socket = tokio::net::TcpStream::from_std(socket)?;
        // A client that says nothing takes no other's place.
        socket.readable().await?;
        let place = self.handshakes.acquire().await;
        let mut receiving = pin!(self.shard.meter(Stage::Accept).time_polls(self.reception.receive(socket, peer)));
        let prompt = tokio::time::timeout(PLACE_TIME, &mut receiving).await;
        drop(place);
        Ok(match if let Ok(received) = prompt { received } else { receiving.await }? {
            (Stream::Plain(socket), origin) => (Socket::Tcp(socket.into_std()?), origin),
            (Stream::Tls(stream), origin) => (Socket::Tls(stream.park()?), origin),
        })
    }
}

impl Drop for Greeter {
    /// It is dropped on a shard, which must not wait for threads.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use tokio::task::{LocalSet, yield_now};
    use tokio::time::timeout;
    use warren_proto::NodeId;
    use warren_runtime::Settings;

    use super::*;

    const HEADER: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 5672\r\n";

    /// A client that has sent `bytes`, and its socket as it is accepted.
    fn dial(bytes: &[u8]) -> (TcpStream, TcpStream, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(bytes).unwrap();
        let (socket, peer) = listener.accept().unwrap();
        socket.set_nonblocking(true).unwrap();
        (client, socket, peer)
    }

    /// Such a client, and its greeting.
    fn arrive<'a>(rules: &'a Rules, bytes: &[u8]) -> (TcpStream, impl Future<Output = Origin> + use<'a>) {
        let (client, socket, peer) = dial(bytes);
        (client, async move { rules.receive(socket, peer).await.unwrap().1 })
    }

    #[tokio::test]
    async fn a_client_counts_as_a_handshake_until_it_has_been_passed_on() {
        let test = async {
            let (shard, crowd) = (Shard::on_this_thread(Settings::new(NodeId(1))), Arc::<Crowd>::default());
            let (reception, patience) = (Reception { proxy: true, tls: None }, Duration::from_secs(60));
            let greeter = Greeter::new(shard.clone(), crowd.clone(), reception, patience).unwrap();
            let counts = || (crowd.handshakes(), shard.meter(Stage::Accept).read().depth);
            let (mut client, socket, peer) = dial(&[]);
            greeter.greet(socket, peer, |_, _| async {});
            assert_eq!(counts(), (1, 1));
            client.write_all(HEADER).unwrap();
            let passed_on = async {
                while counts() != (0, 0) {
                    yield_now().await;
                }
            };
            timeout(patience, passed_on).await.unwrap();
        };
        LocalSet::new().run_until(test).await;
    }

    #[tokio::test]
    async fn a_stalled_handshake_gives_its_place_to_the_next_and_may_still_finish() {
        let test = async {
            let (shard, patience) = (Shard::on_this_thread(Settings::new(NodeId(1))), Duration::from_secs(60));
            let (crowd, reception) = (Arc::default(), Reception { proxy: true, tls: None });
            let rules = Rules { shard, crowd, reception, patience, handshakes: Semaphore::new(1) };
            let (mut stalled_client, stalled) = arrive(&rules, &HEADER[..2]);
            let next = async {
                while rules.handshakes.available_permits() > 0 {
                    yield_now().await;
                }
                let (_client, greeting) = arrive(&rules, HEADER);
                let origin = greeting.await;
                stalled_client.write_all(&HEADER[2..]).unwrap();
                origin
            };
            let origins = timeout(patience, async { tokio::join!(stalled, next) }).await.unwrap();
            assert_eq!([origins.0.peer.port(), origins.1.peer.port()], [4711; 2]);
        };
        LocalSet::new().run_until(test).await;
    }
}
