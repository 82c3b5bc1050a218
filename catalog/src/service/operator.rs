//! Both ends of an operator's calls.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_proto::{CatalogIndex, NodeId, PartitionId};
use warren_transport::ClusterKey;

use super::clerk::{Clerk, Office, Standing};
use super::conversation::VERSION;
use crate::codec::pb::answer::Kind;
use crate::codec::pb::catalog_client::CatalogClient;
use crate::codec::pb::survey::Reported;
use crate::codec::{Codec, from_records, nodes, numbers, optional, pb, to_records};
use crate::grpc::{Dialer, MAX_MESSAGE_BYTES};
use crate::{Command, Definitions, Node, OperatorError, Order, Survey, Update, Voter};

/// How long a call looks for the leader before it fails, which is enough for a few elections.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long one voter may take before the next is tried, and the pause before that.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Gives orders to a running cluster, and looks at it. Knowing its secret is the authority.
#[derive(Clone)]
pub struct Operator {
    voters: Vec<Voter>,
    key: ClusterKey,
    cluster: Option<String>,
    /// The voter to ask next, and the connection to it.
    asked: usize,
    client: Option<CatalogClient<tonic::transport::Channel>>,
}

impl Operator {
    /// An operator who knows of these voters, at least one, and of the cluster's name.
    pub fn new(voters: Vec<Voter>, key: ClusterKey, cluster: Option<String>) -> Self {
        Self { voters, key, cluster, asked: 0, client: None }
    }

    /// The cluster as it is, with the queues that are moving.
    pub async fn survey(&mut self) -> Result<Survey, OperatorError> {
        self.call(None, false).await
    }

    /// The cluster as it is, with every queue.
    pub async fn survey_queues(&mut self) -> Result<Survey, OperatorError> {
        self.call(None, true).await
    }

    /// Has an order recorded, and shows the cluster after that.
    pub async fn order(&mut self, order: &Order) -> Result<Survey, OperatorError> {
        self.call(Some(order.to_record()), false).await
    }

    async fn call(&mut self, order: Option<pb::Order>, all_queues: bool) -> Result<Survey, OperatorError> {
        let call = pb::Call { version: VERSION, cluster: self.cluster.clone(), order, all_queues };
        let (deadline, mut troubles) = (Instant::now() + PATIENCE, BTreeMap::new());
        while Instant::now() < deadline {
            let Some(Voter { name, address }) = self.voters.get(self.asked).cloned() else { break };
            let dialer = Dialer { key: self.key.clone(), address };
            let connect = || CatalogClient::new(dialer.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            let answer = timeout(ATTEMPT_TIMEOUT, self.client.get_or_insert_with(connect).operate(call.clone())).await;
            let mut next = (self.asked + 1) % self.voters.len();
            let trouble = match answer.map(|answer| answer.map(|answer| answer.into_inner().kind)) {
                Ok(Ok(Some(Kind::Survey(survey)))) => {
                    return read(survey).ok_or(OperatorError::Unreachable("the catalog's answer is damaged".into()));
                }
                Ok(Ok(Some(Kind::Refused(why)))) => return Err(OperatorError::Refused(why)),
                Ok(Ok(Some(Kind::Redirect(pb::Voter { name, address })))) => {
                    next = self.voters.iter().position(|voter| voter.name == name).unwrap_or(self.voters.len());
                    self.voters.extend((next == self.voters.len()).then(|| Voter { name: name.clone(), address }));
                    format!("it follows {name}")
                }
                Ok(Ok(None)) => "it knows of no leader".into(),
                Ok(Err(status)) => status.message().into(),
                Err(_) => "it does not answer".into(),
            };
            troubles.insert(name.clone(), format!("{name} at {}: {trouble}", dialer.address));
            (self.asked, self.client) = (next, None);
            sleep(RETRY_PAUSE).await;
        }
        let troubles = troubles.into_values().collect::<Vec<_>>().join("; ");
        Err(OperatorError::Unreachable(format!("cannot reach the catalog's leader ({troubles})")))
    }
}

fn read(survey: pb::Survey) -> Option<Survey> {
    let mut definitions = Definitions::default();
    definitions.apply(&Update::new(CatalogIndex::default(), from_records(survey.things)?));
    let report = |Reported { node, report }| Some((NodeId(node), Codec::from_record(report?)?));
    Some(Survey {
        definitions,
        queue_counts: survey.queue_counts.into_iter().map(|(id, count)| (PartitionId(id), count)).collect(),
        reports: survey.reports.into_iter().map(report).collect::<Option<_>>()?,
        silences: survey.silences_ms.into_iter().map(|(id, ms)| (NodeId(id), Duration::from_millis(ms))).collect(),
        learners: survey.learners.into_iter().collect(),
        leader: survey.leader,
        voters: survey.voters.into_iter().collect(),
        removed: nodes(survey.removed),
        rebalancing: survey.rebalancing,
    })
}

impl Clerk {
    /// `None` if the caller should try elsewhere.
    pub(super) async fn operate(&self, call: pb::Call) -> Option<Kind> {
        let standing = self.standing.borrow().clone();
        let office = match standing {
            Standing::Leaderless => return None,
            Standing::Following(leader) => {
                return self
                    .voters()
                    .iter()
                    .find(|voter| voter.name == leader)
                    .map(|it| Kind::Redirect(it.to_record()));
            }
            Standing::Leading(office) => office,
        };
        self.log.confirm_quorum().await?;
        match self.check_call(&call) {
            Err(why) => return Some(Kind::Refused(why)),
            Ok(Some(order)) => self.log.write(&Command::Order(order)).await?,
            Ok(None) => {}
        }
        Some(Kind::Survey(self.survey(&office, call.all_queues)))
    }

