//! Replays the conformance frames through a switch, and compares it with the software switch.
//!
//! Each round is a small group whose nodes all listen on one socket on the controller's cable. One
//! more client is behind another port, so that frames in its name must be dropped.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use chelate_core::wire::{Frame, HEADER_BYTES, Header, Kind};
use chelate_core::{ClientId, Digest, Endpoint, Group, Limits, MTU_RANGE, NodeId, Slot, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::{Protocol, Settings, nopaxos, paxos, switchbft};
use serde::Serialize;

use super::cable::Cable;
use super::driver::Driver;
use super::{ControlError, Switch};
use crate::cabling::keyless;
use crate::conformance::{Landmarks, Outbox, Traffic, frame};
use crate::{Mode, Port, REPLICAS, Station, Tenant};

/// Each round's protocol, its replicas, and the slot that it starts after. The later ones cross the
/// points where a signed position, an unsigned one and a slot's low half wrap.
const ROUNDS: [(Protocol, usize, u64); 6] = [
    (paxos::PROTOCOL, 3, 0),
    (nopaxos::PROTOCOL, 3, 0),
    (switchbft::PROTOCOL, 3, 0),
    (switchbft::PROTOCOL, 3, (1 << 30) - 5),
    (switchbft::PROTOCOL, 5, (1 << 31) - 5),
    (switchbft::PROTOCOL, REPLICAS, (1 << 32) - 5),
];
/// The frames that a round draws.
const FRAMES: u64 = 2000;
/// How long a frame that should come is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// The client that is behind another port.
const ELSEWHERE: ClientId = ClientId(3);

/// How one group's frames fared.
#[derive(Clone, Debug, Serialize)]
pub struct Round {
    /// The protocol whose rules the switch followed.
    pub protocol: &'static str,
    /// The number of replicas.
    pub replicas: usize,
    /// The slot that the group started after.
    pub start: Slot,
    /// The checkpoint that its window had moved past by the end.
    pub base: Slot,
    /// The frames sent, including the one that made a difference.
    pub sent: u64,
    /// The frames that came back.
    pub received: u64,
    /// The first difference, which ended the round.
    pub difference: Option<Difference>,
}

/// A frame that the two switches answered differently.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The frame.
    pub sent: String,
    /// What only the chip sent.
    pub chip: Vec<String>,
    /// What only the software switch sent.
    pub software: Vec<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  sent: {}", self.sent)?;
        self.chip.iter().try_for_each(|frame| write!(f, "\n  only from the chip: {frame}"))?;
        self.software.iter().try_for_each(|frame| write!(f, "\n  only from software: {frame}"))
    }
}

impl Switch<'_> {
    /// Runs rounds up to the first difference, and leaves the switch empty. Without `reset`, it
    /// refuses a switch that holds a group.
    pub fn check(mut self, reset: bool) -> Result<Vec<Round>, ControlError> {
        if !reset && self.is_occupied() {
            return Err(ControlError::Occupied("that --check would replace"));
        }
        self.driver.clear()?;
        self.enable_ports()?;
        let rounds = self.set_clock().and_then(|_| self.rounds());
        let cleared = self.driver.clear();
        rounds.and_then(|rounds| cleared.map(|()| rounds))
    }

    fn rounds(&mut self) -> Result<Vec<Round>, ControlError> {
        let mut rounds = Vec::<Round>::new();
        for (seed, (protocol, replicas, start)) in (0..).zip(ROUNDS) {
            if rounds.last().is_none_or(|round| round.difference.is_none()) {
                rounds.push(self.round(protocol, replicas, Slot(start), seed)?);
            }
        }
        Ok(rounds)
    }

    fn round(
        &mut self,
        protocol: Protocol,
        replicas: usize,
        start: Slot,
        seed: u64,
    ) -> Result<Round, ControlError> {
        let settings = Settings {
            // No node of the config's cluster is taken for one of these.
            cluster_id: Some(!self.tenant.group().cluster),
            replicas: Some(replicas),
            clients: ELSEWHERE.index() + 1,
            mtu: *MTU_RANGE.start(),
            limits: Limits { window_slots: 8, checkpoint_slots: 1, ..Limits::default() },
            ..Settings::default()
        };
        let mut pair = Pair::new(self.cable.another()?, protocol, &settings, start);
        self.driver.clear()?;
        self.driver.write(&pair.tenant.set_up(pair.start))?;

        let group = pair.tenant.group().clone();
        let mut traffic = Traffic::new(&group, seed);
        let (protocol, difference) = (protocol.name, None);
        let mut round =
            Round { protocol, replicas, start, base: start, sent: 0, received: 0, difference };
        for step in 1..=FRAMES {
            self.go_on()?;
            let (_, bytes) = traffic.next(&pair.landmarks);
            let header = Frame::parse(&bytes, &group).ok().map(|frame| frame.header);
            if header.is_some_and(|header| header.to == ELSEWHERE.into()) {
                continue;
            }
            let expected = pair.in_software(&mut self.driver, header, &bytes, Time(step))?;
            let received = pair.in_chip(&bytes, expected.len())?;
            (round.sent, round.base) = (round.sent + 1, pair.landmarks.base);
            round.received += received.len() as u64 - u64::from(received.contains(&pair.fence));
            round.difference = pair.compare(&bytes, received, expected);
            if round.difference.is_some() {
                break;
            }
        }
        Ok(round)
    }
}

/// One group, in the chip and in software.
struct Pair {
    cable: Cable,
    tenant: Tenant,
    mode: Mode,
    start: Link,
    software: Endpoint,
    landmarks: Landmarks,
    /// A frame that every mode passes on. It follows each other frame, so that one which is rightly
    /// dropped needs no waiting.
    fence: Vec<u8>,
    /// The chip's stamp for each of the software's.
    stamps: HashMap<u64, Time>,
}

