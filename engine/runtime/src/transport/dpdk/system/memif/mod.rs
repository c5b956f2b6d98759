//! A point-to-point link from each node to the switch, in shared memory.
//!
//! DPDK has few devices, so a process has one memif device, with a queue pair for each of its
//! nodes. The switch's process holds the server end of every such device, its own included.

mod port;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use chelate_core::NodeId;
use dpdk_shim::{BURST, Buffers, Driver, Eal, MemifRole, Memory, Pool, Port};

use super::packet::ETHERNET_BYTES;
use super::{DpdkError, PATIENCE, Plan, not_ready, refused, wait_until};
use crate::transport::OpenPorts;

const CURE: &str = "check that DPDK's memif driver is installed (Debian: libdpdk-dev brings it), \
                    and that memory and open files are not limited";

/// One end of the device that links a process's nodes to the switch.
struct End {
    port: Port,
    role: MemifRole,
    /// The node that each queue pair links.
    nodes: Vec<NodeId>,
    started: bool,
    /// It stays set: a peer that came and went is a dead link, and no reason to fail.
    came_up: bool,
    /// A server's socket.
    _socket: Option<SocketFile>,
}

/// Removes a socket's file when dropped.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// What all the devices of this process have in common.
struct Setup<'a> {
    plan: &'a Plan,
    dir: &'a Path,
    eal: Eal,
    /// One for each loop.
    pools: Vec<Pool>,
    links: usize,
    turn_frames: usize,
}

pub fn start(
    plan: &Plan,
    dir: &Path,
    processes: &[Vec<NodeId>],
    turn_frames: usize,
) -> Result<Vec<OpenPorts>, DpdkError> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(|e| unusable(dir, e))?;
    let links = processes.iter().flatten().count() - 1;
    let setup = Setup::new(plan, dir, links, turn_frames)?;

    let mut ends = Vec::new();
    for nodes in processes {
        let nodes: Vec<_> = nodes.iter().copied().filter(|&node| node != NodeId::SWITCH).collect();
        let Some(&first) = nodes.first() else { continue };
        for role in [MemifRole::Server, MemifRole::Client] {
            if setup.loop_of(ends_of(role, first).0).is_some() {
                ends.push(setup.end(role, &nodes)?);
            }
        }
    }
    connect(&mut ends, dir)?;

    // For each loop and each of its nodes: the neighbours, and the queue pair to each.
    let mut loops: Vec<Vec<(NodeId, Vec<_>)>> = (plan.loops.iter())
        .map(|nodes| nodes.iter().map(|&node| (node, Vec::new())).collect())
        .collect();
    for end in ends {
        let queues = end.port.into_queues().map_err(|error| refused(error, CURE))?;
        for (node, queue) in end.nodes.into_iter().zip(queues) {
            let (near, far) = ends_of(end.role, node);
            let owner = loops.iter_mut().flatten().find(|(node, _)| *node == near);
            owner.expect("the near end is here").1.push((far, queue));
        }
    }
    let mtu = plan.mtu;
    let open = |(nodes, pool): (Vec<_>, Pool)| -> OpenPorts {
        Box::new(move || {
            let buffers = Buffers::new(pool);
            nodes.into_iter().map(|(node, links)| port::open(node, links, &buffers, mtu)).collect()
        })
    };
    Ok(loops.into_iter().zip(setup.pools).map(open).collect())
}

impl<'a> Setup<'a> {
    fn new(
        plan: &'a Plan,
        dir: &'a Path,
        links: usize,
        turn_frames: usize,
    ) -> Result<Self, DpdkError> {
        let room = slot_bytes(plan.mtu).into();
        // Each end of a link holds at most a burst in each direction.
        let queues = |&node| if node == NodeId::SWITCH { links } else { 1 };
        let buffers =
            plan.loops.iter().map(|nodes| 2 * BURST * nodes.iter().map(queues).sum::<usize>());
        let pool_bytes = buffers.clone().map(|buffers| Pool::footprint(buffers, room)).sum();
        let eal = Eal::start(Memory::Plain { pool_bytes }).map_err(|error| refused(error, CURE))?;
        let pools = buffers.map(|buffers| Pool::new(eal, buffers, room, None));
        let pools = pools.collect::<Result<_, _>>().map_err(|error| refused(error, CURE))?;
        Ok(Self { plan, dir, eal, pools, links, turn_frames })
    }

