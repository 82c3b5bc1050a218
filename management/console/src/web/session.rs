//! Who is logged in to this front. Nothing here reads a clock or knows of HTTP.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::{constant_time, hmac, rand};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

/// How long a login lasts, used or not.
pub(super) const LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// One more login ends the user's oldest, so a script that logs in again and again pushes nobody else out.
const MAX_SESSIONS_PER_USER: usize = 64;
/// A few megabytes. One more ends the oldest of all.
const MAX_SESSIONS: usize = 10_000;

/// What a browser's cookie holds. It has one before it logs in too, which protects the login form.
#[derive(Clone, Copy)]
pub(super) struct Secret([u8; 32]);

impl Secret {
    pub(super) fn random() -> Result<Self, Unspecified> {
        let mut bytes = [0; 32];
        rand::fill(&mut bytes).map(|()| Self(bytes))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        Some(Self(BASE64.decode(text).ok()?.try_into().ok()?))
    }

    pub(super) fn reveal(&self) -> String {
        BASE64.encode(self.0)
    }

    fn derive(&self, purpose: &str) -> String {
        BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), purpose.as_bytes()))
    }

    /// What this browser's forms carry. Another site can make the browser send the cookie, but cannot learn this.
    pub(super) fn token(&self) -> String {
        self.derive("form")
    }

    pub(super) fn accepts(&self, token: &str) -> bool {
        constant_time::verify_slices_are_equal(self.token().as_bytes(), token.as_bytes()).is_ok()
    }

    /// What its session is kept under, so that the time of a look-up says nothing about the secret.
    fn key(&self) -> String {
        self.derive("session")
    }
}

struct Session<T> {
    user: String,
    began: Instant,
    state: T,
}

/// Each with some state of type `T`.
pub(super) struct Sessions<T>(HashMap<String, Session<T>>);

impl<T> Sessions<T> {
    pub(super) fn new() -> Self {
        Self(HashMap::new())
    }

    pub(super) fn begin(&mut self, secret: &Secret, user: &str, state: T, now: Instant) {
        self.make_room(MAX_SESSIONS_PER_USER, |session| session.user == user);
        self.make_room(MAX_SESSIONS, |_| true);
        self.0.insert(secret.key(), Session { user: user.to_owned(), began: now, state });
    }

    fn make_room(&mut self, limit: usize, counts: impl Fn(&Session<T>) -> bool) {
        let counted = self.0.iter().filter(|(_, session)| counts(session));
        if counted.clone().count() >= limit
            && let Some(oldest) = counted.min_by_key(|(_, session)| session.began).map(|(key, _)| key.clone())
        {
            self.0.remove(&oldest);
        }
    }

    pub(super) fn find(&mut self, secret: &Secret, now: Instant) -> Option<&mut T> {
        self.0.get_mut(&secret.key()).filter(|session| now < session.began + LIFETIME).map(|session| &mut session.state)
    }

    pub(super) fn end(&mut self, secret: &Secret) {
        self.0.remove(&secret.key());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_when_its_time_is_up() {
        let (mut sessions, secret, start) = (Sessions::new(), Secret::random().unwrap(), Instant::now());
        sessions.begin(&secret, "ada", (), start);
        let cookie = Secret::parse(&secret.reveal()).unwrap();
        assert!(sessions.find(&cookie, start + LIFETIME - Duration::from_secs(1)).is_some());
        assert!(sessions.find(&cookie, start + LIFETIME).is_none());
    }

    #[test]
    fn a_user_who_logs_in_too_often_loses_only_their_own_oldest_sessions() {
        let (mut sessions, start) = (Sessions::new(), Instant::now());
        let secrets = Vec::from_iter((0..MAX_SESSIONS_PER_USER + 3).map(|_| Secret::random().unwrap()));
        for (secret, second) in secrets.iter().zip(0..) {
            sessions.begin(secret, if second == 0 { "ada" } else { "bot" }, (), start + Duration::from_secs(second));
        }
        let ended = (0..secrets.len()).filter(|&index| sessions.find(&secrets[index], start).is_none());
        assert_eq!(Vec::from_iter(ended), [1, 2]);
    }

    #[test]
    fn a_token_fits_only_its_own_cookie() {
        let [mine, other] = [(); 2].map(|()| Secret::random().unwrap());
        assert!(mine.accepts(&mine.token()));
        assert!(![other.token(), mine.reveal(), String::new()].iter().any(|token| mine.accepts(token)));
    }
}