impl Pair {
    fn new(cable: Cable, protocol: Protocol, settings: &Settings, start: Slot) -> Self {
        let blueprint = keyless(protocol, settings).expect("the rounds' settings work");
        let (group, mode) = (blueprint.group(), Mode::of(&protocol).expect("it has rules"));
        let nodes = group.replicas().map(NodeId::from).chain(group.clients().map(NodeId::from));
        let station = |node: NodeId| {
            let here = cable.station(node);
            // A neighbour in the same pipe. Nothing is sent to it.
            let other = Station { port: Port(here.port.0 ^ 1), ..here };
            if node == ELSEWHERE.into() { other } else { here }
        };
        let stations = nodes.chain([NodeId::CONTROLLER]).map(station).collect();
        let landmarks = Landmarks { base: start, last: start, last_no_op: Slot(0) };
        let start = Link { slot: start, digest: Digest([5; 32]) };
        let software = match mode {
            Mode::SwitchBft => {
                blueprint.endpoint(NodeId::SWITCH, Box::new(switchbft::Switch::new(group, start)))
            }
            _ => blueprint.switch(),
        };
        let (from, to) = (NodeId::CONTROLLER, NodeId::CONTROLLER);
        Self {
            tenant: cable.tenant(mode, group.clone(), stations),
            fence: frame(group, &Header { from, to, ..Header::new(Kind::HEARTBEAT, Slot(0)) }, &[]),
            stamps: HashMap::new(),
            cable,
            mode,
            start,
            software,
            landmarks,
        }
    }

    /// What the chip should send for a frame and the fence. Where the software switch takes an
    /// `ADVANCE` and echoes it, the chip gets the controller's writes.
    fn in_software(
        &mut self,
        driver: &mut Driver,
        header: Option<Header>,
        bytes: &[u8],
        now: Time,
    ) -> Result<Vec<Vec<u8>>, ControlError> {
        let link = header.map(|header| header.from).filter(|&from| from != ELSEWHERE.into());
        let mut outbox = Outbox::default();
        self.software.receive(link, bytes, now, &mut outbox);
        let mut expected = vec![self.fence.clone()];
        for (_, answer) in outbox.0 {
            match (self.ruled(&answer), header) {
                (Some(Header { kind: Kind::ADVANCE, slot, .. }), Some(Header { digest, .. })) => {
                    if std::mem::replace(&mut self.landmarks.base, slot) != slot {
                        driver.write(&self.tenant.advance(Link { slot, digest }))?;
                    }
                    continue;
                }
                (Some(Header { kind: Kind::ORDERED, slot, .. }), _) => {
                    self.landmarks.last = self.landmarks.last.max(slot);
                }
                _ => {}
            }
            expected.push(answer);
        }
        if let Some(switch) = self.software.node_mut::<switchbft::Switch>() {
            self.landmarks.last_no_op = switch.last_no_op();
        }
        Ok(expected)
    }

    /// What the chip sends for a frame and the fence. Copies of a multicast may follow the fence.
    fn in_chip(&self, bytes: &[u8], expected: usize) -> Result<Vec<Vec<u8>>, ControlError> {
        self.cable.send(bytes);
        self.cable.send(&self.fence);
        let mut received = Vec::new();
        while received.len() < expected || !received.contains(&self.fence) {
            match self.cable.receive(PATIENCE)? {
                // The bound is for a chip that never stops sending.
                Some(frame) if received.len() <= expected + REPLICAS => received.push(frame),
                _ => break,
            }
        }
        Ok(received)
    }

    /// Each switch has its own clock, so the first stamp that the chip gives a slot is believed.
    fn compare(
        &mut self,
        sent: &[u8],
        mut chip: Vec<Vec<u8>>,
        expected: Vec<Vec<u8>>,
    ) -> Option<Difference> {
        let group = self.tenant.group().clone();
        let is_ordered = |header: &Header| header.kind == Kind::ORDERED;
        let stamp = chip.iter().find_map(|frame| self.ruled(frame).filter(is_ordered));
        let mut software = Vec::new();
        for mut bytes in expected {
            if let (Some(header), Some(stamp)) = (self.ruled(&bytes).filter(is_ordered), stamp) {
                let time = *self.stamps.entry(header.time.0).or_insert(stamp.time);
                bytes = frame(&group, &Header { time, ..header }, &bytes[HEADER_BYTES..]);
            }
            match chip.iter().position(|frame| *frame == bytes) {
                Some(index) => drop(chip.swap_remove(index)),
                None => software.push(bytes),
            }
        }
        let all = |frames: &[Vec<u8>]| frames.iter().map(|it| describe(it, &group)).collect();
        (!chip.is_empty() || !software.is_empty()).then(|| Difference {
            sent: describe(sent, &group),
            chip: all(&chip),
            software: all(&software),
        })
    }

    /// The header of a frame that has passed a protocol's rules, so that its kind means something.
    fn ruled(&self, bytes: &[u8]) -> Option<Header> {
        let frame = Frame::parse(bytes, self.tenant.group()).ok();
        frame.filter(|_| self.mode != Mode::Forwarder).map(|frame| frame.header)
    }
}

fn describe(bytes: &[u8], group: &Group) -> String {
    match Frame::parse(bytes, group) {
        Ok(Frame { header, body, .. }) => format!("{header:?} with a body of {} bytes", body.len()),
        Err(reason) => {
            let start = bytes.iter().take(HEADER_BYTES).map(|byte| format!("{byte:02x}"));
            format!("{} bytes ({reason:?}) that start {}", bytes.len(), start.collect::<String>())
        }
    }
}
