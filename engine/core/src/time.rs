//! Time as a value that the driver passes in.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970 on the driver's clock, which never runs backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// Later than any real time.
    pub const NEVER: Self = Self(u64::MAX);
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Zero if `earlier` is the later one.
impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A timer for repeating a message: its wait doubles each time it fires.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    wait: Duration,
    due: Time,
}

impl Backoff {
    /// The wait stops doubling here, so a healed network is noticed within this time.
    pub const LONGEST: Duration = Duration::from_millis(100);

    /// A stopped timer whose first wait is `first`.
    pub fn new(first: Duration) -> Self {
        Self { first, wait: first, due: Time::NEVER }
    }

    /// Notes progress: the next wait is the first one again.
    #[inline]
    pub fn reset(&mut self) {
        self.wait = self.first;
        self.due = Time::NEVER;
    }

    /// Notes progress without stopping the timer: it runs out within the first wait.
    #[inline]
    pub fn hasten(&mut self, now: Time) {
        self.wait = self.first;
        self.due = self.due.min(now + self.first);
    }

    /// Like [`reset`](Self::reset), with a new first wait.
    pub fn reset_to(&mut self, first: Duration) {
        *self = Self::new(first);
    }

    /// Starts the timer if it is stopped, and says whether it has run out. Returns when to ask
    /// again, too.
    #[inline]
    pub(crate) fn poll(&mut self, now: Time) -> (bool, Time) {
        let fired = now >= self.due;
        if fired {
            self.wait = (self.wait * 2).min(Self::LONGEST.max(self.first));
        }
        if fired || self.due == Time::NEVER {
            self.due = now + self.wait;
        }
        (fired, self.due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_and_reset_on_progress() {
        let ms = |n: u64| Time(n * 1_000_000);
        let mut timer = Backoff::new(Duration::from_millis(30));
        assert_eq!(timer.poll(ms(0)), (false, ms(30)));
        assert_eq!(timer.poll(ms(29)), (false, ms(30)));
        assert_eq!(timer.poll(ms(30)), (true, ms(90)));
        assert_eq!(timer.poll(ms(90)), (true, ms(190)));
        timer.reset();
        assert_eq!(timer.poll(ms(500)), (false, ms(530)));
        assert_eq!(timer.poll(ms(530)), (true, ms(590)));
        timer.hasten(ms(540));
        timer.hasten(ms(550));
        assert_eq!(timer.poll(ms(550)), (false, ms(570)));
    }
}
