//! Lasting shovels: setting one, and how each is doing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use warren_catalog::{DeclareQueue, Definitions, Json, Node, Parameter, Setting, SettingKey};
use warren_observe::{ShovelReport, ShovelState};
use warren_shovels::{COMPONENT, Hosts, MAX_SHOVELS, Permit, Spec, Until, hide_passwords, restore_passwords};

use crate::list::own_row;
use crate::{Api, Caller, Error, ListQuery, Listing, ParameterView, Put, Result, Tag};

/// A shovel, with no password.
#[derive(Clone, Serialize)]
pub struct ShovelView {
    pub vhost: String,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub node: String,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whom it acts for.
    pub owner: Option<String>,
    /// `src_uri`, `src_queue` and the like.
    #[serde(flatten)]
    pub ends: BTreeMap<String, String>,
    /// The vhosts of its source and its destination, as far as those are in this cluster.
    #[serde(skip)]
    pub local_vhosts: [Option<String>; 2],
    /// Absent unless its node has answered for it.
    #[serde(flatten)]
    pub counts: Option<ShovelCounts>,
}

/// What a shovel has done since its node took it up.
#[derive(Clone, Serialize)]
pub struct ShovelCounts {
    pub timestamp: String,
    pub forwarded: u64,
    pub pending: u64,
    /// A number, or `unlimited`.
    pub remaining: Json,
    pub remaining_unacked: Json,
    /// Messages that its destination would not take.
    pub refused: u64,
    /// How often one of its ends has failed.
    pub failures: u64,
}

own_row!(ShovelView: vhost; name);

impl ShovelView {
    fn new(parameter: &Parameter, host: Option<&Node>, report: Option<ShovelReport>, silent: &[String]) -> Self {
        let node = host.map(|host| host.name.clone()).unwrap_or_default();
        let (state, reason) = match report.as_ref().map(|report| (report.state, report.reason.clone())) {
            Some((ShovelState::Running, _)) => ("running", None),
            Some((ShovelState::Terminated, reason)) => ("terminated", reason),
            None if silent.contains(&node) => ("terminated", Some(format!("its node, {node}, is not answering"))),
            Some((ShovelState::Starting, _)) | None => ("starting", None),
        };
        let (spec, mut ends, mut local_vhosts) = (Spec::parse(&parameter.value).ok(), BTreeMap::new(), [None, None]);
        if let Some(spec @ Spec { source, sink, .. }) = &spec {
            let [from, to] = [source.uri(), sink.uri()].map(ToString::to_string);
            local_vhosts = [source.uri(), sink.uri()].map(|uri| uri.local_vhost().map(String::from));
            let uris = [("src-uri", &*from), ("dest-uri", &to)];
            let protocols = [("src-protocol", source.protocol), ("dest-protocol", sink.protocol)];
            let fields = spec.names().chain(uris).chain(protocols);
            ends.extend(fields.map(|(key, value)| (key.replace('-', "_"), value.to_owned())));
        }
        let is_endless = spec.is_none_or(|spec| matches!(spec.until, Until::Stopped));
        let counts = report.map(|report| ShovelCounts::new(&report, is_endless));
        let Parameter { vhost, name, owner, .. } = parameter.clone();
        Self { vhost, name, kind: "dynamic", node, state, reason, owner, ends, local_vhosts, counts }
    }
}

impl ShovelCounts {
    fn new(
        &ShovelReport { since, forwarded, pending, refused, failures, remaining, .. }: &ShovelReport,
        is_endless: bool,
    ) -> Self {
        let since = since.0.try_into().ok().and_then(|since| jiff::Timestamp::from_millisecond(since).ok());
        let timestamp = since.unwrap_or_default().strftime("%Y-%m-%d %-H:%M:%S").to_string();
        let left = |count: Option<u64>| if is_endless { "unlimited".into() } else { count.into() };
        let (remaining, remaining_unacked) = (left(remaining.map(|it| it.saturating_sub(pending))), left(remaining));
        Self { timestamp, forwarded, pending, remaining, remaining_unacked, refused, failures }
    }
}

impl Caller {
    /// Whether the caller may see how shovels are doing: whoever may watch them, and whoever may make them.
    pub fn sees_shovels(&self) -> bool {
        self.has(Tag::Monitoring) || self.has(Tag::Policymaker)
    }

    /// Whether the caller may read, and reuse, the passwords in a shovel's URIs.
    pub(super) fn knows_secrets_of(&self, shovel: &Parameter) -> bool {
        shovel.owner.as_ref().is_some_and(|owner| self.user().name == owner) || self.has(Tag::Administrator)
    }

    fn require_sight_of_shovels(&self) -> Result<()> {
        if self.sees_shovels() { Ok(()) } else { self.require(Tag::Monitoring) }
    }
}