    fn loop_of(&self, node: NodeId) -> Option<usize> {
        self.plan.loops.iter().position(|nodes| nodes.contains(&node))
    }

    /// A ring that holds a whole turn lets a replica that is behind take more than the others, and so
    /// catch up. Within a process a larger one only falls out of the cache. Between processes it
    /// pays to let the reader's cache forget a slot before it is written again.
    fn log2_slots(&self, node: NodeId) -> u8 {
        let is_inside = self.loop_of(node).and(self.loop_of(NodeId::SWITCH)).is_some();
        let least = if is_inside { BURST } else { 256 };
        let most = if self.links <= 16 { 512 } else { 128 };
        self.turn_frames.max(least).min(most).next_power_of_two().ilog2() as u8
    }

    /// Makes this process's end of the device that links `nodes`. A server is left listening.
    fn end(&self, role: MemifRole, nodes: &[NodeId]) -> Result<End, DpdkError> {
        let public = self.dir.join(format!("link-{}.sock", nodes[0].0));
        // A server listens before it has started, and turns away a client that comes in between.
        // So it takes its public name last.
        let draft = (role == MemifRole::Server).then(|| SocketFile(public.with_extension("new")));
        if let Some(draft) = &draft {
            // This shows that we may write here, and removes what a killed switch left.
            let cleared = fs::remove_file(&draft.0).or_else(|_| {
                fs::write(&draft.0, [])?;
                fs::remove_file(&draft.0)
            });
            cleared.map_err(|error| unusable(self.dir, error))?;
        }
        let driver = Driver::Memif {
            role,
            socket: draft.as_ref().map_or(&public, |draft| &draft.0),
            // Ends that disagree on the size of a packet must not connect.
            id: self.plan.mtu as u32,
            slot_bytes: slot_bytes(self.plan.mtu),
            log2_slots: self.log2_slots(nodes[0]),
        };
        let pool = |&node| self.pools[self.loop_of(ends_of(role, node).0).expect("it is here")];
        let mut port = Port::attach(self.eal, &driver).map_err(|error| refused(error, CURE))?;
        let pools: Vec<_> = nodes.iter().map(pool).collect();
        port.configure(&pools).map_err(|error| refused(error, CURE))?;

        let mut socket = None;
        if let Some(draft) = &draft {
            port.start().map_err(|error| refused(error, CURE))?;
            fs::rename(&draft.0, &public).map_err(|error| unusable(self.dir, error))?;
            socket = Some(SocketFile(public));
        }
        let (nodes, started) = (nodes.to_vec(), socket.is_some());
        Ok(End { port, role, nodes, started, came_up: false, _socket: socket })
    }
}

/// Waits until every link has come up.
fn connect(ends: &mut [End], dir: &Path) -> Result<(), DpdkError> {
    let connected = wait_until(|| {
        for end in ends.iter_mut() {
            end.started = end.started || end.port.start().is_ok();
            end.came_up = end.came_up || end.port.link_is_up();
        }
        ends.iter().all(|end| end.came_up)
    });
    if connected {
        return Ok(());
    }
    let mut missing: Vec<_> = (ends.iter().filter(|end| !end.came_up))
        .flat_map(|end| end.nodes.iter().map(|&node| ends_of(end.role, node).1.to_string()))
        .collect();
    missing.dedup();
    Err(not_ready(
        format!("no memif link to {} came up in {PATIENCE:?}", missing.join(", ")),
        format!(
            "start every process of the group together, with the same nodes, MTU and directory \
             ({})",
            dir.display()
        ),
    ))
}

/// The near and the far end of `node`'s link.
fn ends_of(role: MemifRole, node: NodeId) -> (NodeId, NodeId) {
    match role {
        MemifRole::Server => (NodeId::SWITCH, node),
        MemifRole::Client => (node, NodeId::SWITCH),
    }
}

/// A slot holds the largest packet whole, because the driver corrupts one that it has to split.
/// An odd number of cache lines spreads the slots' first lines over all the cache's sets.
fn slot_bytes(mtu: usize) -> u16 {
    (((mtu + ETHERNET_BYTES).div_ceil(64) | 1) * 64) as u16
}

fn unusable(dir: &Path, error: io::Error) -> DpdkError {
    not_ready(
        format!("{} cannot hold memif's sockets: {error}", dir.display()),
        "choose a directory that this user can write to",
    )
}
