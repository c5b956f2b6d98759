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

/// A timer for repeating a message. Its wait doubles each time it fires, and its first wait follows
/// how long answers have been taking, so a slow network or a busy machine is not flooded.
#[derive(Clone, Debug)]
pub struct Backoff {
    // All in nanoseconds.
    least: u64,
    usual: u64,
    first: u64,
    wait: u64,
    due: Time,
}

impl Backoff {
    /// The wait grows no further than this, so a healed network is noticed within this time.
    pub const LONGEST: Duration = Duration::from_millis(100);

    /// A stopped timer that never waits less than `least`.
    pub fn new(least: Duration) -> Self {
        let least = least.as_nanos() as u64;
        Self { least, usual: 0, first: least, wait: least, due: Time::NEVER }
    }

    /// Stops the timer. The next wait is a first one.
    #[inline]
    pub fn reset(&mut self) {
        self.wait = self.bounded(self.first);
        self.due = Time::NEVER;
    }

    /// Stops the timer because what it waited for has come, and learns from how long that took.
    ///
    /// After a repeat there is no telling which copy was answered, so nothing is learnt. The next
    /// first wait is a quarter longer, until a slow answer shows. Doubling it, as TCP does, would
    /// run away where half the exchanges lose a frame.
    #[inline]
    pub fn answered(&mut self, now: Time) {
        if self.wait > self.bounded(self.first) {
            self.first = self.bounded(self.first) * 5 / 4;
        } else if self.due != Time::NEVER {
            // A node that was itself asleep past the deadline learns no more than the wait.
            let took = (now.0 + self.wait).saturating_sub(self.due.0).min(self.wait);
            self.usual = (3 * self.usual + took) / 4;
            self.first = 3 * self.usual;
        }
        self.reset();
    }

    /// Notes progress without stopping the timer: it runs out within its least wait.
    #[inline]
    pub fn hasten(&mut self, now: Time) {
        self.wait = self.least;
        self.due = self.due.min(Time(now.0 + self.least));
    }

    /// Changes the least wait, from the next time that the timer stops.
    #[inline]
    pub fn set_least(&mut self, least: Duration) {
        self.least = least.as_nanos() as u64;
    }

    /// Starts the timer if it is stopped, and says whether it has run out. Returns when to ask
    /// again, too.
    #[inline]
    pub(crate) fn poll(&mut self, now: Time) -> (bool, Time) {
        let fired = now >= self.due;
        if fired {
            self.wait = self.bounded(2 * self.wait);
        }
        if fired || self.due == Time::NEVER {
            self.due = Time(now.0 + self.wait);
        }
        (fired, self.due)
    }

    #[inline]
    fn bounded(&self, nanos: u64) -> u64 {
        nanos.min(Self::LONGEST.as_nanos() as u64).max(self.least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Time {
        Time(millis * 1_000_000)
    }

    #[test]
    fn waits_double_up_to_the_cap_and_reset_on_progress() {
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

    /// Waits `delay` for an answer, and returns how often the timer fired.
    fn exchange(timer: &mut Backoff, now: &mut u64, delay: u64) -> usize {
        let fired = (*now..*now + delay).filter(|&at| timer.poll(ms(at)).0).count();
        *now += delay;
        timer.answered(ms(*now));
        fired
    }

    #[test]
    fn slow_answers_stop_causing_repeats_and_quick_ones_restore_the_least_wait() {
        for delay in 2..100 {
            let (mut timer, mut now) = (Backoff::new(Duration::from_millis(1)), 0);
            let fired: Vec<usize> =
                (0..40).map(|_| exchange(&mut timer, &mut now, delay)).collect();
            assert!(fired[0] > 0 && fired[30..] == [0; 10], "{delay} ms: {fired:?}");
            for _ in 0..40 {
                timer.poll(ms(now));
                timer.answered(ms(now));
            }
            assert_eq!(timer.poll(ms(now)).1, ms(now + 1));
        }
    }

    #[test]
    fn a_long_outage_is_forgotten_after_one_prompt_answer() {
        let (mut timer, mut now) = (Backoff::new(Duration::from_millis(4)), 0);
        assert!(exchange(&mut timer, &mut now, 5000) > 40);
        assert_eq!(exchange(&mut timer, &mut now, 1), 0);
        assert_eq!(timer.poll(ms(now)).1, ms(now + 4));
    }
}
