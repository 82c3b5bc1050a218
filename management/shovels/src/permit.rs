//! Whether a shovel's owner may have it run. This is asked when it is set, and again after every change of access.
//!
//! The front checks a local end once more, as it would any client. But it lets a consumer go on after its permission
//! is withdrawn, and it cannot know who is behind a connection that comes over the network.

use warren_catalog::{Access, Definitions, Parameter, Refusal, ResourceKind, User};
use warren_proto::VhostId;
use warren_ramps::{Origin, Target};

use crate::{Spec, Uri};

/// Leave for a shovel to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    /// Whom its local ends act as.
    pub(crate) user: String,
    /// That user may publish messages that bear another's `user_id`.
    pub(crate) may_impersonate: bool,
}

impl Permit {
    /// Leave for `parameter`, which reads as `spec`, or why there is none.
    pub fn of(parameter: &Parameter, spec: &Spec, definitions: &Definitions) -> Result<Self, String> {
        let name = parameter.owner.as_deref().ok_or("it has no owner: whoever sets it again takes it over")?;
        let user = definitions.user(name.as_bytes()).ok_or_else(|| format!("its owner '{name}' does not exist"))?;
        let owner = Owner { name, user, definitions };
        if !owner.is_administrator() {
            if !user.has_tag("policymaker") {
                return Err(format!("its owner '{name}' has neither the policymaker nor the administrator tag"));
            }
            owner.enter(&parameter.vhost)?;
        }
        spec.source.uris().iter().chain(spec.sink.uris()).try_for_each(|uri| owner.check_login(uri))?;
        if let Some(vhost) = spec.source.uri().local_vhost() {
            owner.check_origin(owner.enter(vhost)?, &spec.source.at)?;
        }
        if let Some(vhost) = spec.sink.uri().local_vhost() {
            owner.check_target(owner.enter(vhost)?, &spec.sink.at)?;
        }
        Ok(Self { user: name.into(), may_impersonate: user.has_tag("impersonator") })
    }
}

struct Owner<'a> {
    name: &'a str,
    user: &'a User,
    definitions: &'a Definitions,
}

fn reason(refusal: Refusal) -> String {
    refusal.reason().into()
}

impl Owner<'_> {
    fn is_administrator(&self) -> bool {
        self.user.has_tag("administrator")
    }

    fn enter(&self, vhost: &str) -> Result<VhostId, String> {
        // The same words whether or not the vhost exists, as in RabbitMQ.
        let refused = |_| format!("user \"{}\" may not connect to vhost \"{vhost}\"", self.name);
        self.definitions.check_vhost_access(&self.user.name, vhost.as_bytes()).map(|vhost| vhost.id).map_err(refused)
    }

    fn check_login(&self, uri: &Uri) -> Result<(), String> {
        let why = match uri.local_vhost() {
            Some(_) if uri.names_user && uri.user() != self.name => {
                "a URI without a host acts as the shovel's owner: give a host to log in as another user"
            }
            Some(_) => return Ok(()),
            None if self.is_administrator() => return Ok(()),
            // Any name may lead to the node's own loopback, from which `guest` gets in with the password that all know.
            None if uri.user() == "guest" => {
                "only an administrator's shovel may log in as guest, which is what a URI with a host and no user does"
            }
            None if uri.files.paths().next().is_some() => "only an administrator's shovel may name files on the node",
            None => return Ok(()),
        };
        Err(why.into())
    }

    fn check(&self, vhost: VhostId, access: Access, kind: ResourceKind, name: &str) -> Result<(), String> {
        self.definitions.check_permission(&self.user.name, vhost, access, kind, name.as_bytes()).map_err(reason)
    }

    fn check_origin(&self, vhost: VhostId, origin: &Origin) -> Result<(), String> {
        let (name, keys) = match origin {
            Origin::Queue(queue) => return self.check(vhost, Access::Read, ResourceKind::Queue, &queue.name),
            Origin::Exchange { name, keys } => (name, keys),
        };
        self.check(vhost, Access::Read, ResourceKind::Exchange, name)?;
        // By name, since the exchange may not be there yet.
        let exchange = warren_catalog::strip_name(name.as_bytes());
        let topics = self.definitions.topic_permission_by_name(&self.user.name, vhost, &exchange);
        match keys.iter().find(|key| topics.is_some_and(|topics| !topics.allows(Access::Read, key.as_bytes()))) {
            Some(key) => {
                Err(format!("read access to topic '{key}' in exchange '{name}' refused for user '{}'", self.name))
            }
            None => Ok(()),
        }
    }

    /// What depends on the message is left to the front, which checks every publish.
    fn check_target(&self, vhost: VhostId, target: &Target) -> Result<(), String> {
        match target {
            Target::Queue { .. } => self.check(vhost, Access::Write, ResourceKind::Exchange, ""),
            Target::Exchange { name: Some(name), .. } => self.check(vhost, Access::Write, ResourceKind::Exchange, name),
            Target::Exchange { name: None, .. } => Ok(()),
        }
    }
}
