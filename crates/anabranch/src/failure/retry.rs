//! When to try a failed event again.

use std::time::Duration;

const DEFAULT_FIRST_DELAY: Duration = Duration::from_millis(100);
const DEFAULT_LONGEST_DELAY: Duration = Duration::from_secs(30);
const DEFAULT_ATTEMPTS_WITH_DEAD_LETTERS: u32 = 10;

/// The share by which an exponential delay varies either way, so that events that failed together
/// do not come back together.
const JITTER: f64 = 0.2;

/// When and how often a [`Pipeline`](crate::Pipeline) tries a failed event again.
///
/// The default is exponential, from 100 ms to 30 s. Unless it is given a number of
/// [`attempts`](Self::attempts), any policy goes on for ever in a group without dead letters, and
/// makes 10 attempts in a group with them.
///
/// ```
/// # use std::time::Duration;
/// let quick = anabranch::Retry::exponential(Duration::from_millis(50)).attempts(5);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Retry {
    first_delay: Duration,
    /// `None` for a fixed delay.
    longest_delay: Option<Duration>,
    attempts: Attempts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Attempts {
    ByGroup,
    Limited(u32),
    Unlimited,
}

impl Retry {
    /// Waits `first_delay`, and twice as long each time after that, up to 30 s. Each delay varies
    /// by a fifth.
    pub fn exponential(first_delay: Duration) -> Self {
        Self {
            longest_delay: Some(DEFAULT_LONGEST_DELAY.max(first_delay)),
            ..Self::fixed(first_delay)
        }
    }

    /// Waits `delay` each time.
    pub fn fixed(delay: Duration) -> Self {
        Self { first_delay: delay, longest_delay: None, attempts: Attempts::ByGroup }
    }

    /// Makes one attempt only.
    pub fn none() -> Self {
        Self::default().attempts(1)
    }

    /// The longest delay.
    pub fn max_delay(self, longest: Duration) -> Self {
        let first_delay = self.first_delay.min(longest);
        Self { first_delay, longest_delay: self.longest_delay.and(Some(longest)), ..self }
    }

    /// Gives up after this many attempts, the first included. There is always one.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Attempts::Limited(attempts), ..self }
    }

    /// Never gives up, so that only rejections, panics and bodies that do not decode become dead
    /// letters. A redriven event gets 10 attempts all the same.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn example() -> Result<()> {
    /// let outlasts_an_outage = Retry::default().max_delay(Duration::from_secs(5)).forever();
    /// let polls = Retry::fixed(Duration::from_secs(1)).attempts(60);
    /// let gives_up_at_once = Retry::none();
    /// # Ok(())
    /// # }
    /// ```
    pub fn forever(self) -> Self {
        Self { attempts: Attempts::Unlimited, ..self }
    }

    /// The same, as it acts in a group with dead letters.
    pub(crate) fn with_dead_letters(self) -> Self {
        match self.attempts {
            Attempts::ByGroup => self.attempts(DEFAULT_ATTEMPTS_WITH_DEAD_LETTERS),
            _ => self,
        }
    }

    /// The same, but never for ever.
    pub(crate) fn bounded(self) -> Self {
        match self.attempts {
            Attempts::Limited(_) => self,
            _ => self.attempts(DEFAULT_ATTEMPTS_WITH_DEAD_LETTERS),
        }
    }

    pub(crate) fn allows_another(self, made: u32) -> bool {
        !matches!(self.attempts, Attempts::Limited(attempts) if made >= attempts)
    }

    pub(crate) fn delay_after(self, made: u32) -> Duration {
        let Some(longest) = self.longest_delay else { return self.first_delay };
        let doubled = self.first_delay.as_secs_f64() * f64::from(made.clamp(1, 100) - 1).exp2();
        let varied =
            doubled.min(longest.as_secs_f64()) * (1.0 + JITTER * (2.0 * fastrand::f64() - 1.0));
        Duration::try_from_secs_f64(varied).map_or(longest, |varied| varied.min(longest))
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::exponential(DEFAULT_FIRST_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_with_jitter_up_to_the_longest() {
        for (made, millis) in
            [(1, 80..=120), (4, 640..=960), (10, 24_000..=30_000), (u32::MAX, 24_000..=30_000)]
        {
            let delays: Vec<_> =
                (0..100).map(|_| Retry::default().delay_after(made).as_millis()).collect();
            assert!(delays.iter().all(|delay| millis.contains(delay)), "{made}: {delays:?}");
            assert!(delays.iter().any(|&delay| delay != delays[0]));
        }
        assert!(Retry::exponential(Duration::MAX).delay_after(9) > Duration::MAX / 2);
    }
}
