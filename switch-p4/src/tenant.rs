//! A group's place on the chip, and the writes that serve it.

use std::net::SocketAddrV4;
use std::sync::Arc;

use chelate_core::wire::HEADER_BYTES;
use chelate_core::{FRAME_TAG_BYTES, Group, NodeId, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::{Protocol, nopaxos, switchbft};
use etherparse::UdpHeader;

use crate::write::number;
use crate::{Entry, Match, Member, Port, Write};

/// The groups that the program has room for.
pub const GROUPS: usize = 3;
/// The most replicas in a SwitchBFT group.
pub const REPLICAS: usize = 11;
/// The largest window of a SwitchBFT group, in slots.
pub const ROWS: u64 = 16_384;
/// What each of a group's cells in the counter `pipe.Ingress.steps` counts. Group `g` has the cells
/// from `g * STEPS.len()` on.
pub const STEPS: [&str; 16] = [
    "foreign",
    "malformed",
    "forged",
    "forbidden",
    "outside",
    "forward",
    "sequence",
    "order",
    "refuse",
    "reply",
    "holds",
    "lacks",
    "query",
    "supply",
    "poll",
    "trimmed",
];

/// What the switch does for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It passes each frame on, unchanged, to the node that its header names.
    Forwarder = 1,
    /// It also numbers requests.
    NoPaxos = 2,
    /// It follows SwitchBFT's rules.
    SwitchBft = 3,
}

impl Mode {
    /// The mode that serves a protocol, if the program has one.
    pub fn of(protocol: &Protocol) -> Option<Self> {
        match protocol.name {
            _ if protocol.switch.is_none() => Some(Self::Forwarder),
            name if name == nopaxos::PROTOCOL.name => Some(Self::NoPaxos),
            name if name == switchbft::PROTOCOL.name => Some(Self::SwitchBft),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Role {
    Replica = 1,
    Client = 2,
    Controller = 3,
    Switch = 4,
    EveryReplica = 5,
}

/// Where a node listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Its Ethernet address.
    pub mac: [u8; 6],
    /// Its IPv4 address and UDP port.
    pub socket: SocketAddrV4,
}

impl Address {
    fn numbers(&self) -> (u64, u64, u64) {
        (number(&self.mac), self.socket.ip().to_bits().into(), self.socket.port().into())
    }
}

/// A node, and where it is cabled. Nodes that share a port can speak for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    /// The node.
    pub node: NodeId,
    /// The switch's port that leads to it.
    pub port: Port,
    /// Its address.
    pub address: Address,
}

/// Why the program cannot serve a group.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// There is no such place.
    #[error("groups: the program has room for {GROUPS}")]
    Groups,
    /// The program has too few positions.
    #[error("replicas: {0} do not fit the chip; use at most {REPLICAS}")]
    Replicas(usize),
    /// The program has too few rows.
    #[error("window_slots: {0} do not fit the chip; use at most {ROWS}")]
    Window(u64),
    /// The group expects its switch to check and make MACs.
    #[error("links: the chip computes no MAC; cable every node to it, so that ports prove senders")]
    LinkMacs,
    /// Each pipe has its own registers, so two would give out the same slots.
    #[error("ports: {0} and {1} are on different pipes; cable all replicas and clients to one")]
    Pipes(NodeId, NodeId),
    /// A station is the switch itself, is not in the group, or is there twice.
    #[error("nodes: {0} cannot have this port; give each replica, client and controller one")]
    Station(NodeId),
}

/// A group that fits the program, with its place and its cabling.
#[derive(Clone, Debug)]
pub struct Tenant {
    index: usize,
    mode: Mode,
    group: Arc<Group>,
    switch: Address,
    stations: Vec<Station>,
}

