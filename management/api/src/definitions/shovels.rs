//! The shovels of an import, and whose they become.

use std::collections::HashSet;

use warren_catalog::{Definitions, Edit, Parameter, User};
use warren_shovels::{Permit, Spec};

use super::fields::Fields;
use super::notes::Place;
use crate::json::text;
use crate::ops::{check_shovel_room, find_shovel};

pub(super) struct Shovels<'a> {
    /// The users, vhosts and permissions as the import leaves them, with the shovels from before it.
    definitions: Definitions,
    /// Nobody, at start-up.
    importer: Option<&'a str>,
    /// The vhost and name of each that there will be.
    names: HashSet<(String, String)>,
    /// They are made last, or one could declare a queue before the file does, and with other arguments.
    pub edits: Vec<(Place, Edit)>,
}

impl<'a> Shovels<'a> {
    pub fn new(definitions: Definitions, importer: Option<&'a str>) -> Self {
        let names = warren_shovels::parameters(&definitions).map(|it| (it.vhost.clone(), it.name.clone())).collect();
        Self { definitions, importer, names, edits: Vec::new() }
    }

    /// An export names each shovel's `owner`, so that restoring it gives nobody's shovel the importer's permissions.
    pub fn add(&mut self, item: &mut Fields<'_>, mut shovel: Parameter) -> Option<()> {
        let named = item.text("owner").map(|name| Some(name.into_owned()).filter(|name| !name.is_empty()));
        let same = find_shovel(&self.definitions, &shovel.vhost, &shovel.name).filter(|it| it.value == shovel.value);
        let owner = named.or_else(|| same?.owner.clone().map(Some));
        let owner = match same {
            Some(same) if owner.as_ref() == Some(&same.owner) => Ok(same.owner.clone()),
            _ => self.check(item, &shovel, owner),
        };
        shovel.owner = owner.map_err(|why| item.refuse(format_args!("shovel '{}': {why}", shovel.name))).ok()?;
        self.edits.push((item.place, Edit::Set(shovel.into())));
        Some(())
    }

    /// Checks one that is new or has changed, and gives its owner. `owner` is `None` if that is still to be chosen.
    fn check(
        &mut self,
        item: &mut Fields<'_>,
        shovel: &Parameter,
        owner: Option<Option<String>>,
    ) -> Result<Option<String>, String> {
        if self.names.insert((shovel.vhost.clone(), shovel.name.clone())) {
            check_shovel_room(self.names.len() - 1)?;
        }
        if owner == Some(None) {
            item.warn("a shovel without an owner is kept, and does not run until somebody sets it");
            return Ok(None);
        }
        let spec = Spec::parse(&shovel.value)?;
        let permit = |owner: &str| {
            Permit::of(&Parameter { owner: Some(owner.into()), ..shovel.clone() }, &spec, &self.definitions)
        };
        let owner = match (owner.flatten(), self.importer) {
            (Some(owner), importer) => {
                if let Some(importer) = importer {
                    let enter =
                        |vhost: &str| self.definitions.check_vhost_access(importer.as_bytes(), vhost.as_bytes());
                    spec.local_vhosts()
                        .try_for_each(|it| enter(it).map(drop).map_err(|why| why.reason().to_owned()))?;
                }
                // A backup must come back, even of a shovel whose owner has lost a permission.
                if let Err(why) = permit(&owner) {
                    item.warn(format_args!("shovel '{}' will not run: {why}", shovel.name));
                }
                owner
            }
            (None, Some(importer)) => permit(importer).map(|_| importer.to_owned())?,
            (None, None) => {
                let is_able = |user: &&User| user.has_tag("administrator") && permit(&text(&user.name)).is_ok();
                let first = self.definitions.users().map(|user| &**user).find(is_able);
                text(&first.ok_or("it has no `owner`, and no administrator has the permissions that it needs")?.name)
            }
        };
        Ok(Some(owner))
    }
}
