//! A replica's answers to the calls of others.

use std::rc::Rc;

use openraft::raft::{TransferLeaderRequest, VoteRequest};

use super::group::{Group, Member};
use super::log::{State, Trouble};
use super::snapshot;
use super::types::Vote;
use super::wire::{Append, Elect, HandOver, Point, Request, Runs, Verdict, Voted, bytes_of};

/// `None` refuses the request.
pub(super) async fn answer(group: Rc<Group>, member: Rc<Member>, request: Request, runs: Runs) -> Option<Verdict> {
    match request {
        Request::Append(request) => append(&group, &member, &request, runs).await,
        Request::Elect(request) => elect(&group, &member, request).await,
        Request::HandOver(HandOver { vote, last, successor }) => {
            let request = TransferLeaderRequest::new(vote.into(), successor, last.into());
            member.raft.handle_transfer_leader(request).await.ok()?.ok()?;
            Some(Verdict::Done(Point::default()))
        }
        Request::Part(part) => snapshot::receive(&group, part).await,
        Request::Install(install) => snapshot::install(&group, &member, install).await,
    }
}

async fn append(group: &Group, member: &Member, append: &Append, runs: Runs) -> Option<Verdict> {
    let vote = Vote::from(append.vote);
    {
        let mut state = member.log.lock();
        // A leader that has been deposed proves nothing, and Raft tells it so.
        if Some(vote) >= state.vote {
            if let Some(cause) = flaw(&state, append) {
                state.fail(Trouble { cause, is_damage: true });
                return None;
            }
            state.set_everywhere(append.everywhere);
        }
        let bytes = bytes_of(&runs);
        if !has_room(&mut state, append, bytes) {
            if member.refused_bytes.replace(Some(bytes)).is_none() {
                let id = group.id;
                tracing::warn!(
                    "this replica of partition {id} falls behind: the disk has no room for what it has missed"
                );
            }
            return None;
        }
    }
    let last = member.log.lock().last();
    let result = member.raft.append_entries(append.request(runs)?).await.ok()?;
    if matches!(result, Ok(Some(matched)) if matched.leader_id.term == vote.leader_id.term) {
        member.vouched.set(true);
    }
    if member.log.lock().last() != last {
        member.refused_bytes.set(None);
    }
    Some(result.into())
}

/// A leader holds back only new messages for a low disk. Those that it has missed could fill it, ahead of their acks.
fn has_room(state: &mut State, append: &Append, bytes: usize) -> bool {
    let missed = state.last().index + 1..=append.committed.index;
    bytes == 0
        || !append.positions().any(|position| missed.contains(&position.index))
        || state.store().is_ok_and(|store| store.can_catch_up(bytes, append.is_needed))
}

/// What a leader's append shows to be wrong with this log. Raft takes either for impossible, so it must not see them.
fn flaw(state: &State, append: &Append) -> Option<String> {
    if !state.holds(append.matched.into()) {
        return Some(format!("it has lost entry {}, which it had synced", append.matched.index));
    }
    let mut positions = [append.previous.into()].into_iter().chain(append.positions());
    let wrong = positions.find(|position| state.contradicts(*position))?;
    Some(format!("its entry {} is not the one that its leader has", wrong.index))
}

async fn elect(group: &Group, member: &Member, Elect { vote, last, sponsor, trial }: Elect) -> Option<Verdict> {
    if sponsor.is_none() && !group.may_support(member, last) {
        return None;
    }
    let request =
        VoteRequest { vote: vote.into(), last_log_id: last.into(), leadership_transfer_from: sponsor.map(Into::into) };
    // A vote waits for the disk and a trial does not. A candidate that tired of waiting, and had its next trial answered
    // first, would drop the election that it was about to win, and so on for as long as the disks are slow.
    let _in_turn = member.ballot.lock().await;
    let reply = if trial { member.raft.pre_vote(request).await } else { member.raft.vote(request).await }.ok()?;
    Some(Verdict::Voted(Voted { vote: reply.vote.into(), last: reply.last_log_id.into(), granted: reply.vote_granted }))
}
