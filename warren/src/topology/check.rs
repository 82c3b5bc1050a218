//! Mistakes in a topology that its grammar lets through.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;

use super::{Member, Role};

pub(super) fn members(members: &[Member]) -> Result<(), String> {
    let (mut ports, mut folders) = (HashMap::new(), HashMap::new());
    for member @ Member { node, address, .. } in members {
        node.check().map_err(|error| format!("node {:?}: {error}", node.name))?;
        if [0, u16::MAX].contains(&address.port) {
            return Err(format!("node {:?}: the port in `address` must be from 1 to 65534", node.name));
        }
        let uses = [
            ("`address`", Some(address.clone())),
            ("port after the `address`", Some(member.catalog_address())),
            ("`amqp`", node.amqp.clone()),
            ("`http`", node.http.clone()),
        ];
        for (key, used) in uses {
            let Some(used) = used.filter(|used| used.port != 0) else { continue };
            // Nodes on different machines may each bind their own loopback or wildcard address.
            let is_relative = used.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified());
            let place = (is_relative.then_some(&address.host), used.clone());
            claim(&mut ports, place, format!("the {key} of {}", node.name), &used)?;
        }
        if let Some(data) = &node.data {
            claim(&mut folders, (&address.host, data), format!("the `data` of {}", node.name), data.display())?;
        }
    }
    match Role::ALL.iter().find(|role| !members.iter().any(|member| member.node.roles.contains(role))) {
        Some(role) => Err(format!("no node has the {role} role")),
        None => Ok(()),
    }
}

fn claim<K: Eq + Hash>(
    taken: &mut HashMap<K, String>,
    place: K,
    user: String,
    shown: impl std::fmt::Display,
) -> Result<(), String> {
    taken.insert(place, user.clone()).map_or(Ok(()), |first| Err(format!("{shown} is both {first} and {user}")))
}
