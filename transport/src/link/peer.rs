//! The life of the links to one peer, one after another.
//!
//! Both may dial. The one whose name sorts first picks the call that becomes the link, by sending a byte on its
//! express connection.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use warren_proto::NodeId;
use warren_proto::wire::Wire;
use warren_runtime::{Phase, Shard};

use super::call::{self, Call, Calls};
use super::carrier::{Seat, carry};
use super::{Mesh, Peer, pump};
use crate::secure::HANDSHAKE_TIMEOUT;

/// The pause before the first attempt to connect. It doubles with each that fails.
const MIN_REDIAL: Duration = Duration::from_millis(5);

/// The longest pause, and so the longest that a peer which has come back goes unnoticed.
const MAX_REDIAL: Duration = Duration::from_millis(250);

/// A call that comes this soon after a link was made has crossed it, and is dropped.
const CROSSING_TIME: Duration = Duration::from_secs(1);

/// A peer that is neither linked nor listed for this long has left. A call that it has made gets that long to be picked.
const ABSENCE: Duration = Duration::from_secs(2);

/// Runs until the peer has left.
pub(super) async fn keep_linked<P: Wire>(
    mesh: Rc<Mesh<P>>,
    shard: Shard,
    peer: String,
    mut calls: Calls,
    serials: Rc<Cell<u64>>,
) {
    let (id, picks, mut replacement) = (NodeId::of(&peer), mesh.name < peer, None);
    loop {
        let [mut express, bulk] = match replacement.take() {
            Some(call) => call,
            None => tokio::select! {
                biased;
                () = shard.shutdown().reached(Phase::Stopped) => return,
                call = dial(&mesh, &peer, picks) => match call {
                    Some(call) => call,
                    None => return mesh.switchboard.note_departure(id),
                },
                Some(call) = next_call(&mut calls, picks, Instant::now()) => call,
            },
        };
        if picks && (express.write_u8(0).await.is_err() || express.flush().await.is_err()) {
            continue;
        }
        serials.update(|serial| serial + 1);
        let link = mesh.switchboard.link_up(id, serials.get());
        mesh.reachable.send_modify(|reachable| _ = reachable.insert(id));
        tracing::info!("linked to {peer}");

        let (replace, replaced) = oneshot::channel::<()>();
        let seats = [express, bulk].map(|stream| Seat::new(pump::with_room_for_frames(stream), shard.clone()));
        let (streams, switchboard, carried, node) =
            (seats.clone(), mesh.switchboard.clone(), link.clone(), shard.clone());
        let pump = async move {
            tokio::select! {
                ended = pump::run(streams, &carried, &switchboard, &node) => ended,
                _ = replaced => Err(io::Error::other("it has connected anew")),
            }
        };
        let mut carrying = pin!(carry(&shard, &seats, Box::pin(pump)));
        let ended = tokio::select! {
            ended = &mut carrying => ended,
            // The peer dials only when its end is dead, as after a restart that this node has not yet noticed.
            Some(call) = next_call(&mut calls, picks, Instant::now() + CROSSING_TIME) => {
                replacement = Some(call);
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
async fn next_call(calls: &mut Calls, picks: bool, from: Instant) -> Option<Call> {
    loop {
        let mut call = calls.next().await?;
        if if picks { Instant::now() >= from } else { await_pick(&mut call).await.is_ok() } {
            return Some(call);
        }
    }
}

async fn await_pick([express, _]: &mut Call) -> io::Result<()> {
    timeout(HANDSHAKE_TIMEOUT, express.read_u8()).await?.map(drop)
}

/// Tries until it succeeds, or the peer has left. A cause of failure is logged when it is new.
async fn dial<P: Wire>(mesh: &Mesh<P>, peer: &str, picks: bool) -> Option<Call> {
    let (mut peers, mut is_waiting, mut refusal) = (mesh.peers.clone(), false, None);
    // The node that picks has a head start, so that two calls are rarely made for one link.
    let mut pause = if picks { MIN_REDIAL } else { MAX_REDIAL / 2 };
    loop {
        tokio::time::sleep(pause).await;
        pause = MAX_REDIAL.min(pause * 2);
        let address_in = |list: &Vec<Peer>| list.iter().find(|known| known.name == peer).map(|it| it.address.clone());
        let address =
            address_in(&*timeout(ABSENCE, peers.wait_for(|list| address_in(list).is_some())).await.ok()?.ok()?)?;
        let attempt = async {
            let mut call = call::make(&mesh.key, &address, &mesh.hello(peer)).await?;
            if !picks {
                await_pick(&mut call).await?;
            }
            io::Result::Ok(call)
        };
        match attempt.await {
            Ok(call) => return Some(call),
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
