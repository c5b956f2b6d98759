//! The part of the transport that needs DPDK.

mod batch;
mod memif;
mod nic;
mod outbox;
mod packet;

use std::time::{Duration, Instant};
use std::{io, thread};

use super::{DpdkError, Fabric, Plan};
use crate::transport::OpenPorts;

/// How long `start` waits for its links.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most bursts that one `receive` takes from a queue, so that a flood of packets that never
/// reach the node cannot hold its loop.
const BURSTS_PER_CALL: usize = 256;

/// Carries out a plan that has passed its check.
pub fn start(plan: &Plan) -> Result<Vec<OpenPorts>, DpdkError> {
    match &plan.fabric {
        Fabric::Memif { dir, processes, turn_frames } => {
            memif::start(plan, dir, processes, *turn_frames)
        }
        Fabric::Nic { device, ip, addresses, cabled_to_switch } => {
            nic::start(plan, &device.canonical()?, *ip, addresses, *cabled_to_switch)
        }
    }
}

/// Polls `ready` until it holds or [`PATIENCE`] runs out, and returns whether it held.
fn wait_until(mut ready: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !ready() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}

fn not_ready(cause: impl Into<String>, cure: impl Into<String>) -> DpdkError {
    DpdkError::Start { cause: cause.into(), cure: cure.into(), log: Vec::new() }
}

/// Adds a cure to DPDK's refusal: `usual`, unless the error points to another.
fn refused(error: dpdk_shim::Error, usual: &str) -> DpdkError {
    let cure = if error.cause.kind() == io::ErrorKind::AlreadyExists {
        "give each run a process of its own"
    } else if error.log.iter().any(|line| line.contains("DDP package")) {
        "put the E810's DDP file, uncompressed, at /lib/firmware/intel/ice/ddp/ice.pkg"
    } else if error.log.iter().any(|line| line.contains("PACKET_FANOUT")) {
        // The driver names its fanout group by the process id xor the interface's index.
        "two af_packet ports of one namespace have clashed; run again, or give their interfaces \
         indexes that are far apart (`ip link add NAME index 30000 ...`)"
    } else {
        usual
    };
    DpdkError::Start { cause: error.to_string(), cure: cure.to_owned(), log: error.log }
}

/// Finds entries by a small key, such as a node's id or a UDP port, with one load.
#[derive(Clone, Default)]
struct Index(Vec<Option<u16>>);

impl Index {
    /// Maps each key to its place among `keys`.
    fn new(keys: impl IntoIterator<Item = u16>) -> Self {
        let mut places = Vec::new();
        for (place, key) in keys.into_iter().map(usize::from).enumerate() {
            places.resize(places.len().max(key + 1), None);
            places[key] = Some(place as u16);
        }
        Self(places)
    }

    #[inline]
    fn get(&self, key: u16) -> Option<usize> {
        self.0.get(usize::from(key)).copied().flatten().map(usize::from)
    }
}
