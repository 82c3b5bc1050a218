//! Users and their passwords.

use aws_lc_rs::{constant_time, digest};
use bytes::Bytes;

/// Someone who may log in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Its id, never reused.
    pub id: u64,
    /// The login name.
    pub name: Bytes,
    /// What proves it.
    pub password: PasswordHash,
    /// Only connections from a loopback address may log in.
    pub loopback_only: bool,
}

/// Who a new cluster starts with, in place of `guest`.
#[derive(Clone, PartialEq, Eq)]
pub struct FirstUser {
    /// The login name.
    pub name: String,
    /// Only its hash is stored or sent.
    pub password: String,
}

impl FirstUser {
    /// The user, with no id yet. Whoever is named `guest` may log in from loopback only.
    pub(crate) fn hashed(&self, salt: [u8; 4]) -> User {
        let password = PasswordHash::new(HashAlgorithm::Sha256, salt, self.password.as_bytes());
        User { id: 0, name: self.name.clone().into(), password, loopback_only: self.name == "guest" }
    }
}

impl std::fmt::Debug for FirstUser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FirstUser").field("name", &self.name).finish_non_exhaustive()
    }
}

/// How a password was hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashAlgorithm {
    /// RabbitMQ's default: four bytes of salt, then the SHA-256 of the salt and the password.
    Sha256,
    /// The same with SHA-512.
    Sha512,
}

/// A salted hash of a password.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash {
    /// How it was made.
    pub algorithm: HashAlgorithm,
    /// The salt and the digest.
    pub hash: Bytes,
}

impl PasswordHash {
    /// Hashes `password`.
    pub fn new(algorithm: HashAlgorithm, salt: [u8; 4], password: &[u8]) -> Self {
        let mut context = digest::Context::new(match algorithm {
            HashAlgorithm::Sha256 => &digest::SHA256,
            HashAlgorithm::Sha512 => &digest::SHA512,
        });
        context.update(&salt);
        context.update(password);
        Self { algorithm, hash: [&salt, context.finish().as_ref()].concat().into() }
    }

    /// Whether `password` is the one that was hashed. The time taken does not tell how close it is.
    pub fn verify(&self, password: &[u8]) -> bool {
        self.hash.first_chunk().is_some_and(|&salt| {
            constant_time::verify_slices_are_equal(&Self::new(self.algorithm, salt, password).hash, &self.hash).is_ok()
        })
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PasswordHash").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}
