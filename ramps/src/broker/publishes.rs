//! What has become of a channel's publishes.

use std::collections::VecDeque;
use std::sync::Arc;

use warren_client::covered;

use super::tray::{Outgoing, Reply};
use crate::{Id, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Taken,
    Returned,
    Nacked,
}

struct Pending {
    id: Id,
    sent: Arc<Outgoing>,
    is_returned: bool,
    /// Whether its confirm was an ack.
    confirm: Option<bool>,
}

/// Fates are told in the order of publishing, whatever that of the confirms. A return may have been pinned on an
/// earlier, equal message, and then the later one is only safe once the earlier is confirmed.
#[derive(Default)]
pub(super) struct Publishes {
    pending: VecDeque<Pending>,
    /// How many came before those.
    told: u64,
}

impl Publishes {
    pub fn push(&mut self, id: Id, sent: Arc<Outgoing>) {
        self.pending.push_back(Pending { id, sent, is_returned: false, confirm: None });
    }

    /// Gives the fates that this reply makes known.
    pub fn hear(&mut self, reply: Reply) -> impl Iterator<Item = (Id, Fate)> {
        match reply {
            Reply::Returned(message) => self.mark_returned(&message),
            Reply::Confirm { tag, multiple, is_ack } => {
                let covered = covered(tag, multiple, self.told, self.pending.len());
                self.pending.range_mut(covered).for_each(|it| _ = it.confirm.get_or_insert(is_ack));
            }
        }
        std::iter::from_fn(|| {
            let oldest = self.pending.pop_front_if(|it| it.confirm.is_some())?;
            self.told += 1;
            let fate = match (oldest.confirm, oldest.is_returned) {
                (Some(true), false) => Fate::Taken,
                (Some(true), true) => Fate::Returned,
                _ => Fate::Nacked,
            };
            // So the return was another's.
            if fate == Fate::Nacked && oldest.is_returned {
                let Outgoing { message, address, .. } = &*oldest.sent;
                self.alike(address, &message.body).for_each(|it| it.is_returned = true);
            }
            Some((oldest.id, fate))
        })
    }

    fn alike(&mut self, address: &[u8], body: &[u8]) -> impl Iterator<Item = &mut Pending> {
        self.pending
            .iter_mut()
            .filter(move |it| !it.is_returned && it.sent.address == address && it.sent.message.body == body)
    }

    /// A return has no number, so it is matched by what it holds. If the broker has changed its properties, all that it
    /// could be count as returned: a duplicate is better than a loss.
    fn mark_returned(&mut self, Message { address, properties, body, .. }: &Message) {
        let same = self.alike(address, body).find(|it| it.confirm.is_none() && it.sent.properties() == properties);
        match same {
            Some(same) => same.is_returned = true,
            None => self.alike(address, body).filter(|it| it.confirm.is_none()).for_each(|it| it.is_returned = true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fate::*;
    use super::*;

    fn message(body: u8) -> Message {
        Message { body: vec![body], ..Message::default() }
    }

    fn confirm(tag: u64, multiple: bool, is_ack: bool) -> Reply {
        Reply::Confirm { tag, multiple, is_ack }
    }

    fn check<const N: usize>(bodies: &[u8], replies: [Reply; N], expected: [&[Fate]; N]) {
        let mut publishes = Publishes::default();
        for (id, &body) in (0..).zip(bodies) {
            let sent = Outgoing { message: message(body).into(), address: Vec::new(), properties: None };
            publishes.push(Id(id), sent.into());
        }
        assert_eq!(replies.map(|reply| Vec::from_iter(publishes.hear(reply).map(|(_, fate)| fate))), expected);
    }

    #[test]
    fn fates_come_in_order_and_a_wider_confirm_changes_none() {
        let replies = [
            confirm(2, false, false),
            Reply::Returned(message(3)),
            confirm(9, false, true),
            confirm(3, true, true),
            confirm(1, false, true),
            confirm(4, false, true),
        ];
        check(&[1, 2, 3, 4], replies, [&[], &[], &[], &[Taken, Nacked, Returned], &[], &[Taken]]);
    }

    #[test]
    fn of_two_equal_messages_neither_counts_as_taken_if_one_is_returned_and_one_nacked() {
        let replies = [Reply::Returned(message(7)), confirm(2, false, true), confirm(1, false, false)];
        check(&[7, 7], replies, [&[], &[], &[Nacked, Returned]]);
    }
}
