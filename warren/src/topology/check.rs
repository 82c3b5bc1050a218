//! Mistakes in how a topology's nodes and rules fit together.

use std::collections::BTreeSet;

use super::mistakes::{Mistakes, Place};
use super::placement::{Rule, holders, matches};
use super::{Candidates, Member, Role};

pub(super) fn members(members: &[Member], places: &[Place], mistakes: &mut Mistakes) {
    for (member, place) in members.iter().zip(places) {
        for (key, mistake) in member.node.mistakes() {
            let mistake = format_args!("node {:?}: {mistake}", member.node.name);
            match place.keys.get(key) {
                Some(&at) => mistakes.add_first(at, mistake),
                None if key != "roles" => mistakes.add(place.table, mistake),
                None => {}
            }
        }
        if !member.routers.is_empty() && !member.has(Role::Front) {
            mistakes.add(place.of("routers"), "only the front role uses `routers`; remove the key, or add the role");
        }
        named(&member.routers, Role::Router, members, place.of("routers"), mistakes);
    }

    let Some(first) = places.iter().map(|place| place.of("roles")).min() else { return };
    let with = |role| members.iter().zip(places).filter(move |(member, _)| member.has(role));
    for role in Role::ALL.into_iter().filter(|&role| with(role).next().is_none()) {
        mistakes.add(first, format_args!("no node has the {role} role; add \"{role}\" to the `roles` of one"));
    }

    let voters = with(Role::Catalog).count();
    let last_voter = with(Role::Catalog).map(|(_, place)| place.of("roles")).max();
    if let Some(at) = last_voter.filter(|_| ![1, 3, 5].contains(&voters)) {
        let why =
            if voters > 5 { "which is too many" } else { "and an even number survives no more losses than one fewer" };
        mistakes.add(at, format_args!("the catalog has {voters} voters, {why}; give the role to 1, 3 or 5 nodes"));
    }

    let mut served: BTreeSet<_> = with(Role::Router).map(|(member, _)| &member.site).collect();
    for (member, place) in with(Role::Queue).filter(|_| with(Role::Router).next().is_some()) {
        if served.insert(&member.site) {
            let mistake = match &member.site {
                Some(site) => format!("the site {site:?} has queue nodes but no router; give a node there that role"),
                None => format!("node {:?} has no `site`, unlike every router; give it one", member.node.name),
            };
            mistakes.add_first(place.of("site"), mistake);
        }
    }
}

pub(super) fn rule(
    rule: &Rule,
    names: &[String],
    earlier: &[Rule],
    members: &[Member],
    place: &Place,
    mistakes: &mut Mistakes,
) {
    if rule.queues.starts_with('^') {
        mistakes.add(
            place.of("queues"),
            "`queues` is not a regular expression; write it like \"orders.*\", where only * is special",
        );
    }
    // A `*` in the later pattern can only be matched by one in the earlier, which then covers whatever it stands for.
    let covers = |earlier: &&Rule| {
        (earlier.vhost.is_none() || earlier.vhost == rule.vhost) && matches(&earlier.queues, rule.queues.as_bytes())
    };
    if let Some(earlier) = earlier.iter().find(covers).filter(|_| !rule.queues.is_empty()) {
        let mistake = format_args!("the earlier rule for {:?} takes all of these queues", earlier.queues);
        mistakes.add(place.of("queues"), format_args!("{mistake}; put this rule before it"));
    }
    let are_named = named(names, Role::Queue, members, place.of("nodes"), mistakes);
    let are_labelled = labelled(&rule.candidates.labels, members, place.of("labels"), mistakes);
    if are_named && are_labelled && (!rule.candidates.nodes.is_empty() || place.keys.contains_key("replicas")) {
        replicas(members, &rule.candidates, place.of("replicas"), mistakes);
    }
}

pub(super) fn replicas(members: &[Member], candidates: &Candidates, at: usize, mistakes: &mut Mistakes) {
    let (wanted, count) = (candidates.replicas, holders(candidates, members).count());
    if (1..usize::from(wanted)).contains(&count) {
        let mistake = format_args!("{wanted} replicas need as many queue nodes, and there can be only {count} here");
        mistakes.add(at, format_args!("{mistake}; add nodes, or set replicas = {count}"));
    }
}

/// Whether each name is that of a node with the role.
fn named(names: &[String], role: Role, members: &[Member], at: usize, mistakes: &mut Mistakes) -> bool {
    let mut are_right = true;
    for name in names {
        let mistake = match members.iter().find(|member| member.node.name == *name) {
            Some(member) if member.has(role) => continue,
            Some(_) => format!("node {name:?} lacks the {role} role; add it there, or name another node"),
            None => {
                let choices = members.iter().filter(|member| member.has(role)).map(|member| member.node.name.as_str());
                match mistakes.nearest(name, choices) {
                    Some(meant) => format!("there is no node {name:?}; did you mean {meant:?}?"),
                    None => format!("there is no node {name:?}; name one that has the {role} role"),
                }
            }
        };
        mistakes.add(at, mistake);
        are_right = false;
    }
    are_right
}

/// Whether some queue node has all the labels.
fn labelled(labels: &BTreeSet<String>, members: &[Member], at: usize, mistakes: &mut Mistakes) -> bool {
    let offers = members.iter().filter(|member| member.has(Role::Queue)).map(|member| &member.labels);
    if labels.is_empty() || offers.clone().any(|offer| labels.is_subset(offer)) {
        return true;
    }
    let known: BTreeSet<_> = offers.flatten().map(String::as_str).collect();
    let unknown = labels.iter().find(|label| !known.contains(label.as_str()));
    let suggestion = match unknown.and_then(|label| mistakes.nearest(label, known)) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None => "a node must have them all in its `labels`".into(),
    };
    mistakes.add(at, format_args!("no queue node has the labels {:?}; {suggestion}", Vec::from_iter(labels)));
    false
}
