//! A catalog with several voters, which come and go.

use futures_util::future::join_all;
use warren_catalog::*;
use warren_proto::NodeId;

use crate::nodes::*;
use crate::support::*;

#[tokio::test]
async fn three_voters_serve_through_the_loss_of_each_in_turn() {
    let cluster = Cluster::of(3);
    let mut voters: Vec<_> = (0..3).map(|number| Some(cluster.voter(number))).collect();
    let mut front = cluster.node("front", FRONT).await;
    created(front.submit(exclusive_queue("mine", front.connection())).await);
    for (lost, voter) in voters.iter_mut().enumerate() {
        // A retry that ran twice would find its own queue, and not report it as created.
        let declares = join_all((0..300).map(|number| front.submit(queue(&format!("q{lost}-{number}")))));
        let (verdicts, ()) = tokio::join!(declares, async { *voter = None });
        verdicts.into_iter().for_each(|verdict| drop(created(verdict)));
        let mut back = cluster.voter(lost).ready().await;
        assert!(back.has_queue(&format!("q{lost}-299")));
        *voter = Some(back);
    }
    assert!(front.has_queue("q0-0") && front.has_queue("mine"));
}

#[tokio::test]
async fn a_wiped_voter_is_rebuilt_from_a_snapshot_and_starts_no_cluster_of_its_own() {
    let cluster = Cluster::of(3);
    let mut voters: Vec<_> = (0..3).map(|number| Some(cluster.voter(number))).collect();
    let front = cluster.node("front", FRONT).await;
    // Enough entries that the start of the log is gone.
    for number in 0..100 {
        created(front.submit(queue(&format!("q{number}"))).await);
    }
    // In the end, no directory that saw the declares is left.
    for (wiped, voter) in voters.iter_mut().enumerate() {
        *voter = None;
        cluster.wipe(wiped);
        let fresh = cluster.voter(wiped).ready().await;
        in_time(fresh.catalog.voting()).await;
        *voter = Some(fresh);
    }
    let mut router = cluster.node("router", ROUTER).await;
    assert!(router.has_queue("q0") && router.has_queue("q99"));
}

#[tokio::test]
async fn a_follower_that_is_restored_from_a_backup_catches_up_under_the_same_leader() {
    let cluster = Cluster::of(3);
    let mut voters = join_all((0..3).map(|number| cluster.voter(number).ready())).await;
    let leader = cluster.leader().await;
    let follower = (leader + 2) % 3;
    voters.rotate_left(leader);
    voters.pop();
    let restore = cluster.back_up(follower);
    let back = cluster.voter(follower).ready().await;
    created(back.submit(queue("q")).await);
    // With the third voter away, only what this one has synced is committed.
    voters.pop();
    created(back.submit(queue("synced")).await);
    drop(back);
    restore();
    let mut restored = cluster.voter(follower).ready().await;
    created(restored.submit(queue("later")).await);
    assert!(restored.has_queue("q") && restored.has_queue("synced"));
}

#[tokio::test]
async fn a_restored_voter_and_one_that_lags_do_not_outvote_the_one_that_has_everything() {
    let cluster = Cluster::of(3);
    drop(join_all((0..3).map(|number| cluster.voter(number).ready())).await);
    let restore = cluster.back_up(0);
    let voters = join_all([0, 1].map(|number| cluster.voter(number).ready())).await;
    created(voters[0].submit(queue("q")).await);
    drop(voters);
    restore();
    let mut voters = join_all([0, 2, 1].map(|number| cluster.voter(number).ready())).await;
    assert!(voters[0].has_queue("q"));
}

#[tokio::test]
async fn five_voters_serve_without_two_and_no_lease_lapses_with_a_leader() {
    let cluster = Cluster::of(5);
    let mut voters: Vec<_> = (0..5).map(|number| Some(cluster.voter(number))).collect();
    let front = cluster.node("front", FRONT).await;
    for name in ["a", "b"] {
        voters[cluster.leader().await] = None;
        let watch = async {
            let mut ticks = tokio::time::interval(std::time::Duration::from_millis(10));
            while front.client.lease().holds() {
                ticks.tick().await;
            }
        };
        tokio::select! {
            verdict = front.submit(queue(name)) => drop(created(verdict)),
            () = watch => panic!("the lease did not outlast the election"),
        }
    }
}

#[tokio::test]
async fn a_leader_that_stops_ends_its_session_and_the_others_go_on() {
    let cluster = Cluster::of(3);
    let mut voters: Vec<_> = join_all((0..3).map(|number| cluster.voter(number).ready())).await;
    let leader = cluster.leader().await;
    voters.remove(leader).catalog.stop();
    created(voters[0].submit(queue("q")).await);
    assert!(!voters[0].catch_up().node(NodeId::of(&cluster.voters[leader].name)).unwrap().live);
}