impl Api {
    /// The shovels of one vhost or all, as their nodes report them.
    pub async fn shovels(
        &self,
        caller: &Caller,
        vhost: Option<&str>,
        query: &ListQuery,
    ) -> Result<Listing<ShovelView>> {
        caller.require_sight_of_shovels()?;
        let shovels = {
            let view = self.view();
            let vhosts = caller.vhosts(&view, vhost).map_err(Error::in_path)?;
            let (vhosts, hosts) = (BTreeSet::from_iter(vhosts.iter().map(|it| &*it.name)), Hosts::among(view.nodes()));
            let wanted = warren_shovels::parameters(&view).filter(|it| vhosts.contains(it.vhost.as_bytes()));
            Vec::from_iter(wanted.map(|it| (it.clone(), hosts.of(it).cloned())))
        };
        let nodes = BTreeSet::from_iter(shovels.iter().filter_map(|(_, host)| Some(host.as_ref()?.id)));
        let answer = self.observer().shovels(nodes.into_iter().collect()).await;
        let mut reports: HashMap<_, _> =
            answer.found.into_iter().map(|(node, it)| ((node, it.vhost.clone(), it.name.clone()), it)).collect();
        let views = shovels.iter().map(|(it, host)| {
            let report = host.as_ref().and_then(|host| reports.remove(&(host.id, it.vhost.clone(), it.name.clone())));
            ShovelView::new(it, host.as_deref(), report, &answer.silent)
        });
        Ok(query.list_views(views.collect())?.without(answer.silent))
    }

    /// A shovel's parameter, with its passwords hidden from everyone.
    pub fn shovel(&self, caller: &Caller, vhost: &str, name: &str) -> Result<ParameterView> {
        caller.require_sight_of_shovels()?;
        let Parameter { vhost, component, name, value, owner } =
            Arc::unwrap_or_clone(self.find_shovel(caller, vhost, name)?);
        Ok(ParameterView { vhost, component, name, value: hide_passwords(value), owner })
    }

    fn find_shovel(&self, caller: &Caller, vhost: &str, name: &str) -> Result<Arc<Parameter>> {
        let view = self.view();
        caller.vhost(&view, vhost).map_err(Error::in_path)?;
        find(&view, vhost, name).cloned().ok_or_else(Error::not_found)
    }

    /// Makes or replaces a shovel, whose owner the caller then is. Hidden passwords are kept for whoever may read them.
    pub async fn put_shovel(&self, caller: &Caller, vhost: &str, name: &str, mut value: Json) -> Result<Put> {
        caller.require(Tag::Policymaker)?;
        let parameter = {
            let view = self.view();
            caller.vhost(&view, vhost)?;
            match find(&view, vhost, name) {
                None => check_room(warren_shovels::parameters(&view).count()).map_err(Error::bad_request)?,
                Some(old) if caller.knows_secrets_of(old) => value = restore_passwords(value, old.value.clone()),
                Some(_) => {}
            }
            let parameter = Parameter { owner: Some(caller.name()), ..Parameter::new(vhost, COMPONENT, name, value) };
            check(&parameter, &view).map_err(|why| Error::bad_request(format_args!("Validation failed: {why}")))?;
            parameter
        };
        self.set(parameter).await
    }

    /// Has a shovel settle what it has in flight, and connect again.
    pub async fn restart_shovel(&self, caller: &Caller, vhost: &str, name: &str) -> Result<()> {
        caller.require(Tag::Policymaker)?;
        let parameter = self.find_shovel(caller, vhost, name)?;
        let host = Hosts::among(self.view().nodes()).of(&parameter).map(|host| host.id);
        match host {
            Some(host) if self.observer().restart_shovel(host, vhost, name).await => Ok(()),
            _ => Err(Error::unavailable("the shovel's node is not answering")),
        }
    }
}

pub(crate) fn find<'a>(definitions: &'a Definitions, vhost: &str, name: &str) -> Option<&'a Arc<Parameter>> {
    let setting = definitions.setting(&SettingKey::parameter(vhost, COMPONENT, name))?;
    if let Setting::Parameter(parameter) = setting { Some(parameter) } else { None }
}

/// Whether one more may be added to so many.
pub(crate) fn check_room(shovels: usize) -> Result<(), String> {
    if shovels < MAX_SHOVELS { Ok(()) } else { Err(format!("a cluster may have {MAX_SHOVELS} shovels")) }
}

fn check(parameter: &Parameter, definitions: &Definitions) -> Result<(), String> {
    let spec = Spec::parse(&parameter.value)?;
    Permit::of(parameter, &spec, definitions)?;
    for (vhost, name, arguments) in spec.local_declares() {
        let vhost = definitions.vhost(vhost.as_bytes()).map(|vhost| vhost.id).unwrap_or_default();
        let (name, arguments) = (name.to_owned().into(), arguments.clone());
        let queue = DeclareQueue { vhost, name, durable: true, arguments, ..DeclareQueue::default() };
        if definitions.queue(vhost, &queue.name).is_none() {
            definitions.check_declare_queue(&queue).map_err(|refusal| refusal.reason().to_owned())?;
        }
    }
    Ok(())
}
