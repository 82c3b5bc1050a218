//! Checks logins, at the cost of one slow hash for each password rather than for each connection.
//!
//! Guesses are paced for each address and name. Two kinds of client never wait behind a guesser: one whose password
//! has been right from its address before, and one at another address or with another name. A client that repeats
//! one wrong password has made one guess, so it holds up nobody.

mod lines;
mod pool;
#[cfg(test)]
mod tests;
mod throttle;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_lc_rs::hmac;
use foldhash::HashMap;
use lines::Lines;
use pool::{Pool, Standing};
use throttle::Throttle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use warren_catalog::{PasswordHash, User};
use warren_runtime::{Shard, Stage};

use crate::Origin;
use crate::recent::Recent;

/// Wrong passwords that an address may try for a name at once, which covers a person's slips.
const FREE_GUESSES: u32 = 10;
/// The time from each further guess to the next, and the pause before a refusal that took no work.
const GUESS_PERIOD: Duration = Duration::from_millis(200);
/// How long a guess may wait for its turn: half of the time that a client has to log in. Then it is refused as busy.
const MAX_GUESS_WAIT: Duration = Duration::from_secs(5);
/// Failures, over all names, after which an address's hashes wait behind those of others.
const FREE_FAILURES: u32 = 32;
/// How much of a name is logged. The rest is cut.
const MAX_LOGGED_NAME_BYTES: usize = 255;

/// Why someone is not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    /// Which part was wrong is for the log alone.
    #[error("wrong user or password")]
    Refused,
    /// The password was not looked at.
    #[error("too many logins are waiting; try again")]
    Busy,
}

/// Someone's claim to be a user.
pub struct Attempt {
    name: Box<[u8]>,
    /// `None` if the connection's origin proves the name.
    password: Option<Box<[u8]>>,
    /// Whom it would let in, or why nobody.
    user: Result<Arc<User>, &'static str>,
    peer: SocketAddr,
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").field("peer", &self.peer).finish_non_exhaustive()
    }
}

impl Attempt {
    /// A login with a password. `user` is the one that has this name now.
    pub fn new(name: &[u8], password: &[u8], user: Option<Arc<User>>, origin: &Origin) -> Self {
        let mut attempt = Self { password: Some(password.into()), ..Self::proven(name, user, origin) };
        // RabbitMQ refuses it too, so its operators give it to users who are to log in with a certificate only.
        if password.is_empty() {
            attempt.user = Err("an empty password lets nobody in");
        }
        attempt
    }

    /// A login as [`Origin::identity`]. `find` gives the user that has a name now.
    pub fn external(origin: &Origin, find: impl FnOnce(&[u8]) -> Option<Arc<User>>) -> Self {
        match &origin.identity {
            Some(name) => Self::proven(name.as_bytes(), find(name.as_bytes()), origin),
            None => Self::malformed("it has no certificate that names a user", origin),
        }
    }

    /// A login that cannot succeed, so that it is counted, slowed and logged like any other.
    pub fn malformed(why: &'static str, origin: &Origin) -> Self {
        Self { user: Err(why), ..Self::proven(b"", None, origin) }
    }

    fn proven(name: &[u8], user: Option<Arc<User>>, origin: &Origin) -> Self {
        let user = match user {
            Some(user) if user.loopback_only && !origin.is_loopback => Err("this user may connect from loopback only"),
            user => user.ok_or("there is no such user"),
        };
        Self { name: name.into(), password: None, user, peer: origin.peer }
    }

    /// Whoever has one IPv6 address has its whole network.
    fn source(&self) -> IpAddr {
        match self.peer.ip().to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    fn stored(&self) -> Option<&PasswordHash> {
        self.user.as_ref().ok()?.password.as_ref()
    }
}

/// Stands for a name, its stored hash and a password, under a key that dies with the process. A new hash gives a new
/// digest, so nothing that is remembered under one can go stale.
type Digest = [u8; 16];

/// Whether a password is right, once that is known.
type Outcome = Option<Result<bool, LoginError>>;

/// A node's login checker. Clones share everything.
#[derive(Clone)]
pub struct Logins(Arc<Shared>);

struct Shared {
    shard: Shard,
    key: hmac::Key,
    names: RandomState,
    pool: Pool,
    memory: Mutex<Memory>,
}

struct Memory {
    /// Whether each password was right.
    verdicts: Recent<Digest, bool>,
    /// The addresses from which each has been.
    trusted: Recent<(IpAddr, Digest), ()>,
    /// Those that are being checked.
    pending: HashMap<Digest, watch::Receiver<Outcome>>,
    guesses: Throttle<(IpAddr, u64)>,
    failures: Throttle<IpAddr>,
    lines: Lines,
}

/// What to do about a password, as far as can be told without waiting.
enum Next {
    Admit,
    Refuse(LoginError),
    Await(watch::Receiver<Outcome>),
}

/// A password that has taken its turn, and what to give back if it is right.
#[derive(Clone, Copy)]
struct Guess {
    digest: Digest,
    source: IpAddr,
    name: u64,
    standing: Standing,
}

impl Memory {
    fn note(&mut self, Guess { digest, source, name, standing }: Guess, is_right: bool) {
        self.verdicts.set(digest, is_right);
        if is_right {
            self.trusted.set((source, digest), ());
            self.guesses.refund((source, name));
            if standing == Standing::Good {
                self.failures.refund(source);
            }
        }
    }
}

impl fmt::Debug for Logins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Logins").finish_non_exhaustive()
    }
}