    fn check_call(&self, call: &pb::Call) -> Result<Option<Order>, String> {
        self.check_caller(call.version, call.cluster.as_deref())?;
        let Some(order) = optional(call.order.clone()).ok_or("the catalog knows no such order")? else {
            return Ok(None);
        };
        self.state.borrow().check(&order)?;
        match order {
            Order::Remove(node) | Order::Abandon(node) if !self.can_spare(node) => {
                Err("too few of the catalog's voters would be up without it".into())
            }
            order => Ok(Some(order)),
        }
    }

    fn survey(&self, office: &Office, all_queues: bool) -> pb::Survey {
        let (state, present) = (self.state.borrow(), office.present.borrow());
        let reports = state.nodes().filter(|node| node.live).flat_map(|node| {
            let reports = present.get(&node.session).into_iter().flat_map(|presence| &presence.reports);
            reports.map(|report| Reported { node: node.id.0, report: Some(report.to_record()) })
        });
        let silence =
            |node: &Node| Some(self.now().saturating_sub(present.get(&node.session)?.renewed_at).as_millis() as u64);
        let (members, roster) = (office.members.borrow(), self.roster.borrow());
        let is_seated = |name: &str, id| {
            let mut seats = roster.iter().filter(|seat| seat.name == name);
            seats.next().is_some_and(|seat| seat.id == id && seat.votes) && seats.next().is_none()
        };
        let learners = members.iter().filter(|(name, member)| {
            member.as_ref().is_some_and(|it| !is_seated(name, it.id))
                && !state.head().removed.contains(&NodeId::of(name))
        });
        pb::Survey {
            silences_ms: state.nodes().filter_map(|node| Some((node.id.0, silence(node)?))).collect(),
            learners: learners.map(|(name, _)| name.clone()).collect(),
            things: to_records(&state.outline(all_queues)),
            queue_counts: state.queue_counts().map(|(id, count)| (id.0, count)).collect(),
            reports: reports.collect(),
            leader: self.own.name.clone(),
            voters: self.voters().into_iter().map(|voter| voter.name).collect(),
            removed: numbers(&state.head().removed),
            rebalancing: state.head().rebalancing,
        }
    }
}
