//! The pages and commands, by subject.

mod bindings;
mod clients;
mod connection;
mod definitions;
mod exchanges;
mod limits;
mod list;
mod messages;
mod moves;
mod node;
mod overview;
mod permissions;
mod policies;
mod queue;
mod queues;
mod shovels;
mod users;
mod vhosts;

use warren_management::{Caller, Put, Result, Tag};
use warren_show::json::text;

use crate::ui::{Action, Cell, Field, Section};
use crate::web::{Routes, Visit};

pub(crate) fn routes(routes: Routes) -> Routes {
    let subjects = [
        bindings::routes,
        clients::routes,
        connection::routes,
        definitions::routes,
        exchanges::routes,
        messages::routes,
        moves::routes,
        node::routes,
        overview::routes,
        permissions::routes,
        policies::routes,
        queue::routes,
        queues::routes,
        shovels::routes,
        users::routes,
        vhosts::routes,
    ];
    subjects.into_iter().fold(routes, |routes, add| add(routes))
}

/// The sections that would not refuse the caller. Hiding the others is a courtesy: it is the API that refuses.
pub(crate) fn menu(caller: &Caller) -> Vec<Vec<Section>> {
    use Section::*;
    let is_open = |section: &Section| match section {
        Map => caller.has(Tag::Monitoring),
        Shovels => caller.sees_shovels(),
        Users | Vhosts | Permissions | Definitions => caller.has(Tag::Administrator),
        _ => true,
    };
    let groups: [&[_]; 4] = [
        &[Overview, Map],
        &[Queues, Exchanges, Bindings, Shovels],
        &[Connections, Channels, Consumers],
        &[Policies, Users, Vhosts, Permissions, Definitions],
    ];
    groups.iter().map(|group| group.iter().copied().filter(is_open).collect()).collect()
}

impl Visit {
    /// The action, for a caller who has the tag that it needs.
    fn offer(&self, tag: Tag, action: Action) -> Option<Action> {
        self.caller.has(tag).then_some(action)
    }

    /// A node's name, as a link for a caller who may follow it.
    fn node(&self, name: &str) -> Cell {
        if self.caller.has(Tag::Monitoring) { crate::show::cluster::node_link(name) } else { name.into() }
    }

    /// The vhosts that the caller may look into, in order.
    fn vhost_names(&self) -> Result<Vec<String>> {
        let vhosts = self.caller.vhosts(&self.api.view(), None)?;
        let mut names = Vec::from_iter(vhosts.iter().map(|vhost| text(&vhost.name)));
        names.sort_unstable();
        Ok(names)
    }

    /// A choice among those, which starts at the page's own.
    fn vhost_field(&self) -> Result<Field> {
        Ok(Field::select("vhost", "Vhost", self.vhost_names()?).value(self.vhost()).half())
    }

    /// The line under the title of something in a vhost.
    fn whereabouts(&self, what: &str) -> Cell {
        format!("{what} in vhost {}", crate::show::quoted(self.vhost())).into()
    }
}

/// What came of declaring something, as the end of a sentence.
fn declared(put: Put) -> &'static str {
    match put {
        Put::Created => "has been created",
        Put::Existed => "was there already, just like this",
    }
}

/// A text area for [`crate::web::Params::pairs`].
fn pairs_field(name: &'static str, label: &'static str, example: &'static str) -> Field {
    Field::area(name, label, 3).example(example).hint("One name = value on each line. A value may be text or JSON.")
}
