//! Five voters get a leader, and nodes find it, when more than one thing is wrong.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use warren_catalog::*;

use crate::nodes::*;
use crate::support::*;

/// Voters as a node meets them. A dead one hangs, and the others send the node to the last leader that they knew.
#[derive(Default)]
struct Voters {
    leader: usize,
    dead: BTreeSet<usize>,
    /// When a lease was last granted.
    granted: Option<Instant>,
}

fn route(number: usize, voters: watch::Sender<Voters>) -> Route {
    let answer = move |(mut ups, voters): (mpsc::Receiver<Up>, watch::Sender<Voters>)| async move {
        let mut changes = voters.subscribe();
        let down = tokio::select! {
            _ = changes.wait_for(|voters| voters.dead.contains(&number)) => return None,
            up = ups.recv() => match (up?, voters.borrow().leader) {
                (_, leader) if leader != number => Down::Redirect(leader.to_string()),
                (Up::Renew { sent_ms, .. }, _) => Down::Grant { sent_ms, expiries: 0 },
                _ => Down::Alive,
            },
        };
        if matches!(down, Down::Grant { .. }) {
            voters.send_modify(|voters| voters.granted = Some(Instant::now()));
        }
        Some((down, (ups, voters)))
    };
    Route::Remote(Arc::new(move |ups| match voters.borrow().dead.contains(&number) {
        true => stream::pending().boxed(),
        false => stream::unfold((ups, voters.clone()), answer).boxed(),
    }))
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_lost_two_leaders_does_not_wait_on_both_again_and_again() {
    const ELECTION: Duration = Duration::from_millis(2500);
    for (second, third) in (1..5).flat_map(|second| (1..5).map(move |third| (second, third))).filter(|it| it.0 != it.1)
    {
        let (voters, (_stop, stopping)) = (watch::Sender::new(Voters::default()), watch::channel(false));
        let routes = (0..5).map(|number: usize| (number.to_string(), route(number, voters.clone())));
        let (agent, client, _) = Agent::new(Registration::default(), routes.collect(), stopping);
        let agent = tokio::spawn(agent.run());
        in_time(client.lease().held()).await;
        for successor in [second, third] {
            let lost = Instant::now();
            voters.send_modify(|voters| _ = voters.dead.insert(voters.leader));
            sleep(ELECTION).await;
            voters.send_modify(|voters| (voters.leader, voters.granted) = (successor, None));
            in_time(voters.subscribe().wait_for(|voters| voters.granted.is_some())).await.unwrap();
            // Twice it is sent to the dead leader, on which it waits for two seconds.
            assert!(lost.elapsed() < Duration::from_secs(5), "{:?} to find {successor} after {second}", lost.elapsed());
            sleep(Duration::from_secs(1)).await;
        }
        agent.abort();
    }
}

/// The pairs of voters that cannot talk, in either order.
type Cuts = watch::Receiver<Vec<[usize; 2]>>;

/// Gives an address that leads to `target` until `pair` is cut.
async fn relay(target: String, pair: [usize; 2], mut cuts: Cuts) -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        let is_cut = |cuts: &Vec<_>| cuts.contains(&pair) || cuts.contains(&[pair[1], pair[0]]);
        while let Ok((mut near, _)) = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = cuts.wait_for(is_cut) => return,
        } {
            let target = target.clone();
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await
            });
        }
    });
    Ok(address)
}

#[tokio::test]
async fn a_leader_that_reaches_one_of_four_followers_lets_that_one_elect_another() {
    let (cluster, (cut, cuts), mut voters) = (Cluster::of(5), watch::channel(Vec::new()), Vec::new());
    for number in 0..5 {
        let mut config = cluster.voter_config(number);
        for (other, voter) in config.voters.iter_mut().enumerate().filter(|(other, _)| *other != number) {
            voter.address = relay(voter.address.clone(), [number, other], cuts.clone()).await.unwrap();
        }
        voters.push(TestNode::start(config));
    }
    let mut voters: Vec<_> = join_all(voters.into_iter().map(TestNode::ready)).await.into_iter().map(Some).collect();
    let leader = cluster.leader().await;
    let [dead, one, other] = [1, 2, 3].map(|step| (leader + step) % 5);
    voters[dead] = None;
    cut.send_replace(vec![[leader, one], [leader, other]]);
    voters[one].as_ref().unwrap().submit_all([exchange("x", "direct")]).await;
}

#[tokio::test]
async fn a_leader_that_has_given_up_for_want_of_a_quorum_is_part_of_the_next() {
    let cluster = Cluster::of(5);
    let mut voters = join_all((0..5).map(|number| cluster.voter(number).ready())).await;
    let leader = cluster.leader().await;
    voters.rotate_left(leader);
    voters.truncate(2);
    // A lease outlasts the leader's patience.
    while voters[0].client.lease().holds() {
        sleep(Duration::from_millis(50)).await;
    }
    let _back = cluster.voter((leader + 2) % 5);
    voters[0].submit_all([exchange("x", "direct")]).await;
}
