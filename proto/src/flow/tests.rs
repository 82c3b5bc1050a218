use super::*;
use crate::parcel::{Batch, Settled, Share, Stamp};
use crate::record::{Record, Records};
use crate::{Address, BatchSeq, CatalogIndex, FlowId, NodeId, Port, SessionId, VhostId};

const HERE: Address = Address { node: NodeId(1), port: Port::Front(0) };

fn flow_of(batches: u8) -> Flow<u8> {
    let mut flow = Flow::new(FlowId { session: SessionId(1), serial: 1 }, HERE);
    for number in 1..=batches {
        let mut bytes = Vec::new();
        Record::default().write(&mut bytes);
        let batch = Batch { vhost: VhostId(1), records: Records::new(bytes.into(), 1), death: None };
        flow.push(batch, CatalogIndex(1), number);
    }
    flow
}

fn send_all(flow: &mut Flow<u8>) -> Vec<Stamp> {
    std::iter::from_fn(|| flow.poll_send()).map(|publish| publish.stamp).collect()
}

fn settled(flow: &mut Flow<u8>) -> Vec<u8> {
    std::iter::from_fn(|| flow.poll_settled()).map(|verdict| verdict.context).collect()
}

#[test]
fn a_batch_settles_when_its_shares_make_a_whole_and_earlier_batches_have_settled() {
    let mut flow = flow_of(2);
    let stamps = send_all(&mut flow);
    flow.handle_settled(HERE, Settled::accepting(&stamps[1], Share::WHOLE));
    for share in Share::WHOLE.split(3) {
        assert_eq!(settled(&mut flow), []);
        flow.handle_settled(HERE, Settled::accepting(&stamps[0], share));
    }
    assert_eq!(settled(&mut flow), [1, 2]);
    assert_eq!(flow.unsettled_bytes(), 0);
}

#[test]
fn a_new_epoch_sends_the_unsettled_again_and_ignores_old_verdicts() {
    let mut flow = flow_of(3);
    let old = send_all(&mut flow);
    flow.handle_settled(HERE, Settled::accepting(&old[0], Share::WHOLE));
    assert_eq!(settled(&mut flow), [1]);
    assert!(flow.fail(old[0].epoch));
    assert!(!flow.fail(old[0].epoch));

    let new = send_all(&mut flow);
    let sent: Vec<_> = new.iter().map(|stamp| (stamp.batch, stamp.after, stamp.resent)).collect();
    assert_eq!(sent, [(BatchSeq(2), None, true), (BatchSeq(3), Some(BatchSeq(2)), true)]);
    flow.handle_settled(HERE, Settled::accepting(&old[1], Share::WHOLE));
    assert_eq!(settled(&mut flow), []);
}

#[test]
fn a_chain_takes_nothing_after_a_gap_until_the_next_epoch() {
    let (mut flow, mut chain) = (flow_of(3), Chain::default());
    let old = send_all(&mut flow);
    assert_eq!([0, 2].map(|n| chain.admit(&old[n])), [Admission::InOrder, Admission::Gap]);
    flow.fail(flow.epoch());
    assert!(send_all(&mut flow).iter().all(|stamp| chain.admit(stamp) == Admission::InOrder));
    assert_eq!(chain.admit(&old[1]), Admission::Stale);
}

#[test]
fn a_duplicate_gets_the_verdict_of_its_original() {
    let (stamps, mut mark) = (send_all(&mut flow_of(3)), Mark::default());
    mark.advance(&stamps[0], &[0..1, 4..6]);
    mark.advance(&stamps[1], &[]);
    assert_eq!([1, 2, 3].map(|n| mark.duplicate(BatchSeq(n))), [Some(&[0..1, 4..6][..]), Some(&[]), None]);
}
