//! Chooses the definitions to import. It adds what the target lacks, so that a second run undoes nobody's work there.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::definitions::{Definitions, List, text};
use super::finding::{Finding, Kind};

/// The exchanges that every vhost has, and that no export lists.
const STANDARD_EXCHANGES: [&str; 5] = ["amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];
/// The permission that covers every name.
pub(super) const EVERYTHING: &str = ".*";

/// The vhosts to migrate. None stands for all.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a>(pub &'a [String]);

impl Scope<'_> {
    pub fn has(self, vhost: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|chosen| chosen == vhost)
    }
}

pub(super) struct Rules<'a> {
    pub scope: Scope<'a>,
    pub with_shovels: bool,
    /// Who is logged in at the target.
    pub login: &'a str,
    /// Those that the target has.
    pub exchange_types: &'a [String],
    pub target_is_warren: bool,
}

#[derive(Default)]
pub(super) struct Selection {
    pub import: Definitions,
    /// How many things the target has already, just as the source does.
    pub present: u64,
    pub findings: Vec<Finding>,
}

/// Why a queue is not carried over. Taking messages from an auto-delete queue could even lose them: it would be deleted,
/// with all that is left in it, as soon as the migration was interrupted.
pub(super) fn why_left_out(name: &str, kind: &str, is_temporary: bool) -> Option<Kind> {
    match kind {
        "stream" => Some(Kind::Stream),
        _ => (is_temporary || name.starts_with("amq.")).then_some(Kind::ClientsQueue),
    }
}

pub(super) fn select(source: &Definitions, target: &Definitions, rules: &Rules<'_>) -> Selection {
    let existing = HashMap::<_, _>::from_iter(target.things().map(|(list, thing)| (list.identity(thing), thing)));
    let permitted = source.list(List::Permissions).iter().filter(|it| rules.scope.has(text(it, "vhost")));
    let users = HashSet::<_>::from_iter(permitted.map(|permission| text(permission, "user")));
    let is_wanted = |&(list, thing): &(List, &Value)| match list {
        List::Users => rules.scope.0.is_empty() || users.contains(text(thing, "name")),
        List::Vhosts => rules.scope.has(text(thing, "name")),
        List::GlobalParameters => rules.scope.0.is_empty() && thing["name"] != "internal_cluster_id",
        _ => rules.scope.has(text(thing, "vhost")),
    };

    let mut sieve = Sieve { rules, ends: HashSet::new(), findings: Vec::new() };
    let (mut selection, mut new_vhosts) = (Selection::default(), HashSet::new());
    for (list, original) in source.things().filter(is_wanted) {
        let Some(thing) = sieve.pass(list, original) else { continue };
        match (list, existing.get(&list.identity(&thing))) {
            (_, Some(known)) if agrees(known, &thing) => selection.present += 1,
            // Every broker starts with a vhost, whose default queue type has to follow the source's.
            (List::Vhosts, Some(_)) => selection.import.push(list, thing),
            (_, Some(_)) => sieve.note(Kind::Differs, list, &thing),
            (List::Vhosts, None) => {
                let (user, vhost, all) = (rules.login, text(original, "name"), EVERYTHING);
                let access = json!({"user": user, "vhost": vhost, "configure": all, "write": all, "read": all});
                selection.import.push(list, thing);
                selection.import.push(List::Permissions, access);
                new_vhosts.insert(vhost);
            }
            (List::Permissions, None) if thing["user"] == rules.login && new_vhosts.contains(text(&thing, "vhost")) => {
                if !allows_everything(&thing) {
                    sieve.note(Kind::Differs, list, &thing);
                }
            }
            (_, None) => {
                if !rules.target_is_warren && has_argon2_hash(&thing) {
                    sieve.note(Kind::Argon2, list, &thing);
                }
                selection.import.push(list, thing);
            }
        }
    }
    Selection { findings: sieve.findings, ..selection }
}

/// An export names one of RabbitMQ's algorithms even then, so that RabbitMQ takes it.
fn has_argon2_hash(user: &Value) -> bool {
    BASE64_STANDARD.decode(text(user, "password_hash")).is_ok_and(|hash| hash.starts_with(b"$argon2"))
}

pub(super) fn allows_everything(permission: &Value) -> bool {
    ["configure", "write", "read"].iter().all(|right| permission[right] == EVERYTHING)
}

