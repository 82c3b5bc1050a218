//! Password hashes: argon2 for new passwords, and RabbitMQ's salted digests for those that are imported.

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::{constant_time, digest, rand};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use md5::{Digest, Md5};

use crate::Refusal;

/// How an argon2 hash starts, in the PHC string format.
const ARGON2_PREFIX: &str = "$argon2id$v=19$";
const ARGON2_SALT_BYTES: usize = 16;

/// What an imported argon2 hash may make one login cost. A dearer one is refused.
const MAX_ARGON2_KIB: u32 = 64 * 1024;
const MAX_ARGON2_PASSES: u32 = 10;
const MAX_ARGON2_TEXT_BYTES: usize = 256;

/// RabbitMQ's hashes are this much salt, and then the digest of the salt and the password.
const SALT_BYTES: usize = 4;

/// How a password was hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashAlgorithm {
    /// RabbitMQ's default.
    Sha256,
    /// RabbitMQ's stronger choice.
    Sha512,
    /// RabbitMQ's before 3.6.
    Md5,
    /// Argon2id, as a PHC string.
    Argon2,
}

impl HashAlgorithm {
    /// What RabbitMQ calls it. It has no argon2, which passes for its default: see [`PasswordHash::export`].
    fn module(self) -> &'static str {
        match self {
            Self::Sha256 | Self::Argon2 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }

    /// The salt and the digest, if it is one of RabbitMQ's.
    fn salted(self, salt: &[u8], password: &[u8]) -> Option<Vec<u8>> {
        let input = [salt, password].concat();
        Some(match self {
            Self::Sha256 => [salt, digest::digest(&digest::SHA256, &input).as_ref()].concat(),
            Self::Sha512 => [salt, digest::digest(&digest::SHA512, &input).as_ref()].concat(),
            Self::Md5 => [salt, &Md5::digest(&input)].concat(),
            Self::Argon2 => return None,
        })
    }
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
    /// Hashes a new password, with a random salt. It takes 19 MiB and tens of milliseconds, so it is not for a shard.
    pub fn argon2(password: &[u8]) -> Self {
        let (mut salt, params) = ([0; ARGON2_SALT_BYTES], Params::default());
        rand::fill(&mut salt).expect("aws-lc aborts rather than fail to give random bytes");
        let costs = format!("m={},t={},p={}", params.m_cost(), params.t_cost(), params.p_cost());
        // Argon2 refuses only a password of over 4 GiB, which then matches nothing.
        let digest = argon2(params, &salt, password).unwrap_or_default();
        let [salt, digest] = [&salt[..], &digest].map(|bytes| BASE64_STANDARD_NO_PAD.encode(bytes));
        Self { algorithm: HashAlgorithm::Argon2, hash: format!("{ARGON2_PREFIX}{costs}${salt}${digest}").into() }
    }

    /// Hashes `password` as RabbitMQ does by default. It is quick, and so weak against guessing.
    pub fn sha256(salt: [u8; SALT_BYTES], password: &[u8]) -> Self {
        let algorithm = HashAlgorithm::Sha256;
        Self { algorithm, hash: algorithm.salted(&salt, password).unwrap_or_default().into() }
    }

    /// Reads a user's `hashing_algorithm` and `password_hash`. An empty hash stands for no password.
    pub fn import(algorithm: Option<&str>, hash: &str) -> Result<Option<Self>, Refusal> {
        use HashAlgorithm::{Argon2, Md5, Sha256, Sha512};
        let invalid = |why: &str| Refusal::precondition(format_args!("password_hash {why}"));
        let hash = BASE64_STANDARD.decode(hash).map_err(|_| invalid("is not base64"))?;
        if hash.is_empty() {
            return Ok(None);
        }
        if hash.starts_with(b"$argon2") {
            let limits = format!("is not argon2id with at most {MAX_ARGON2_KIB} KiB and {MAX_ARGON2_PASSES} passes");
            Phc::parse(&hash).ok_or_else(|| invalid(&limits))?;
            return Ok(Some(Self { algorithm: Argon2, hash: hash.into() }));
        }
        let name = algorithm.unwrap_or(Sha256.module());
        let algorithm = [Sha256, Sha512, Md5].into_iter().find(|known| known.module() == name).ok_or_else(|| {
            Refusal::precondition(format_args!(
                "unknown hashing_algorithm {name:?}; expected rabbit_password_hashing_sha256, _sha512 or _md5"
            ))
        })?;
        let (size, expected) = (hash.len(), algorithm.salted(&[0; SALT_BYTES], b"").map_or(0, |hash| hash.len()));
        if size != expected {
            return Err(invalid(&format!("has {size} bytes, and {name} gives {expected}")));
        }
        Ok(Some(Self { algorithm, hash: hash.into() }))
    }

    /// Its `hashing_algorithm` and `password_hash`.
    ///
    /// An argon2 hash is labelled as SHA-256. RabbitMQ then imports the user, whom no password lets in, and
    /// [`Self::import`] knows the hash by its prefix.
    pub fn export(&self) -> (&'static str, String) {
        (self.algorithm.module(), BASE64_STANDARD.encode(&self.hash))
    }

    /// Whether [`Self::verify`] takes too long for a shard.
    pub fn is_slow(&self) -> bool {
        self.algorithm == HashAlgorithm::Argon2
    }

    /// Whether `password` is the one that was hashed. The time taken does not tell how close it is.
    pub fn verify(&self, password: &[u8]) -> bool {
        let same = |made: Vec<u8>, known: &[u8]| constant_time::verify_slices_are_equal(&made, known).is_ok();
        match self.algorithm {
            HashAlgorithm::Argon2 => Phc::parse(&self.hash).is_some_and(|Phc { params, salt, digest }| {
                argon2(params, &salt, password).is_some_and(|made| same(made, &digest))
            }),
            algorithm => (self.hash.get(..SALT_BYTES).and_then(|salt| algorithm.salted(salt, password)))
                .is_some_and(|made| same(made, &self.hash)),
        }
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PasswordHash").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}

/// The parts of `$argon2id$v=19$m=19456,t=2,p=1$SALT$DIGEST`.
struct Phc {
    params: Params,
    salt: Vec<u8>,
    digest: Vec<u8>,
}

impl Phc {
    fn parse(hash: &[u8]) -> Option<Self> {
        let text = str::from_utf8(hash).ok().filter(|text| text.len() <= MAX_ARGON2_TEXT_BYTES)?;
        let (memory, rest) = text.strip_prefix(ARGON2_PREFIX)?.strip_prefix("m=")?.split_once(",t=")?;
        let (passes, rest) = rest.split_once(",p=")?;
        let (lanes, rest) = rest.split_once('$')?;
        let (salt, digest) = rest.split_once('$')?;
        let [salt, digest] = [salt, digest].map(|text| BASE64_STANDARD_NO_PAD.decode(text).ok());
        let (salt, digest) = (salt.filter(|salt| salt.len() >= argon2::MIN_SALT_LEN)?, digest?);
        let cost = |text: &str, max| text.parse().ok().filter(|&cost| cost <= max);
        let (memory, passes) = (cost(memory, MAX_ARGON2_KIB)?, cost(passes, MAX_ARGON2_PASSES)?);
        let params = Params::new(memory, passes, cost(lanes, u8::MAX.into())?, Some(digest.len())).ok()?;
        Some(Self { params, salt, digest })
    }
}

fn argon2(params: Params, salt: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let mut digest = vec![0; params.output_len().unwrap_or(Params::DEFAULT_OUTPUT_LEN)];
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into(password, salt, &mut digest).ok()?;
    Some(digest)
}
