//! What makes an edit invalid, whatever the definitions are. It is checked before it is sent, which bounds its size.

use crate::codec::Codec;
use crate::setting::VHOST_LIMITS;
use crate::{
    CLUSTER_NAME, Edit, Json, Limit, Limited, Limits, Parameter, Policy, PolicyKind, Refusal, Setting, Target,
};

/// Names travel in AMQP's short strings.
const MAX_NAME_BYTES: usize = 255;

/// Every node holds every definition, and an edit shares a log entry with others. A larger one is refused.
const MAX_EDIT_BYTES: usize = 256 * 1024;

/// Far more than any parameter needs, and little enough to be parsed again inside an export.
const MAX_JSON_DEPTH: usize = 32;

impl Edit {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::SetVhost { name, tags, .. } => {
                check_name("a vhost's name", name)?;
                tags.iter().flatten().try_for_each(|tag| check_name("a tag", tag))?;
            }
            Self::SetUser { name, tags, .. } => {
                check_name("a user's name", name)?;
                tags.iter().try_for_each(|tag| check_name("a tag", tag))?;
            }
            Self::SetLimit { of: Limited::Vhost(_), limit, .. } => _ = Limit::named(limit.name(), Limit::OF_VHOSTS)?,
            Self::SetLimit { of: Limited::User(_), limit, .. } => _ = Limit::named(limit.name(), Limit::OF_USERS)?,
            Self::Set(setting) => setting.resolved()?.check()?,
            Self::DeclareExchange { exchange, .. } => check_size("an exchange's name", &exchange.name)?,
            Self::DeclareQueue { queue, .. } if queue.exclusive => {
                return Err(Refusal::precondition("an exclusive queue needs a connection to own it"));
            }
            Self::DeclareQueue { queue, .. } => check_name("a queue's name", super::strip_name(&queue.name))?,
            Self::Bind { binding, .. } => {
                let (Target::Queue(destination) | Target::Exchange(destination)) = &binding.destination;
                check_size("a binding's source", &binding.source)?;
                check_size("a binding's destination", destination)?;
                check_size("a binding's key", &binding.key)?;
            }
            Self::DeleteVhost(_) | Self::DeleteUser(_) | Self::Clear(_) | Self::Retire(_) => {}
        }
        match self.encoded_len() {
            ..=MAX_EDIT_BYTES => Ok(()),
            size => Err(Refusal::precondition(format_args!(
                "a definition of {size} bytes is over the limit of {MAX_EDIT_BYTES}"
            ))),
        }
    }
}

impl Setting {
    /// Itself, or the policy that it is as a parameter.
    pub(crate) fn resolved(&self) -> Result<Self, Refusal> {
        if let Self::Parameter(parameter) = self
            && let Some(kind) = PolicyKind::of_component(&parameter.component)
        {
            return Policy::from_json(&parameter.vhost, &parameter.name, kind, &parameter.value).map(Self::from);
        }
        Ok(self.clone())
    }

    fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Permission(_) => Ok(()),
            Self::TopicPermission(permission) => check_size("an exchange's name", &permission.exchange),
            Self::Policy(policy) => {
                check_name("a policy's name", &policy.name)?;
                policy.definition.values().try_for_each(|value| check_depth(value, MAX_JSON_DEPTH))?;
                policy.check()
            }
            Self::Parameter(parameter) => parameter.check(),
            Self::GlobalParameter(parameter) => {
                check_name("a parameter's name", &parameter.name)?;
                check_depth(&parameter.value, MAX_JSON_DEPTH)?;
                match parameter.value.as_str() {
                    _ if parameter.name != CLUSTER_NAME => Ok(()),
                    Some(name) => check_name("the cluster's name", name),
                    None => Err(Refusal::precondition("the cluster's name must be a string")),
                }
            }
        }
    }
}

impl Parameter {
    fn check(&self) -> Result<(), Refusal> {
        check_name("a parameter's component", &self.component)?;
        check_name("a parameter's name", &self.name)?;
        check_depth(&self.value, MAX_JSON_DEPTH)?;
        match VHOST_LIMITS {
            (component, _) if component != self.component => Ok(()),
            (_, name) if name == self.name => Limits::from_json(&self.value, Limit::OF_VHOSTS).map(drop),
            (component, name) => Err(Refusal::precondition(format_args!("{component} has one parameter, '{name}'"))),
        }
    }
}

fn check_name(what: &str, name: impl AsRef<[u8]>) -> Result<(), Refusal> {
    if name.as_ref().is_empty() {
        return Err(Refusal::precondition(format_args!("{what} cannot be empty")));
    }
    check_size(what, name)
}

fn check_size(what: &str, name: impl AsRef<[u8]>) -> Result<(), Refusal> {
    match name.as_ref().len() {
        ..=MAX_NAME_BYTES => Ok(()),
        size => Err(Refusal::precondition(format_args!("{what} has {size} bytes, and may have {MAX_NAME_BYTES}"))),
    }
}

fn check_depth(value: &Json, levels_left: usize) -> Result<(), Refusal> {
    let inner = |value| match levels_left.checked_sub(1) {
        Some(levels_left) => check_depth(value, levels_left),
        None => Err(Refusal::precondition(format_args!("a value may be nested {MAX_JSON_DEPTH} deep at most"))),
    };
    match value {
        Json::Array(values) => values.iter().try_for_each(inner),
        Json::Object(entries) => entries.values().try_for_each(inner),
        _ => Ok(()),
    }
}
