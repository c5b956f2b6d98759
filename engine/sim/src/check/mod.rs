//! The checks. They know only what machines, disks, observers and clients report, and nothing of
//! any protocol.

mod clients;
mod replicas;

use std::sync::mpsc::{Receiver, Sender, channel};

use chelate_core::{Context, Digest, Group, ReplicaId, Slot, Time};

use crate::{Ending, Violation};
use clients::Clients;
use replicas::Replicas;

/// One command, as a machine ran it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    /// How many commands the machine's state had seen before.
    pub position: u64,
    /// An empty request has none.
    pub id: Option<usize>,
    pub digest: Digest,
    pub context: Context,
}

pub(crate) enum Event {
    Began { id: usize },
    Ended { id: usize, ending: Ending },
    Ran { replica: ReplicaId, run: Run, is_final: bool },
    Undid { replica: ReplicaId },
    Decided { replica: ReplicaId, slot: Slot, time: Time, bundle: Vec<u8> },
    Wrote { replica: ReplicaId, record: Vec<u8>, durable_at: Time },
}

/// How the parts inside a node report to the checks.
#[derive(Clone)]
pub(crate) struct Probe(Sender<Event>);

impl Probe {
    pub fn tell(&self, event: Event) {
        self.0.send(event).expect("the checks outlive every turn");
    }
}

pub(crate) struct Checks {
    pub probe: Probe,
    pub clients: Clients,
    events: Receiver<Event>,
    replicas: Replicas,
}

impl Checks {
    pub fn new(group: &Group, has_disks: bool) -> Self {
        let (sender, events) = channel();
        let replicas = Replicas::new(group, has_disks);
        Self { probe: Probe(sender), clients: Clients::default(), events, replicas }
    }

    /// Takes what was reported in the turn that has just ended.
    pub fn after_turn(&mut self, now: Time) -> Result<(), Violation> {
        for event in self.events.try_iter() {
            match event {
                Event::Began { id } => self.clients.begin(id),
                Event::Ended { id, ending } => self.clients.end(id, ending, now)?,
                Event::Ran { replica, run, is_final } => {
                    self.replicas.ran(replica, run, is_final)?
                }
                Event::Undid { replica } => self.replicas.undid(replica)?,
                Event::Decided { replica, slot, time, bundle } => {
                    self.replicas.decided(replica, slot, time, bundle)?;
                }
                Event::Wrote { replica, record, durable_at } => {
                    self.replicas.wrote(replica, &record, durable_at)?;
                }
            }
        }
        Ok(())
    }

    /// Checks the clients' whole history, once every slot is final.
    pub fn conclude(&self) -> Result<(), Violation> {
        self.clients.check(&self.replicas)
    }
}