impl Tenant {
    /// Puts a group in place `index`, at the address `switch`. Groups on one chip must differ in
    /// their places and in their numbers.
    pub fn new(
        index: usize,
        mode: Mode,
        group: Arc<Group>,
        switch: Address,
        stations: Vec<Station>,
    ) -> Result<Self, Unfit> {
        let (replicas, window) = (group.quorums.n, group.limits.window_slots);
        match mode {
            _ if index >= GROUPS => return Err(Unfit::Groups),
            Mode::SwitchBft if replicas > REPLICAS => return Err(Unfit::Replicas(replicas)),
            Mode::SwitchBft if window > ROWS => return Err(Unfit::Window(window)),
            Mode::SwitchBft | Mode::NoPaxos if group.links.mac => return Err(Unfit::LinkMacs),
            _ => {}
        }
        for (at, &Station { node, .. }) in stations.iter().enumerate() {
            let is_repeated = stations[..at].iter().any(|earlier| earlier.node == node);
            if node == NodeId::SWITCH || !group.has(node) || is_repeated {
                return Err(Unfit::Station(node));
            }
        }
        // A forwarder has no state, and the controller's frames meet none.
        let mut stateful =
            stations.iter().filter(|it| mode != Mode::Forwarder && it.node != NodeId::CONTROLLER);
        if let Some(first) = stateful.next()
            && let Some(other) = stateful.find(|other| other.port.pipe() != first.port.pipe())
        {
            return Err(Unfit::Pipes(first.node, other.node));
        }
        Ok(Self { index, mode, group, switch, stations })
    }

    /// The group's place, which is the index of its cell in each register.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The group.
    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    /// The address that the group's nodes send to.
    pub fn switch(&self) -> Address {
        self.switch
    }

    /// The nodes.
    pub fn stations(&self) -> &[Station] {
        &self.stations
    }

    /// The writes that start the group with the slot after `start`, which for a new group is
    /// `Link::default()`. They must be done in order: the last one lets frames in.
    pub fn set_up(&self, start: Link) -> Vec<Write> {
        let mut writes = self.cabling();
        let mut set = |name: &str, value| {
            writes.push(Write::Register {
                name: format!("pipe.Ingress.{name}"),
                index: self.index,
                value,
            })
        };
        set("next_slot", low(start.slot.0 + 1));
        set("slot_high.cells", high(start.slot.0));
        set("last_no_op_hi.cells", 0);
        set("last_no_op_lo.cells", 0);
        for replica in 0..REPLICAS {
            set(&format!("position_{replica}.cells"), low(2 * start.slot.0));
        }
        // Every frame is compared with a window, though only SwitchBFT's rules heed the result.
        writes.extend(self.advance(start));
        if self.mode == Mode::SwitchBft {
            writes.extend(self.majorities());
        }
        writes.push(self.admission());
        writes
    }

    /// The writes that move the window past a stable checkpoint, which must be later than the last.
    /// In this order, a replica that is behind the window is never pointed to an older checkpoint.
    pub fn advance(&self, checkpoint: Link) -> [Write; 2] {
        let (base, key) = (checkpoint.slot.0, [self.number()]);
        let mut pointer = fields(&[("slot_hi", high(base)), ("slot_lo", low(base))]);
        for (index, &word) in checkpoint.digest.0.as_chunks().0.iter().enumerate() {
            pointer.push((format!("word_{index}"), u32::from_be_bytes(word).into()));
        }
        let (first, last) = (base + 1, base + self.group.limits.window_slots);
        let span = fields(&[
            ("base_hi", high(base)),
            ("base_lo", low(base)),
            ("first_hi", high(first)),
            ("first_lo", low(first)),
            ("end", low(last + 1)),
            ("lowest", low(2 * base)),
            ("highest", low(2 * last)),
            ("near_wrap", matches!(low(2 * base) >> 30, 0 | 3).into()),
        ]);
        [
            entry("pipe.Ingress.checkpoint", &key, "Ingress.point_to", pointer),
            entry("pipe.Ingress.window", &key, "Ingress.span", span),
        ]
    }

    /// The write that makes the switch lose this share, from 0 to 1, of the copies that it sends.
    pub fn set_loss(&self, share: f64) -> Write {
        let threshold = (share * 2f64.powi(32)) as u32;
        let data = fields(&[("threshold", threshold.into())]);
        entry("pipe.Egress.loss", &[self.number()], "Egress.lose", data)
    }

