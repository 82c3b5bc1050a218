use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::LocalSet;
use warren_proto::{NodeId, Timestamp};
use warren_runtime::{Settings, StageCounts, simulate_this_thread};

use super::*;

const HOME: &str = "192.0.2.1";
const AWAY: &str = "192.0.2.2";

/// A checker on virtual time, in which a hash takes a millisecond.
struct Rig {
    logins: Logins,
    user: Arc<User>,
}

impl Rig {
    async fn run(password: PasswordHash, test: impl AsyncFnOnce(&mut Self)) {
        simulate_this_thread(Timestamp(0));
        let user = Arc::new(User { name: "ada".into(), password: Some(password), ..User::default() });
        let run = async {
            test(&mut Self { logins: Logins::new(Shard::on_this_thread(Settings::new(NodeId(1)))), user }).await;
        };
        LocalSet::new().run_until(run).await;
    }

    async fn check(&self, from: &str, name: &str, password: &str) -> Result<(), LoginError> {
        let origin = SocketAddr::new(from.parse().unwrap(), 1).into();
        let user = Some(self.user.clone()).filter(|user| user.name == name);
        self.logins.check(Attempt::new(name.as_bytes(), password.as_bytes(), user, &origin)).await.map(drop)
    }

    fn counts(&self) -> StageCounts {
        self.logins.0.shard.meter(Stage::Login).read()
    }

    /// Each hash waits for the pool once, if only for no time.
    fn hashes(&self) -> u64 {
        self.counts().waits
    }
}

fn quick(password: &str) -> PasswordHash {
    PasswordHash::sha256([0; 4], password.as_bytes())
}

#[tokio::test(start_paused = true)]
async fn a_fleet_pays_for_one_hash_and_comes_back_without_waiting_until_the_password_changes() {
    Rig::run(PasswordHash::argon2(b"right"), async |rig| {
        let addresses: Vec<_> = (0..2000).map(|host| format!("10.0.{}.{}", host / 200, host % 200)).collect();
        let fleet = join_all(addresses.iter().map(|from| rig.check(from, "ada", "right"))).await;
        assert!(fleet.iter().all(Result::is_ok));
        assert!(addresses.iter().all(|from| rig.check(from, "ada", "right").now_or_never() == Some(Ok(()))));
        assert_eq!((rig.hashes(), rig.counts().items, rig.counts().depth), (1, 4000, 0));

        Arc::make_mut(&mut rig.user).password = Some(quick("another"));
        assert_eq!(rig.check(&addresses[0], "ada", "right").await, Err(LoginError::Refused));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_refusal_costs_the_same_hash_and_a_repeat_costs_none() {
    Rig::run(quick("right"), async |rig| {
        assert_eq!((rig.check(HOME, "ada", "right").await, rig.hashes()), (Ok(()), 0));
        for (count, name) in [(1, "ada"), (2, "nobody"), (2, "ada"), (2, "nobody")] {
            assert_eq!((rig.check(HOME, name, "wrong").await, rig.hashes()), (Err(LoginError::Refused), count));
        }
        Arc::make_mut(&mut rig.user).loopback_only = true;
        assert_eq!((rig.check(HOME, "ada", "right").await, rig.hashes()), (Err(LoginError::Refused), 3));
        assert_eq!(rig.check("::ffff:127.0.0.1", "ada", "right").await, Ok(()));
        assert_eq!(rig.counts().refusals, 5);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_empty_password_is_refused_even_if_it_is_the_one_that_was_hashed() {
    Rig::run(quick(""), async |rig| assert_eq!(rig.check(HOME, "ada", "").await, Err(LoginError::Refused))).await;
}

#[tokio::test(start_paused = true)]
async fn guesses_are_paced_and_those_who_know_the_password_are_not() {
    Rig::run(quick("right"), async |rig| {
        rig.check(HOME, "ada", "right").await.unwrap();
        let (began, rig) = (Instant::now(), &*rig);
        let guesses = join_all((0..500).map(async |guess| rig.check(HOME, "ada", &guess.to_string()).await));
        let others = async {
            tokio::task::yield_now().await;
            [HOME, AWAY].map(|from| rig.check(from, "ada", "right").now_or_never())
        };
        let (guesses, others) = tokio::join!(guesses, others);
        assert_eq!(others, [Some(Ok(())); 2]);
        let judged = guesses.iter().filter(|&&verdict| verdict == Err(LoginError::Refused)).count() as u32;
        assert_eq!(judged, FREE_GUESSES + MAX_GUESS_WAIT.div_duration_f64(GUESS_PERIOD) as u32);
        assert!(began.elapsed() >= MAX_GUESS_WAIT && rig.hashes() == u64::from(judged));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_guesser_learns_nothing_from_a_password_that_is_known_from_elsewhere() {
    Rig::run(quick("right"), async |rig| {
        rig.check(AWAY, "ada", "right").await.unwrap();
        for (guess, from) in (0..FREE_GUESSES).map(|guess| (guess.to_string(), format!("2001:db8::{guess}"))) {
            assert!(rig.check(&from, "ada", &guess).now_or_never().is_none());
        }
        let began = Instant::now();
        assert_eq!(rig.check("2001:db8::ffff", "ada", "right").await, Ok(()));
        assert!(began.elapsed() >= GUESS_PERIOD);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn suspects_fill_only_their_own_part_of_the_line_and_others_pass_them() {
    Rig::run(quick("right"), async |rig| {
        let pool = &rig.logins.0.pool;
        let suspects = join_all((0..1000).map(|_| pool.run(Standing::Suspect, || ())));
        let other = async {
            tokio::task::yield_now().await;
            (pool.run(Standing::Good, || ()).await, rig.hashes())
        };
        let (suspects, (other, hashes_until_then)) = tokio::join!(suspects, other);
        assert_eq!((suspects.iter().flatten().count(), other), (256, Ok(())));
        assert!(hashes_until_then <= 4, "{hashes_until_then}");
    })
    .await;
}
