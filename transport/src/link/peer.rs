//! The life of the links to one peer, one after another.
//!
//! Both may dial. The one whose name sorts first picks the connection that becomes the link, by sending a byte on it.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use warren_proto::NodeId;
use warren_proto::wire::Wire;
use warren_runtime::{Phase, Shard};

use super::carrier::{Seat, carry};
use super::{Mesh, Peer, pump};
use crate::SecureStream;
use crate::secure::HANDSHAKE_TIMEOUT;

/// The pause before the first attempt to connect. It doubles with each that fails.
const MIN_REDIAL: Duration = Duration::from_millis(5);

/// The longest pause, and so the longest that a peer which has come back goes unnoticed.
const MAX_REDIAL: Duration = Duration::from_millis(250);

/// A call that comes this soon after a link was made has crossed it, and is dropped.
const CROSSING_TIME: Duration = Duration::from_secs(1);

/// A peer that is neither linked nor listed for this long has left. A call that it has made gets that long to be picked.
const ABSENCE: Duration = Duration::from_secs(2);

/// Runs until the peer has left. `calls` brings the connections that it has made.
pub(super) async fn keep_linked<P: Wire>(
    mesh: Rc<Mesh<P>>,
    shard: Shard,
    peer: String,
    mut calls: mpsc::Receiver<SecureStream>,
    serials: Rc<Cell<u64>>,
) {
    let (id, picks, mut replacement) = (NodeId::of(&peer), mesh.name < peer, None);
    loop {
        let mut stream = match replacement.take() {
            Some(stream) => stream,
            None => tokio::select! {
                biased;
                () = shard.shutdown().reached(Phase::Stopped) => return,
                stream = dial(&mesh, &peer, picks) => match stream {
                    Some(stream) => stream,
                    None => return mesh.switchboard.note_departure(id),
                },
                Some(stream) = next_call(&mut calls, picks, Instant::now()) => stream,
            },
        };
        if picks && (stream.write_u8(0).await.is_err() || stream.flush().await.is_err()) {
            continue;
        }
        serials.update(|serial| serial + 1);
        let link = mesh.switchboard.link_up(id, serials.get());
        mesh.reachable.send_modify(|reachable| _ = reachable.insert(id));
        tracing::info!("linked to {peer}");

        let (replace, replaced) = oneshot::channel::<()>();
        let seat = Seat::new(pump::with_room_for_frames(stream), shard.clone());
        let (stream, switchboard, carried, node) =
            (seat.clone(), mesh.switchboard.clone(), link.clone(), shard.clone());
        let pump = async move {
            tokio::select! {
                ended = pump::run(stream, &carried, &switchboard, &node) => ended,
                _ = replaced => Err(io::Error::other("it has connected anew")),
            }
        };
        let mut carrying = pin!(carry(&shard, seat, Box::pin(pump)));
        let ended = tokio::select! {
            ended = &mut carrying => ended,
            // The peer dials only when its end is dead, as after a restart that this node has not yet noticed.
            Some(stream) = next_call(&mut calls, picks, Instant::now() + CROSSING_TIME) => {
                replacement = Some(stream);
                drop(replace);
                carrying.await
            }
        };

        mesh.switchboard.link_down(&link);
        mesh.reachable.send_modify(|reachable| _ = reachable.remove(&id));
        match ended {
            _ if shard.shutdown().phase() == Phase::Stopped => return,
            Ok(()) => tracing::info!("{peer} has stopped"),
            Err(error) => tracing::warn!("lost the link to {peer}: {error}"),
        }
    }
}

/// The next call that can be the link. The node that picks takes none before `from`.
async fn next_call(calls: &mut mpsc::Receiver<SecureStream>, picks: bool, from: Instant) -> Option<SecureStream> {
    loop {
        let mut stream = calls.recv().await?;
        if if picks { Instant::now() >= from } else { await_pick(&mut stream).await.is_ok() } {
            return Some(stream);
        }
    }
}

async fn await_pick(stream: &mut SecureStream) -> io::Result<()> {
    timeout(HANDSHAKE_TIMEOUT, stream.read_u8()).await?.map(drop)
}

/// Tries until it succeeds, or the peer has left. A cause of failure is logged when it is new.
async fn dial<P: Wire>(mesh: &Mesh<P>, peer: &str, picks: bool) -> Option<SecureStream> {
    let (mut peers, mut is_waiting, mut refusal) = (mesh.peers.clone(), false, None);
    // The node that picks has a head start, so that two handshakes are rarely made for one link.
    let mut pause = if picks { MIN_REDIAL } else { MAX_REDIAL / 2 };
    loop {
        tokio::time::sleep(pause).await;
        pause = MAX_REDIAL.min(pause * 2);
        let address_in = |list: &Vec<Peer>| list.iter().find(|known| known.name == peer).map(|it| it.address.clone());
        let address =
            address_in(&*timeout(ABSENCE, peers.wait_for(|list| address_in(list).is_some())).await.ok()?.ok()?)?;
        let attempt = async {
            let mut stream = mesh.key.connect(&address).await?;
            mesh.hello(peer).exchange(&mut stream).await?;
            if !picks {
                await_pick(&mut stream).await?;
            }
            io::Result::Ok(stream)
        };
        match attempt.await {
            Ok(stream) => return Some(stream),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                if refusal.replace(error.to_string()) != refusal {
                    tracing::error!("cannot link to {peer} at {address}: {error}");
                }
            }
            Err(error) if pause == MAX_REDIAL && !is_waiting => {
                is_waiting = true;
                tracing::info!("waiting for {peer} at {address}: {error}");
            }
            Err(_) => {}
        }
    }
}
