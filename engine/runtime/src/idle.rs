//! What a loop's thread does when a turn finds no work.

use std::time::Duration;
use std::{hint, thread};

use arrayvec::ArrayVec;
use chelate_core::Time;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::transport::Doorbell;
use crate::{Loop, Turn};

/// A loop that shares its core yields this long, and then sleeps.
const YIELD: Duration = Duration::from_micros(50);
/// A call from another thread waits at most this long for a loop that sleeps on sockets.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// The longest sleep while a port that cannot wake the loop goes unpolled.
const LONGEST_NAP: Duration = Duration::from_millis(1);
const MOST_SOCKETS: usize = 64;

pub(crate) struct Idle {
    owns_core: bool,
    since: Time,
}

impl Idle {
    pub fn new(owns_core: bool) -> Self {
        Self { owns_core, since: Time(0) }
    }

    #[inline]
    pub fn after(&mut self, turn: Turn, host: &Loop) {
        if turn.worked {
            self.since = turn.now;
            return;
        }
        let idle = turn.now - self.since;
        if self.owns_core {
            hint::spin_loop();
        } else if idle < YIELD {
            thread::yield_now();
        } else {
            sleep(host, (turn.wake - turn.now).min(LONGEST_SLEEP), (idle / 2).min(LONGEST_NAP));
        }
    }
}

/// Sleeps until a frame arrives or `longest` has passed, or for `nap` if a frame might not wake it.
fn sleep(host: &Loop, longest: Duration, nap: Duration) {
    let mut sockets = ArrayVec::<PollFd<'_>, MOST_SOCKETS>::new();
    let (mut parks, mut polls) = (false, false);
    for doorbell in host.doorbells() {
        match doorbell {
            Doorbell::Ringing => return,
            Doorbell::Readable(socket) => {
                polls |= sockets.try_push(PollFd::new(socket, PollFlags::POLLIN)).is_err()
            }
            Doorbell::Unpark => parks = true,
            Doorbell::Silent => polls = true,
        }
    }
    let timeout = if polls || parks && !sockets.is_empty() { longest.min(nap) } else { longest };
    if sockets.is_empty() {
        thread::park_timeout(timeout);
    } else {
        // An interrupted wait only brings the next turn forward.
        ppoll(&mut sockets, Some(timeout.into()), None).ok();
    }
}