impl Logins {
    /// The checker of the node that `shard` belongs to. It counts as that shard's `login` stage.
    pub fn new(shard: Shard) -> Self {
        // The standard hasher's keys come from the operating system's randomness.
        let secret = [0, 1, 2, 3].map(|part| RandomState::new().hash_one(part).to_le_bytes());
        let memory = Memory {
            verdicts: Recent::default(),
            trusted: Recent::default(),
            pending: HashMap::default(),
            guesses: Throttle::new(FREE_GUESSES, GUESS_PERIOD),
            failures: Throttle::new(FREE_FAILURES, GUESS_PERIOD),
            lines: Lines::default(),
        };
        let (key, pool) = (hmac::Key::new(hmac::HMAC_SHA256, secret.as_flattened()), Pool::new(shard.clone()));
        Self(Arc::new(Shared { shard, key, names: RandomState::new(), pool, memory: Mutex::new(memory) }))
    }

    /// Says who has logged in, and logs a refusal. For a password that has been right before, and for a certificate,
    /// it is ready when it is first polled.
    pub async fn check(&self, attempt: Attempt) -> Result<Arc<User>, LoginError> {
        let meter = self.0.shard.meter(Stage::Login);
        meter.batch(1);
        let next = match &attempt.password {
            Some(password) => meter.time(|| self.begin(&attempt, password)),
            None if attempt.user.is_ok() => Next::Admit,
            None => Next::Refuse(LoginError::Refused),
        };
        let outcome = match next {
            Next::Admit => Some(Ok(true)),
            Next::Await(mut outcome) => outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| *outcome),
            Next::Refuse(error) => {
                sleep(GUESS_PERIOD).await;
                Some(Err(error))
            }
        };
        let (error, why) = match (outcome, &attempt.user) {
            (Some(Ok(true)), Ok(user)) => return Ok(user.clone()),
            (None | Some(Err(LoginError::Busy)), _) => (LoginError::Busy, "too many logins are waiting"),
            (_, Err(why)) => (LoginError::Refused, *why),
            (_, Ok(_)) => (LoginError::Refused, "the password is wrong"),
        };
        meter.refuse(1);
        self.log(&attempt, why);
        Err(error)
    }

    /// Hashes a new password, in turn with the logins.
    pub async fn hash(&self, password: &[u8]) -> Result<PasswordHash, LoginError> {
        let (logins, password) = (self.clone(), password.to_vec());
        let hashing = async move { logins.0.pool.run(Standing::Good, move || PasswordHash::argon2(&password)).await };
        tokio::spawn(hashing).await.unwrap_or(Err(LoginError::Busy))
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn digest(&self, attempt: &Attempt, password: &[u8]) -> Digest {
        let mut context = hmac::Context::with_key(&self.0.key);
        for part in [&attempt.name[..], attempt.stored().map_or(&[][..], |stored| &stored.hash[..]), password] {
            context.update(&part.len().to_le_bytes());
            context.update(part);
        }
        context.sign().as_ref().first_chunk().copied().expect("SHA-256 gives 32 bytes")
    }

    fn begin(&self, attempt: &Attempt, password: &[u8]) -> Next {
        let (digest, source) = (self.digest(attempt, password), attempt.source());
        let mut memory = self.memory();
        if memory.trusted.get((source, digest)).is_some() {
            return Next::Admit;
        }
        if let Some(outcome) = memory.pending.get(&digest) {
            return Next::Await(outcome.clone());
        }
        let known = memory.verdicts.get(digest);
        if known == Some(false) {
            return Next::Refuse(LoginError::Refused);
        }
        // A turn is taken before the verdict is known, or guesses made side by side would all be free.
        let (name, now) = (self.0.names.hash_one(&attempt.name), Instant::now());
        let Some(wait) = memory.guesses.take((source, name), now, MAX_GUESS_WAIT) else {
            return Next::Refuse(LoginError::Busy);
        };
        let standing = memory.failures.take(source, now, Duration::ZERO).map_or(Standing::Suspect, |_| Standing::Good);
        let guess = Guess { digest, source, name, standing };
        let is_right = known.is_some() || attempt.stored().is_some_and(|it| !it.is_slow() && it.verify(password));
        if is_right && wait.is_zero() {
            memory.note(guess, true);
            return Next::Admit;
        }
        let (report, outcome) = watch::channel(None);
        memory.pending.insert(digest, outcome.clone());
        drop(memory);
        let (logins, stored, password) = (self.clone(), attempt.stored().cloned(), password.to_vec());
        tokio::spawn(async move {
            if !wait.is_zero() {
                logins.0.shard.meter(Stage::Login).stall();
                sleep(wait).await;
            }
            let verify = move || verify_slowly(stored, &password);
            let verdict = if is_right { Ok(true) } else { logins.0.pool.run(standing, verify).await };
            let mut memory = logins.memory();
            memory.pending.remove(&digest);
            verdict.into_iter().for_each(|is_right| memory.note(guess, is_right));
            report.send_replace(Some(verdict));
        });
        Next::Await(outcome)
    }

    fn log(&self, attempt: &Attempt, why: &str) {
        let who = (attempt.source(), self.0.names.hash_one(&attempt.name));
        let Some(unlogged) = self.memory().lines.take(who, Instant::now()) else { return };
        let unlogged = Some(unlogged).filter(|&count| count > 0);
        let name = String::from_utf8_lossy(&attempt.name[..attempt.name.len().min(MAX_LOGGED_NAME_BYTES)]);
        tracing::warn!(peer = %attempt.peer, user = ?name, unlogged, "refused a login: {why}");
    }
}

/// Takes as long for a user who does not exist, or has a quick hash or none, as for any other.
fn verify_slowly(stored: Option<PasswordHash>, password: &[u8]) -> bool {
    match stored {
        Some(stored) if stored.is_slow() => stored.verify(password),
        _ => {
            std::hint::black_box(PasswordHash::argon2(password));
            false
        }
    }
}
