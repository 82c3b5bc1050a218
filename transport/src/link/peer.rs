//! The life of the links to one peer, one after another.

use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use warren_proto::NodeId;
use warren_proto::wire::Wire;
use warren_runtime::{Phase, Shard};

use super::{Mesh, Peer, hello, pump};
use crate::SecureStream;
use crate::mailbox::Mailbox;
use crate::switchboard::Link;

/// The pause before the first attempt to connect. It doubles with each that fails.
const MIN_REDIAL: Duration = Duration::from_millis(5);

/// The longest pause, and so the longest that a peer which has come back goes unnoticed.
const MAX_REDIAL: Duration = Duration::from_millis(250);

/// `calls` brings the peer's connections if it is the one that dials.
pub(super) async fn keep_linked<P: Wire>(
    mesh: Rc<Mesh<P>>,
    shard: Shard,
    peer: Peer,
    mut calls: Option<mpsc::Receiver<SecureStream>>,
) {
    let (id, mut replacement) = (NodeId::of(&peer.name), None);
    for serial in 0.. {
        let stream = match replacement.take() {
            Some(stream) => stream,
            None => tokio::select! {
                biased;
                () = shard.shutdown().reached(Phase::Stopped) => return,
                stream = dial(&mesh, &peer), if calls.is_none() => stream,
                Some(stream) = next_call(&mut calls) => stream,
            },
        };
        let link = Arc::new(Link { peer: id, serial, broken: AtomicBool::new(false), mailbox: Mailbox::new() });
        mesh.switchboard.link_up(&link);
        mesh.reachable.send_modify(|reachable| _ = reachable.insert(id));
        tracing::info!("linked to {}", peer.name);

        let (replace, replaced) = oneshot::channel::<()>();
        let (switchboard, carried) = (mesh.switchboard.clone(), link.clone());
        let mut carrying = pin!(shard.run_on(shard.place_connection(), move |shard| async move {
            tokio::select! {
                ended = pump::run(adopt(stream)?, &carried, &switchboard, &shard) => ended,
                _ = replaced => Err(io::Error::other("it has connected anew")),
            }
        }));
        let ended = tokio::select! {
            ended = &mut carrying => ended,
            // The peer dials only when its end is dead, as after a restart that this node has not yet noticed.
            Some(stream) = next_call(&mut calls) => {
                replacement = Some(stream);
                drop(replace);
                carrying.await
            }
        };

        mesh.switchboard.link_down(&link);
        mesh.reachable.send_modify(|reachable| _ = reachable.remove(&id));
        match ended.map_err(io::Error::other).flatten() {
            _ if shard.shutdown().phase() == Phase::Stopped => return,
            Ok(()) => tracing::info!("{} has stopped", peer.name),
            Err(error) => tracing::warn!("lost the link to {}: {error}", peer.name),
        }
    }
}

async fn next_call(calls: &mut Option<mpsc::Receiver<SecureStream>>) -> Option<SecureStream> {
    calls.as_mut()?.recv().await
}

/// Tries until it succeeds. A cause of failure is logged when it is new, not at each attempt.
async fn dial<P>(mesh: &Mesh<P>, peer: &Peer) -> SecureStream {
    let (mut pause, mut is_waiting, mut refusal) = (MIN_REDIAL, false, None);
    loop {
        tokio::time::sleep(pause).await;
        pause = MAX_REDIAL.min(pause * 2);
        let attempt = async {
            let mut stream = mesh.key.connect(&peer.address).await?;
            hello::call(&mut stream, &mesh.name, &peer.name).await.map(|()| stream)
        };
        match attempt.await {
            Ok(stream) => return stream,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                if refusal.replace(error.to_string()) != refusal {
                    tracing::error!("cannot link to {} at {}: {error}", peer.name, peer.address);
                }
            }
            Err(error) if pause == MAX_REDIAL && !is_waiting => {
                is_waiting = true;
                tracing::info!("waiting for {} at {}: {error}", peer.name, peer.address);
            }
            Err(_) => {}
        }
    }
}

/// Moves the socket to this thread's poller, so that the thread which made the connection is never woken for it.
fn adopt(mut stream: SecureStream) -> io::Result<SecureStream> {
    let socket = stream.get_mut().0.get_mut();
    *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
    Ok(stream)
}