    fn cabling(&self) -> Vec<Write> {
        let receiver = |node: NodeId, role: Role, port: Port| {
            let key = [self.number(), ("hdr.frame.to", node.0.into())];
            let data = fields(&[("role", role as u64), ("port", port.0.into())]);
            entry("pipe.Ingress.receivers", &key, "Ingress.receive_as", data)
        };
        let members = self.stations.iter().filter(|station| station.node.replica().is_some());
        let members = members.map(|it| Member { port: it.port, replication_id: it.node.0 });
        let (mac, ip, _) = self.switch.numbers();
        let answer = fields(&[("mac", mac), ("ip", ip)]);
        let mut writes = vec![
            Write::Multicast { id: self.multicast(), members: members.collect() },
            entry("pipe.Ingress.arp", &[("hdr.arp.target_ip", ip)], "Ingress.answer_arp", answer),
            receiver(NodeId::SWITCH, Role::Switch, Port(0)),
            receiver(NodeId::REPLICAS, Role::EveryReplica, Port(0)),
        ];
        for &Station { node, port, address } in &self.stations {
            let role = match (node.replica(), node.client()) {
                (Some(_), _) => Role::Replica,
                (_, Some(_)) => Role::Client,
                _ => Role::Controller,
            };
            let (id, (mac, ip, udp_port)) = (node.0.into(), address.numbers());
            writes.extend([
                receiver(node, role, port),
                entry(
                    "pipe.Ingress.senders",
                    &[
                        self.number(),
                        ("hdr.frame.from", id),
                        ("intrinsic.ingress_port", port.0.into()),
                    ],
                    "Ingress.send_as",
                    fields(&[("role", role as u64)]),
                ),
                entry(
                    "pipe.Egress.addresses",
                    &[self.number(), ("hdr.frame.to", id)],
                    "Egress.readdress",
                    fields(&[("mac", mac), ("ip", ip), ("udp_port", udp_port)]),
                ),
            ]);
        }
        writes
    }

    /// An entry for each smallest majority. Groups of one size write the same ones.
    fn majorities(&self) -> impl Iterator<Item = Write> {
        let (n, quorum) = (self.group.quorums.n, self.group.quorums.majority());
        (0..1u64 << n).filter(move |set| set.count_ones() as usize == quorum).map(move |set| {
            let mut key = fields(&[("md.replicas", Match::Exact(n as u64))]);
            key.extend((0..REPLICAS).map(|replica| {
                let bit = set >> replica & 1;
                (format!("replica_{replica}"), Match::Ternary { value: bit, mask: bit })
            }));
            let (table, action) = ("pipe.Ingress.quorums", "Ingress.reach");
            Write::Entry(Entry { table, key, action, data: Vec::new() })
        })
    }

    fn admission(&self) -> Write {
        let (group, (mac, ip, udp_port)) = (&self.group, self.switch.numbers());
        let key = [
            ("hdr.ethernet.destination", mac),
            ("hdr.ipv4.destination", ip),
            ("hdr.udp.destination", udp_port),
            ("hdr.frame.cluster", group.cluster.into()),
            ("hdr.frame.epoch", group.epoch.0.into()),
            self.number(),
        ];
        let tag_bytes = if group.links.mac { FRAME_TAG_BYTES } else { 0 };
        let data = fields(&[
            ("index", self.index as u64),
            ("mode", self.mode as u64),
            ("replicas", group.quorums.n as u64),
            ("multicast", self.multicast().into()),
            ("overhead", (UdpHeader::LEN + HEADER_BYTES + tag_bytes) as u64),
            ("too_long", group.body_bytes() as u64 + 1),
        ]);
        entry("pipe.Ingress.groups", &key, "Ingress.join", data)
    }

    fn number(&self) -> (&'static str, u64) {
        ("hdr.frame.group", self.group.number.into())
    }

    fn multicast(&self) -> u16 {
        self.index as u16 + 1
    }
}

/// The writes that make stamps read `wall` when the chip's 48-bit clock reads `nanoseconds`, to
/// within 2.2 s. They hold for 39 hours, so a controller repeats them more often than that.
pub fn set_clock(wall: Time, nanoseconds: u64) -> [Write; 2] {
    let offset = high(wall.0.wrapping_sub(nanoseconds).wrapping_add(1 << 31));
    [0, 1].map(|half| {
        // From the upper half, the lower one comes after the clock has wrapped.
        let wraps = u64::from(half < nanoseconds >> 47);
        let data = fields(&[("offset", low(offset + (wraps << 16)))]);
        entry("pipe.Ingress.clock", &[("half", half)], "Ingress.shift_clock", data)
    })
}

fn entry(
    table: &'static str,
    key: &[(&str, u64)],
    action: &'static str,
    data: Vec<(String, u64)>,
) -> Write {
    let key = key.iter().map(|&(name, value)| (name.into(), Match::Exact(value))).collect();
    Write::Entry(Entry { table, key, action, data })
}

fn fields<T: Copy>(fields: &[(&str, T)]) -> Vec<(String, T)> {
    fields.iter().map(|&(name, value)| (name.into(), value)).collect()
}

fn low(value: u64) -> u64 {
    value & u64::from(u32::MAX)
}

fn high(value: u64) -> u64 {
    value >> 32
}
