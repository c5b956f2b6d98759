//! The clock that loops read.

use std::sync::LazyLock;
use std::time::SystemTime;

use chelate_core::Time;

struct Clock {
    counter: quanta::Clock,
    started_raw: u64,
    started: Time,
}

static CLOCK: LazyLock<Clock> = LazyLock::new(|| {
    let counter = quanta::Clock::new();
    let started = Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Clock { started_raw: counter.raw(), counter, started }
});

/// The wall-clock time at the first call, plus what the CPU's counter has measured since.
#[inline]
pub fn now() -> Time {
    let clock = &*CLOCK;
    Time(clock.started.0 + clock.counter.delta_as_nanos(clock.started_raw, clock.counter.raw()))
}
