//! A slow disk.

use std::collections::VecDeque;
use std::time::Duration;

use chelate_core::{Disk, NodeId, Time};

use crate::check::{Event, Probe};

/// Makes each record durable a fixed time after it was appended.
pub(crate) struct SlowDisk {
    owner: NodeId,
    delay: Duration,
    probe: Probe,
    writing: VecDeque<Time>,
    durable: u64,
}

impl SlowDisk {
    pub fn new(owner: NodeId, delay: Duration, probe: Probe) -> Self {
        Self { owner, delay, probe, writing: VecDeque::new(), durable: 0 }
    }
}

impl Disk for SlowDisk {
    fn append(&mut self, parts: &[&[u8]], now: Time) {
        let durable_at = now + self.delay;
        self.writing.push_back(durable_at);
        if let Some(replica) = self.owner.replica() {
            self.probe.tell(Event::Wrote { replica, record: parts.concat(), durable_at });
        }
    }

    fn durable(&mut self, now: Time) -> u64 {
        while self.writing.pop_front_if(|done| *done <= now).is_some() {
            self.durable += 1;
        }
        self.durable
    }
}
