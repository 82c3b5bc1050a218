use std::sync::Arc;

use prost::Message;
use warren_proto::CatalogIndex;

use super::{Codec, from_records, pb, to_records};
use crate::service::{Down, Hello, Member, Up};
use crate::{Change, ClusterId, Snapshot, Update};

/// An update is cut into parts of about this size, so that a snapshot is never encoded all at once.
const PART_BYTES: usize = 256 * 1024;

impl Codec for Up {
    type Record = pb::Up;

    fn to_record(&self) -> pb::Up {
        use pb::up::{Kind, Position, Renew};
        let kind = match self {
            Self::Hello(hello) => Kind::Hello(pb::up::Hello {
                version: hello.version,
                registration: Some(hello.registration.to_record()),
                position: hello.position.map(|(cluster, index)| Position { cluster: cluster.0, index: index.0 }),
                member: hello.member.clone().map(|Member { id, address, veteran }| pb::up::Member {
                    id,
                    address,
                    veteran,
                }),
            }),
            Self::Renew { sent_ms, oldest, reports } => {
                Kind::Renew(Renew { sent_ms: *sent_ms, oldest: oldest.0, reports: to_records(reports) })
            }
            Self::Acknowledge(index) => Kind::Acknowledge(index.0),
            Self::Submit { serial, requests } => {
                Kind::Submit(pb::Submit { serial: *serial, requests: to_records(requests), ..Default::default() })
            }
            Self::Oldest(index) => Kind::Oldest(index.0),
            Self::Leave => Kind::Leave(pb::Nothing {}),
        };
        pb::Up { kind: Some(kind) }
    }

    fn from_record(record: pb::Up) -> Option<Self> {
        use pb::up::{Kind, Renew};
        Some(match record.kind? {
            Kind::Hello(hello) => Self::Hello(Box::new(Hello {
                version: hello.version,
                registration: Codec::from_record(hello.registration?)?,
                position: hello.position.map(|it| (ClusterId(it.cluster), CatalogIndex(it.index))),
                member: hello.member.map(|pb::up::Member { id, address, veteran }| Member { id, address, veteran }),
            })),
            Kind::Renew(Renew { sent_ms, oldest, reports }) => {
                Self::Renew { sent_ms, oldest: CatalogIndex(oldest), reports: from_records(reports)? }
            }
            Kind::Acknowledge(index) => Self::Acknowledge(CatalogIndex(index)),
            Kind::Submit(submit) => Self::Submit { serial: submit.serial, requests: from_records(submit.requests)? },
            Kind::Oldest(index) => Self::Oldest(CatalogIndex(index)),
            Kind::Leave(_) => Self::Leave,
        })
    }
}

/// The records that carry `down`, each encoded when it is taken.
pub(crate) fn parts(down: Down) -> Box<dyn Iterator<Item = pb::Down> + Send> {
    use pb::down::{Grant, Kind, Verdicts, Voters};
    let kind = match down {
        Down::Update(update) => {
            let history = update.snapshot.as_ref().map(|snapshot| snapshot.history.clone()).unwrap_or_default();
            return Box::new(history.into_iter().flat_map(|earlier| cut(earlier, true)).chain(cut(update, false)));
        }
        Down::Alive => None,
        Down::Grant { sent_ms, expiries } => Some(Kind::Grant(Grant { sent_ms, expiries })),
        Down::Verdicts(verdicts) => Some(Kind::Verdicts(Verdicts { verdicts: to_records(&verdicts) })),
        Down::Redirect(leader) => Some(Kind::Redirect(leader)),
        Down::Voters(voters) => Some(Kind::Voters(Voters { voters: to_records(&voters) })),
        Down::Dismissed => Some(Kind::Dismissed(pb::Nothing {})),
        Down::Refused(why) => Some(Kind::Refused(why)),
    };
    Box::new(std::iter::once(pb::Down { kind }))
}

fn cut(update: Arc<Update>, history: bool) -> impl Iterator<Item = pb::Down> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let (start, mut bytes) = (next?, 0);
        let has_room = |record: &pb::Change| {
            let so_far = bytes;
            bytes += record.encoded_len();
            so_far < PART_BYTES
        };
        let changes: Vec<_> = update.changes[start..].iter().map(Change::to_record).take_while(has_room).collect();
        next = Some(start + changes.len()).filter(|&next| next < update.changes.len());
        let snapshot =
            update.snapshot.as_ref().map(|it| pb::down::Snapshot { cluster: it.cluster.0, horizon: it.horizon.0 });
        let update = Some(pb::Update { index: update.index.0, changes });
        let part = pb::down::Part { update, last: next.is_none(), history, snapshot };
        Some(pb::Down { kind: Some(pb::down::Kind::Part(part)) })
    })
}

/// Puts together what [`parts`] took apart.
#[derive(Default)]
pub(crate) struct Assembler {
    changes: Vec<Change>,
    history: Vec<Arc<Update>>,
}

impl Assembler {
    /// `None` if the record makes no sense.
    pub(crate) fn take(&mut self, record: pb::Down) -> Option<Down> {
        use pb::down::Kind;
        Some(match record.kind {
            None => Down::Alive,
            Some(Kind::Part(part)) => self.take_part(part)?,
            Some(Kind::Grant(grant)) => Down::Grant { sent_ms: grant.sent_ms, expiries: grant.expiries },
            Some(Kind::Verdicts(it)) => Down::Verdicts(from_records(it.verdicts)?),
            Some(Kind::Redirect(leader)) => Down::Redirect(leader),
            Some(Kind::Voters(it)) => Down::Voters(from_records(it.voters)?),
            Some(Kind::Dismissed(_)) => Down::Dismissed,
            Some(Kind::Refused(why)) => Down::Refused(why),
        })
    }

    fn take_part(&mut self, part: pb::down::Part) -> Option<Down> {
        let mut update = Update::from_record(part.update?)?;
        self.changes.append(&mut update.changes);
        if !part.last {
            return Some(Down::Alive);
        }
        update.changes = std::mem::take(&mut self.changes);
        if part.history {
            self.history.push(Arc::new(update));
            return Some(Down::Alive);
        }
        update.snapshot = part.snapshot.map(|it| Snapshot {
            cluster: ClusterId(it.cluster),
            horizon: CatalogIndex(it.horizon),
            history: std::mem::take(&mut self.history),
        });
        Some(Down::Update(Arc::new(update)))
    }
}