#[tokio::test]
async fn voters_join_and_leave_without_any_other_node_restarting() {
    let mut cluster = Cluster { listed: 1, ..Cluster::of(3) };
    let first = cluster.voter(0);
    let front = cluster.node("front", FRONT).await;
    cluster.listed = 3;
    let joined = join_all([1, 2].map(|number| cluster.voter(number).ready())).await;
    join_all(joined.iter().map(|voter| in_time(voter.catalog.voting()))).await;

    let mut left = Some(first).into_iter().chain(joined);
    for name in ["voter-0", "voter-1"] {
        let (voter, id) = (left.next().unwrap(), NodeId::of(name));
        cluster.survey_until(|survey| survey.definitions.nodes().all(|node| node.live)).await;
        cluster.operator().order(&Order::Remove(id)).await.unwrap();
        in_time(voter.catalog.dismissed()).await;
        voter.catalog.stop();
        cluster.survey_until(|survey| survey.definitions.node(id).is_none() && !survey.voters.contains(name)).await;
    }
    created(front.submit(queue("q")).await);
    let last = cluster.operator().order(&Order::Remove(NodeId::of("voter-2"))).await;
    assert_eq!(last.unwrap_err().to_string(), "too few of the catalog's voters would be up without it");
    assert!(in_time(cluster.voter(0).catalog.failed()).await.contains("has been removed from the cluster"));
}

#[tokio::test]
async fn a_voter_that_comes_back_without_the_role_ceases_to_vote() {
    let cluster = Cluster::of(3);
    let mut voters = join_all((0..3).map(|number| cluster.voter(number).ready())).await;
    voters.remove(2).catalog.stop();
    let _demoted = cluster.node("voter-2", QUEUE).await;
    assert!(cluster.survey_until(|survey| survey.voters.len() == 2).await.voters.iter().eq(["voter-0", "voter-1"]));
}

#[tokio::test]
async fn a_whole_broker_grows_into_a_cluster_and_then_runs_only_in_it() {
    let cluster = Cluster::of(3);
    let alone = || Config { name: "voter-0".into(), ..whole_broker(&cluster.data.path().join("voter-0")) };
    let node = TestNode::start(alone()).ready().await;
    let kept = created(node.submit(queue("q")).await);
    node.catalog.stop();

    let named = |number| TestNode::start(Config { cluster: Some("grown".into()), ..cluster.voter_config(number) });
    let mut voters = join_all([2, 1, 0].map(|number| named(number).ready())).await;
    join_all(voters.iter().map(|voter| in_time(voter.catalog.voting()))).await;
    voters.pop().unwrap().catalog.stop();
    created(voters[0].submit(queue("later")).await);
    assert_eq!(voters[0].catch_up().queue(VHOST, b"q"), Some(&kept));
    assert!(Catalog::start(alone()).unwrap_err().to_string().contains("it has other voters"));
}

#[tokio::test]
async fn one_survivor_is_recovered_and_takes_no_old_voter_back() {
    let cluster = Cluster::of(3);
    let mut voters = join_all((0..3).map(|number| cluster.voter(number).ready())).await;
    let kept = created(voters[0].submit(queue("kept")).await);
    voters[0].submit_all([exchange("x", "topic")]).await;
    // The others go on for a moment without the survivor.
    let survivor = cluster.leader().await;
    voters.remove(survivor).catalog.stop();
    let lost = created(voters[0].submit(queue("lost")).await);
    let last_index = voters[0].catch_up().index();
    drop(voters);

    let (name, other) = (&cluster.voters[survivor].name, (survivor + 1) % 3);
    assert_eq!(stored_voters(&cluster.data.path().join(name)).unwrap().len(), 3);
    recover(&cluster.data.path().join(name), name).unwrap();
    let mut node = cluster.voter(survivor).ready().await;
    assert!(
        node.view.queue(VHOST, b"kept") == Some(&kept) && !node.has_queue("lost") && node.view.index() > last_index
    );
    assert!(created(node.submit(queue("new")).await).id > lost.id);

    assert!(in_time(cluster.voter(other).catalog.failed()).await.contains("is not that of a voter of this cluster"));
    cluster.wipe(other);
    let mut rebuilt = cluster.voter(other).ready().await;
    in_time(rebuilt.catalog.voting()).await;
    assert!(rebuilt.has_queue("kept") && rebuilt.has_queue("new"));
}
