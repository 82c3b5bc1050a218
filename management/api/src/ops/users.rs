//! Users. Only administrators see or change them.

use std::collections::BTreeSet;

use serde::Serialize;
use warren_catalog::{Edit, Json, NewPassword, PasswordHash, User};

use crate::json::text;
use crate::list::own_row;
use crate::{Api, Caller, Error, ListQuery, Listing, Put, Result, Tag};

/// A user. It has no `Debug`, so that the hash stays out of logs.
#[derive(Clone, Serialize)]
pub struct UserView {
    pub name: String,
    /// Empty if no password lets the user in.
    pub password_hash: String,
    pub hashing_algorithm: &'static str,
    pub tags: Vec<String>,
    pub limits: Json,
}

own_row!(UserView: ; name);

/// What becomes of a user's password.
pub enum Password {
    /// It stays as it is.
    Keep,
    /// This takes its place. If it is empty, no password lets the user in.
    Plain(String),
    /// The same for a hash, as a [`UserView`] has it.
    Hashed { algorithm: Option<String>, hash: String },
}

impl UserView {
    /// It checks no access.
    pub(crate) fn new(user: &User) -> Self {
        let none = || ("rabbit_password_hashing_sha256", String::new());
        let (hashing_algorithm, password_hash) = user.password.as_ref().map_or_else(none, PasswordHash::export);
        Self {
            name: text(&user.name),
            password_hash,
            hashing_algorithm,
            tags: user.tags.clone(),
            limits: user.limits.to_json(),
        }
    }
}

impl Api {
    /// Every user.
    pub fn users(&self, caller: &Caller, query: &ListQuery) -> Result<Listing<UserView>> {
        caller.require(Tag::Administrator)?;
        query.list_views(self.view().users().map(|user| UserView::new(user)).collect())
    }

    /// The users who can enter no vhost.
    pub fn users_without_permissions(&self, caller: &Caller, query: &ListQuery) -> Result<Listing<UserView>> {
        caller.require(Tag::Administrator)?;
        let view = self.view();
        let admitted = BTreeSet::from_iter(view.permissions().map(|permission| permission.user.as_bytes()));
        query.list_views(
            view.users().filter(|user| !admitted.contains(&*user.name)).map(|user| UserView::new(user)).collect(),
        )
    }

    /// One user.
    pub fn user(&self, caller: &Caller, name: &str) -> Result<UserView> {
        caller.require(Tag::Administrator)?;
        self.view().user(name.as_bytes()).map(|user| UserView::new(user)).ok_or_else(Error::not_found)
    }

    /// Makes or changes a user.
    pub async fn put_user(&self, caller: &Caller, name: &str, password: Password, tags: Vec<String>) -> Result<Put> {
        caller.require(Tag::Administrator)?;
        let password = match password {
            Password::Keep => NewPassword::Keep,
            Password::Plain(plain) if plain.is_empty() => NewPassword::Clear,
            Password::Plain(plain) => NewPassword::Set(self.0.logins.hash(plain.as_bytes()).await?),
            Password::Hashed { algorithm, hash } => {
                PasswordHash::import(algorithm.as_deref(), &hash)?.map_or(NewPassword::Clear, NewPassword::Set)
            }
        };
        let put = Put::over(self.view().user(name.as_bytes()));
        self.edit(Edit::SetUser { name: name.into(), password, tags }).await.map(|()| put)
    }

    /// Deletes a user with its permissions, and closes its connections.
    pub async fn delete_user(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.require(Tag::Administrator)?;
        self.edit(Edit::DeleteUser(name.into())).await.map_err(Error::in_path)
    }

    /// Deletes those of these users that exist.
    pub async fn delete_users(&self, caller: &Caller, names: &[String]) -> Result<()> {
        caller.require(Tag::Administrator)?;
        for name in names.iter().filter(|name| self.view().user(name.as_bytes()).is_some()) {
            self.delete_user(caller, name)
                .await
                .or_else(|error| if error == Error::not_found() { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }
}
