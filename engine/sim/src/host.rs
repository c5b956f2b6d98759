//! One node, driven as a loop drives it: a burst of frames, then a turn.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use chelate_core::{Endpoint, Time};

use crate::network::Outbox;
use crate::{Packet, Property, Violation};

/// A node's receive queue loses frames beyond this.
const MOST_QUEUED: usize = 4096;

pub(crate) struct Host {
    pub endpoint: Endpoint,
    /// It takes no turn before this. [`Time::NEVER`] means that it has stopped.
    pub busy_until: Time,
    inbox: VecDeque<Packet>,
}

impl Host {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, busy_until: Time(0), inbox: VecDeque::new() }
    }

    pub fn is_alive(&self) -> bool {
        self.busy_until != Time::NEVER
    }

    /// When it takes its next turn, unless a frame arrives first.
    pub fn due(&self) -> Time {
        self.busy_until.max(if self.inbox.is_empty() { self.endpoint.wake() } else { Time(0) })
    }

    pub fn enqueue(&mut self, packet: Packet) {
        if self.is_alive() && self.inbox.len() < MOST_QUEUED {
            self.inbox.push_back(packet);
        }
    }

    /// Takes a turn that lasts `cost`, and returns what it sent.
    pub fn serve(
        &mut self,
        now: Time,
        cost: Duration,
        proves_sender: bool,
    ) -> Result<Vec<Packet>, Violation> {
        self.busy_until = now + cost;
        let Self { endpoint, inbox, .. } = self;
        let served = catch_unwind(AssertUnwindSafe(|| {
            let (mut outbox, mut taken) = (Outbox::default(), 0);
            while taken < endpoint.group().batch
                && let Some(packet) = inbox.pop_front()
            {
                let link = proves_sender.then_some(packet.source);
                taken += endpoint.receive(link, &packet.bytes, now, &mut outbox);
            }
            endpoint.turn(now, &mut outbox);
            outbox.into_packets(endpoint.id(), endpoint.group())
        }));
        served.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Violation::new(Property::NoPanic, format!("{} panicked: {text}", endpoint.id()))
        })
    }
}