/// Whether the target's thing has all that the source's says. Versions differ in the fields that they export.
fn agrees(known: &Value, thing: &Value) -> bool {
    fn covers(known: &Value, wanted: &Value) -> bool {
        match wanted {
            Value::Object(fields) => fields.iter().all(|(name, wanted)| covers(&known[name], wanted)),
            Value::Array(items) if items.is_empty() && known.is_object() => true,
            _ => known == wanted,
        }
    }
    let mut fields = thing.as_object().into_iter().flatten();
    fields.all(|(name, wanted)| known.get(name).is_none_or(|known| covers(known, wanted)))
}

/// Holds back what the target could not honour.
struct Sieve<'a> {
    rules: &'a Rules<'a>,
    /// The vhost, the type and the name of each queue and exchange that has passed.
    ends: HashSet<[&'a str; 3]>,
    findings: Vec<Finding>,
}

impl<'a> Sieve<'a> {
    fn note(&mut self, kind: Kind, list: List, thing: &Value) {
        self.findings.push(list.finding(kind, thing));
    }

    fn pass(&mut self, list: List, thing: &'a Value) -> Option<Value> {
        let [vhost, name, component] = ["vhost", "name", "component"].map(|field| text(thing, field));
        let objection = match list {
            List::Vhosts => return Some(self.vhost(thing.clone())),
            List::Policies => return self.policy(thing.clone()),
            List::Parameters if component.starts_with("federation") => Some(Kind::Federation),
            List::Parameters if component == "shovel" && !self.rules.with_shovels => Some(Kind::Shovel),
            List::Exchanges if !self.rules.exchange_types.iter().any(|kind| thing["type"] == **kind) => {
                self.findings.push(list.finding(Kind::ExchangeType, thing).with(text(thing, "type")));
                return None;
            }
            List::Queues => {
                let kind = thing["type"].as_str().unwrap_or(text(&thing["arguments"], "x-queue-type"));
                why_left_out(name, kind, thing["auto_delete"] == true)
            }
            List::Bindings => {
                let has = |kind, field| match text(thing, field) {
                    name if kind == "exchange" && STANDARD_EXCHANGES.contains(&name) => true,
                    name => self.ends.contains(&[vhost, kind, name]),
                };
                let is_whole = has("exchange", "source") && has(text(thing, "destination_type"), "destination");
                (!is_whole).then_some(Kind::Binding)
            }
            _ => None,
        };
        if let Some(kind) = objection {
            self.note(kind, list, thing);
            return None;
        }
        if matches!(list, List::Exchanges | List::Queues) {
            self.ends.insert([vhost, list.noun(), name]);
        }
        Some(thing.clone())
    }

    fn vhost(&mut self, mut vhost: Value) -> Value {
        let mut had_streams = false;
        for place in ["/default_queue_type", "/metadata/default_queue_type"] {
            if let Some(kind) = vhost.pointer_mut(place).filter(|kind| **kind == "stream") {
                (*kind, had_streams) = ("classic".into(), true);
            }
        }
        if had_streams {
            self.note(Kind::StreamsByDefault, List::Vhosts, &vhost);
        }
        vhost
    }

    fn policy(&mut self, mut policy: Value) -> Option<Value> {
        let Some(keys) = policy["definition"].as_object_mut() else { return Some(policy) };
        let before = keys.len();
        keys.retain(|key, _| !key.starts_with("federation-"));
        let after = keys.len();
        if after < before {
            self.note(Kind::Federation, List::Policies, &policy);
        }
        (after > 0).then_some(policy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_rabbitmq(source: Value) -> Selection {
        let rules =
            Rules { scope: Scope(&[]), with_shovels: false, login: "me", exchange_types: &[], target_is_warren: false };
        select(&serde_json::from_value(source).unwrap(), &Definitions::default(), &rules)
    }

    #[test]
    fn a_password_that_rabbitmq_cannot_check_is_named() {
        let user = |name, hash| json!({"name": name, "password_hash": BASE64_STANDARD.encode(hash)});
        let selection = to_rabbitmq(json!({"users": [user("old", "salt and digest"), user("new", "$argon2id$v=19")]}));
        assert_eq!(selection.findings, [Finding::new(Kind::Argon2, None, "user new")]);
        assert_eq!(selection.import.list(List::Users).len(), 2);
    }

    #[test]
    fn the_login_may_do_everything_in_a_new_vhost_whatever_its_namesake_may() {
        let narrow = json!({"user": "me", "vhost": "shop", "configure": "", "write": "", "read": ".*"});
        let selection = to_rabbitmq(json!({"vhosts": [{"name": "shop"}], "permissions": [narrow]}));
        assert_eq!(Vec::from_iter(selection.import.permissions_of("me").map(allows_everything)), [true]);
        assert_eq!(selection.findings, [Finding::new(Kind::Differs, Some("shop"), "permission me")]);
    }
}
