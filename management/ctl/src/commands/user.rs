//! `warren user`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::limits::{self, Ceiling, ceiling};
use crate::failure::{Exit, Result};
use crate::http::Api;
use crate::output::Column;
use crate::password;
use crate::remote::Action;

const COLUMNS: &[Column] = &[("NAME", "/name"), ("TAGS", "/tags"), ("LIMITS", "/limits")];

#[derive(clap::Args)]
pub(crate) struct NewPassword {
    /// A file with the new password; otherwise it comes from WARREN_NEW_PASSWORD, or is asked for
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    /// Have no password, and log in by certificate only
    #[arg(long, conflicts_with = "new_password_file")]
    no_password: bool,
}

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List users
    List,
    /// Create a user, who has no permissions yet
    Add {
        /// The user
        name: String,
        /// Such as administrator, monitoring, policymaker or management
        #[arg(long, value_name = "TAG,...", default_value = "")]
        tags: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's password
    Password {
        /// The user
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change what is given of a user's tags and limits
    Set {
        /// The user
        name: String,
        /// All of the user's tags
        #[arg(long, value_name = "TAG,...")]
        tags: Option<String>,
        /// The most connections that the user may have, or none
        #[arg(long, value_name = "COUNT", value_parser = ceiling)]
        max_connections: Option<Ceiling>,
        /// The most channels that the user may have, or none
        #[arg(long, value_name = "COUNT", value_parser = ceiling)]
        max_channels: Option<Ceiling>,
    },
    /// Delete a user, and close that user's connections
    Delete {
        /// The user
        name: String,
    },
}

impl Action for Verb {
    async fn run(self, api: &Api) -> Result {
        match self {
            Self::List => {
                let mut users: Vec<Value> = api.get(&["users"]).await?;
                // Lists end up in logs. An export of the definitions has the hashes.
                users.iter_mut().filter_map(Value::as_object_mut).for_each(|user| _ = user.remove("password_hash"));
                api.print(COLUMNS, users)
            }
            Self::Add { name, tags, password } => {
                if Exit::NotFound.or_default(api.get::<Value>(&["users", &name]).await)?.is_object() {
                    return Err(Exit::Refused.because(format_args!("the user {name:?} exists")));
                }
                api.put(&["users", &name], password.with(&name, tags.into())?).await
            }
            Self::Password { name, password } => {
                let old: Value = api.get(&["users", &name]).await?;
                api.put(&["users", &name], password.with(&name, old["tags"].clone())?).await
            }
            Self::Set { name, tags, max_connections, max_channels } => {
                let old: Value = api.get(&["users", &name]).await?;
                if let Some(tags) = tags {
                    let (hash, algorithm) = (&old["password_hash"], &old["hashing_algorithm"]);
                    let user = json!({"tags": tags, "password_hash": hash, "hashing_algorithm": algorithm});
                    api.put(&["users", &name], user).await?;
                }
                let given = [("max-connections", max_connections), ("max-channels", max_channels)];
                limits::apply(api, "user-limits", &name, given).await
            }
            Self::Delete { name } => api.delete(&["users", &name]).await,
        }
    }
}

impl NewPassword {
    /// A user as the API takes one.
    fn with(&self, name: &str, tags: Value) -> Result<Value> {
        Ok(match self.no_password {
            true => json!({"tags": tags, "password_hash": ""}),
            false => json!({"tags": tags, "password": choose(name, self.new_password_file.as_deref())?}),
        })
    }
}

fn choose(name: &str, file: Option<&Path>) -> Result<String> {
    if let Some(password) = password::stored(file, "WARREN_NEW_PASSWORD")? {
        return Ok(password);
    }
    let otherwise = "there is no new password: set WARREN_NEW_PASSWORD, or give --new-password-file or --no-password";
    let password = password::ask(&format!("New password for {name}"), otherwise)?;
    if password.is_empty() {
        return Err(Exit::Usage.because("the password is empty; give --no-password for a user who has none"));
    }
    match password::ask("Again", otherwise)? == password {
        true => Ok(password),
        false => Err(Exit::Usage.because("the two passwords differ")),
    }
}
