//! Which nodes share a loop, which loops share a process, and which core each loop has.

use std::fmt;

use chelate::{Blueprint, Core, NodeId, Route, Seal, SettingsError};
use serde::{Deserialize, Serialize};

use crate::cluster::Host;
use crate::{Spec, Transport};

/// The loops of each process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement(pub Vec<Vec<Seat>>);

/// One loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub core: Core,
    pub nodes: Vec<NodeId>,
}

impl Placement {
    pub fn new(spec: &Spec, blueprint: &Blueprint, cores: &[usize]) -> Result<Self, SettingsError> {
        if let Some(cluster) = &spec.cluster {
            return Ok(Self(cluster.hosts.iter().map(|host| seats(host, blueprint)).collect()));
        }
        let mut nodes = blueprint.nodes();
        // In the order that a request visits them, so that one turn takes it as far as it can go.
        nodes.sort_by_key(|node| (node.client().is_none(), node.replica()));
        // A leader and a switch that forwards for it are the two busiest nodes, so they go apart.
        if blueprint.group().links.route == Route::Forwarded {
            nodes.sort_by_key(|&node| node == NodeId(0));
        }
        let loops = match &spec.placement {
            Some(text) => parse(text, &nodes)?,
            None if spec.processes => nodes.iter().map(|&node| vec![node]).collect(),
            None if spec.switch_nic.is_some() => {
                let others: Vec<_> =
                    nodes.into_iter().filter(|&node| node != NodeId::SWITCH).collect();
                [
                    vec![vec![NodeId::SWITCH]],
                    balance(&others, cores.len().saturating_sub(1), blueprint),
                ]
                .concat()
            }
            None => balance(&nodes, cores.len(), blueprint),
        };

        // The last cores, since the first takes most of a machine's interrupts.
        let mut own = cores.len().checked_sub(loops.len()).map(|spare| cores[spare..].iter());
        let mut core =
            || own.as_mut().and_then(Iterator::next).map_or(Core::Shared, |&id| Core::Own(id));
        let seats: Vec<Seat> =
            loops.into_iter().map(|nodes| Seat { core: core(), nodes }).collect();
        let processes = if spec.switch_nic.is_some() {
            let (switch, others): (Vec<_>, Vec<_>) =
                seats.into_iter().partition(|seat| seat.nodes == [NodeId::SWITCH]);
            if switch.is_empty() {
                return Err(SettingsError::new(
                    "placement",
                    "with --switch-nic, give the switch a loop of its own",
                ));
            }
            vec![switch, others]
        } else if spec.processes || spec.transport == Transport::Dpdk && spec.nic.is_none() {
            seats.into_iter().map(|seat| vec![seat]).collect()
        } else {
            vec![seats]
        };
        Ok(Self(processes))
    }

    /// The nodes of each process.
    pub fn nodes_by_process(&self) -> Vec<Vec<NodeId>> {
        self.0
            .iter()
            .map(|seats| seats.iter().flat_map(|seat| seat.nodes.clone()).collect())
            .collect()
    }
}

/// The loops of a cluster's NIC, on the cores that it names.
fn seats(host: &Host, blueprint: &Blueprint) -> Vec<Seat> {
    let cores = host.cores.iter().map(|&id| Core::Own(id)).chain([Core::Shared]);
    let loops = balance(&host.nodes, host.cores.len(), blueprint);
    loops.into_iter().zip(cores).map(|(nodes, core)| Seat { core, nodes }).collect()
}

/// Deals the nodes to at most `most` loops, in runs of about equal work. Neighbours on a request's
/// path then tend to share a core, and its cache.
fn balance(nodes: &[NodeId], most: usize, blueprint: &Blueprint) -> Vec<Vec<NodeId>> {
    /// With memif, each loop is a process with a port at the switch.
    const MOST_LOOPS: usize = 30;
    let group = blueprint.group();
    // Hashing doubles the work on full bundles. On single requests the frames outweigh it.
    let hashing = f64::from(group.seal != Seal::None && group.bundle > 1);
    let work = |node: NodeId| match node {
        NodeId::CONTROLLER => 0.0,
        NodeId::SWITCH if group.links.route == Route::Sequenced => {
            (0.4 + 0.4 * f64::from(group.links.mac)) * group.quorums.n as f64
        }
        NodeId::SWITCH => 0.5 * group.quorums.n as f64,
        _ if node.client().is_some() => (1.2 + hashing) / group.clients as f64,
        _ => 1.0 + hashing,
    };
    let loops = most.clamp(1, MOST_LOOPS);
    let mut left: f64 = nodes.iter().map(|&node| work(node)).sum();
    let mut dealt: Vec<Vec<NodeId>> = Vec::new();
    let mut room = 0.0;
    for (index, &node) in nodes.iter().enumerate() {
        let loops_left = loops - dealt.len();
        let has_own = nodes.len() - index <= loops_left;
        match dealt.last_mut() {
            Some(last)
                if loops_left == 0 || work(node) == 0.0 || !has_own && room >= work(node) / 2.0 =>
            {
                last.push(node)
            }
            _ => {
                room = left / loops_left as f64;
                dealt.push(vec![node]);
            }
        }
        room -= work(node);
        left -= work(node);
    }
    dealt
}

/// Reads loops parted by `/`, each a list of nodes parted by `,`. Nodes that this protocol lacks
/// are passed over, so that one placement serves a comparison.
fn parse(text: &str, nodes: &[NodeId]) -> Result<Vec<Vec<NodeId>>, SettingsError> {
    let named = |name: &str| nodes.iter().copied().find(|node| node.to_string() == name.trim());
    let mut loops: Vec<Vec<NodeId>> =
        text.split('/').map(|names| names.split(',').filter_map(named).collect()).collect();
    loops.retain(|nodes| !nodes.is_empty());
    let times = |node: NodeId| loops.iter().flatten().filter(|&&placed| placed == node).count();
    match nodes.iter().find(|&&node| times(node) != 1) {
        None => Ok(loops),
        Some(&node) => Err(SettingsError::new(
            "placement",
            format!(
                "{node} is named {} times; name each node once, as in client-0,switch/replica-0,replica-1",
                times(node)
            ),
        )),
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seat = |seat: &Seat| {
            let nodes: Vec<String> = seat.nodes.iter().map(NodeId::to_string).collect();
            match seat.core {
                Core::Own(id) => format!("core {id}: {}", nodes.join(",")),
                Core::Shared => format!("any core: {}", nodes.join(",")),
            }
        };
        let process = |seats: &Vec<Seat>| {
            format!("[{}]", seats.iter().map(seat).collect::<Vec<_>>().join("; "))
        };
        f.write_str(&self.0.iter().map(process).collect::<Vec<_>>().join(" "))
    }
}
