//! Learns whether to do something that pays only while work is prompt, such as keeping watch for that work.

/// How many times in a row work must have been prompt before a habit is taken up.
const MIN_STREAK: u32 = 8;

/// One that has paid so many times in a row is kept through a failure.
const TRUSTED_STREAK: u32 = 32;

/// The most prompt work that passes after a failure before it is tried again.
const MAX_PENALTY: u32 = 512;

#[derive(Debug)]
pub(crate) struct Habit {
    /// How many more times work must be prompt before it is taken up. Late work puts it back to a whole streak.
    owed: u32,
    /// How many times in a row it has paid.
    successes: u32,
    /// What was owed when it last failed.
    penalty: u32,
}

impl Habit {
    pub const NEW: Self = Self { owed: MIN_STREAK, successes: 0, penalty: MIN_STREAK };

    pub fn is_kept(&self) -> bool {
        self.owed == 0
    }

    /// The habit itself may make work late, by taking a core that another thread needs. So if it soon fails, it is
    /// tried less and less often.
    pub fn note(&mut self, was_prompt: bool) {
        match (self.is_kept(), was_prompt) {
            (false, true) => self.owed -= 1,
            (false, false) => self.owed = self.owed.max(MIN_STREAK),
            (true, true) => self.successes = self.successes.saturating_add(1),
            (true, false) => {
                let successes = std::mem::take(&mut self.successes);
                self.penalty = if successes >= MIN_STREAK { MIN_STREAK } else { MAX_PENALTY.min(2 * self.penalty) };
                self.owed = if successes >= TRUSTED_STREAK { 0 } else { self.penalty };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many of 10,000 pieces of work it is kept, if `is_prompt` says how each goes, given its number and that.
    fn kept(is_prompt: impl Fn(u32, bool) -> bool) -> usize {
        let mut habit = Habit::NEW;
        let wait = |&number: &u32| {
            let is_kept = habit.is_kept();
            habit.note(is_prompt(number, is_kept));
            is_kept
        };
        (1..=10_000).filter(wait).count()
    }

    #[test]
    fn it_is_kept_while_work_is_nearly_always_prompt() {
        assert_eq!(kept(|_, _| true), 9992);
        assert_eq!(kept(|number, _| number % 100 != 0), 9992);
        assert_eq!(kept(|number, _| number % 20 != 0), 6000);
    }

    #[test]
    fn it_is_dropped_if_work_is_often_late_or_prompt_only_without_it() {
        assert_eq!([kept(|_, _| false), kept(|number, _| number % 4 != 0)], [0, 0]);
        assert!(kept(|_, is_kept| !is_kept) < 30);
    }

    #[test]
    fn it_is_taken_up_again_after_a_bad_spell_although_some_work_is_late() {
        assert!(kept(|number, is_kept| if number < 5000 { !is_kept } else { number % 100 != 0 }) > 4000);
    }
}
