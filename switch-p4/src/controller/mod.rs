//! The controller of a Tofino. Its decisions are made by the protocol's own controller node, the
//! one that controls the software switch; this module carries them out over BF Runtime.

mod cable;
mod check;
mod clock;
mod driver;
mod error;
mod records;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chelate::config::FrontPort;
use chelate::now;
use chelate_core::wire::{Flags, Frame, Header, Kind};
use chelate_core::{Counters, Digest, Endpoint, NodeId, Slot};
use chelate_protocols::ledger::Link;
use serde::Serialize;

use self::cable::Cable;
pub use self::check::{Difference, Round};
use self::clock::Clock;
use self::driver::{Data, Driver, Key, keyed};
pub use self::error::ControlError;
use self::records::Records;
use crate::conformance::{Outbox, frame};
use crate::{Cabling, Match, Mode, Port, STEPS, Tenant, Write};

const STEP_COUNTER: &str = "pipe.Ingress.steps";
const LOSS_COUNTER: &str = "pipe.Egress.lost";
/// How long a port that has just been enabled may take to get its link.
const LINK_PATIENCE: Duration = Duration::from_secs(30);
/// How often the clock is set. A setting holds for 39 hours.
const CLOCK_INTERVAL: Duration = Duration::from_secs(3600);
/// How soon it is tried again when the chip did not answer.
const CLOCK_RETRY: Duration = Duration::from_secs(10);
/// The longest that a request to stop waits.
const TICK: Duration = Duration::from_millis(100);
/// The most frames in a turn.
const BURST: usize = 1024;

/// A switch that has been reached and not yet changed.
pub struct Switch<'a> {
    cabling: &'a Cabling,
    stop: &'a AtomicBool,
    driver: Driver,
    ports: BTreeMap<FrontPort, Port>,
    tenant: Tenant,
    cable: Cable,
}

/// A switch that serves the config's group.
pub struct Controller<'a> {
    switch: Switch<'a>,
    clock: Clock,
    records: Records,
    /// The checkpoint that the window starts after.
    base: Slot,
    resumed: bool,
}

/// What the switch and its controller have counted.
#[derive(Clone, Debug, Serialize)]
pub struct Counts {
    /// The checkpoint that the window starts after.
    pub base: Slot,
    /// The frames that the chip has taken since the group started, by what they came to.
    pub steps: BTreeMap<&'static str, u64>,
    /// The copies that it has lost on purpose, by port.
    pub lost: BTreeMap<String, u64>,
    /// The counters of the protocol's controller, if it has one, since this process started.
    pub controller: Option<Counters>,
}

impl<'a> Switch<'a> {
    /// Connects, and checks the cabling against the switch's pipes. All later work ends soon after
    /// `stop` is set.
    pub fn connect(cabling: &'a Cabling, stop: &'a AtomicBool) -> Result<Self, ControlError> {
        let config = cabling.config();
        let driver = Driver::connect(config.tofino.grpc)?;
        let mut ports = BTreeMap::from_iter(config.attachments().map(|it| (it.port.name, Port(0))));
        for (&name, port) in &mut ports {
            *port = driver.device_port(name)?;
        }
        let tenant = cabling.tenant(|name| ports[&name])?;
        let own = tenant.stations().iter().find(|station| station.node == NodeId::CONTROLLER);
        let cable = Cable::open(*own.expect("a config has a controller"), tenant.switch())?;
        Ok(Self { cabling, stop, driver, ports, tenant, cable })
    }

    /// Takes the group over if the switch holds it, and otherwise starts it afresh.
    ///
    /// Without `reset`, it wipes no group, and starts no epoch that the records beside the file
    /// `config` say was started before.
    /// `reset` is the operator's word that no node of either is running.
    pub fn start(mut self, config: &Path, reset: bool) -> Result<Controller<'a>, ControlError> {
        let records = Records::beside(config);
        let group = self.tenant.group().clone();
        // A forwarder has no state to lose.
        let has_state = self.cabling.mode() != Mode::Forwarder;
        let checkpoint = if reset || !self.is_occupied() {
            if has_state && !reset && records.was_started(&group)? {
                return Err(ControlError::StateLost(group.epoch.0));
            }
            self.driver.clear()?;
            None
        } else {
            let other = ControlError::Occupied("with other settings or cabling than the config's");
            Some(self.checkpoint().ok_or(other)?)
        };

        self.enable_ports()?;
        let clock = self.set_clock()?;
        self.driver.write(&[self.tenant.set_loss(self.cabling.config().tofino.loss)])?;
        if has_state {
            records.start(&group)?;
        }
        if has_state && checkpoint.is_none() {
            records.keep_snapshot(&[])?;
        }
        if let Some(checkpoint) = checkpoint {
            // The last controller may have ended between the two writes.
            self.driver.write(&self.tenant.advance(checkpoint))?;
        } else {
            self.driver.zero(STEP_COUNTER, 0..STEPS.len())?;
            self.driver.zero(LOSS_COUNTER, self.ports.values().map(|port| port.0.into()))?;
            self.driver.write(&self.tenant.set_up(Link::default()))?;
        }
        let base = checkpoint.unwrap_or_default().slot;
        Ok(Controller { switch: self, clock, records, base, resumed: checkpoint.is_some() })
    }

    /// Whether the chip lets in any group's frames but the clock's.
    fn is_occupied(&self) -> bool {
        let mut keys = self.driver.entries().keys();
        keys.any(|key| key.table == "pipe.Ingress.groups" && !is_of(key, clock::GROUP))
    }

    /// The group's last checkpoint, if the switch holds the group just as the config describes it.
    fn checkpoint(&self) -> Option<Link> {
        let number = self.tenant.group().number;
        let held = self.driver.entries().iter().filter(|(key, _)| is_of(key, number));
        let data = |table| held.clone().find(|(key, _)| key.table == table).map(|(_, data)| data);
        let (pointer, window) = (data("pipe.Ingress.checkpoint")?, data("pipe.Ingress.window")?);
        let slot = |data: &Data, name| {
            let half = |half| data.get(&format!("{name}_{half}"));
            Some(Slot(half("hi")? << 32 | half("lo")?))
        };
        let mut digest = Digest::default();
        for (index, word) in digest.0.as_chunks_mut().0.iter_mut().enumerate() {
            *word = (*pointer.get(&format!("word_{index}"))? as u32).to_be_bytes();
        }

        let writes = self.tenant.set_up(Link { slot: slot(window, "base")?, digest });
        let wanted = writes.iter().filter_map(|write| match write {
            Write::Entry(entry) => Some(keyed(entry)),
            _ => None,
        });
        let is_fixed = |(key, _): &(Key, Data)| {
            is_of(key, number)
                && !["pipe.Ingress.checkpoint", "pipe.Egress.loss"].contains(&key.table)
        };
        let held = held.clone().map(|(key, data)| (key.clone(), data.clone()));
        let is_same =
            BTreeMap::from_iter(held.filter(is_fixed)) == wanted.filter(is_fixed).collect();
        is_same.then_some(Link { slot: slot(pointer, "slot")?, digest })
    }

    fn enable_ports(&self) -> Result<(), ControlError> {
        let attachments = self.cabling.config().attachments();
        let ports = BTreeMap::from_iter(attachments.map(|it| (it.port.name, it.port)));
        ports.iter().try_for_each(|(name, wanted)| self.driver.enable(self.ports[name], wanted))
    }

    /// Sets the clock, which also waits for the controller's link.
    fn set_clock(&mut self) -> Result<Clock, ControlError> {
        let (mut clock, started) = (Clock::new(&mut self.driver, &self.cable)?, Instant::now());
        while !clock.set(&mut self.driver)? {
            self.go_on()?;
            if started.elapsed() > LINK_PATIENCE {
                return Err(ControlError::Silent(self.cabling.config().controller.port.name));
            }
        }
        Ok(clock)
    }

    fn go_on(&self) -> Result<(), ControlError> {
        if self.stop.load(Ordering::Relaxed) { Err(ControlError::Interrupted) } else { Ok(()) }
    }
}

impl Controller<'_> {
    /// The checkpoint that the window starts after, if the group was taken over and not started.
    pub fn resumed(&self) -> Option<Slot> {
        self.resumed.then_some(self.base)
    }

    /// Controls the group until it is told to stop, and leaves it in the switch.
    pub fn run(mut self) -> Result<Counts, ControlError> {
        let mut node = self.switch.cabling.blueprint().controller(Duration::ZERO);
        if let Some(node) = &mut node {
            self.remind(node)?;
        }
        let mut clock_due = Instant::now() + CLOCK_INTERVAL;
        while self.switch.go_on().is_ok() {
            match &mut node {
                Some(node) => self.turn(node)?,
                None => std::thread::sleep(TICK),
            }
            if Instant::now() >= clock_due {
                let is_set = self.clock.set(&mut self.switch.driver)?;
                clock_due = Instant::now() + if is_set { CLOCK_INTERVAL } else { CLOCK_RETRY };
            }
        }
        let Switch { driver, ports, .. } = &self.switch;
        let steps = driver.count(STEP_COUNTER, &Vec::from_iter(0..STEPS.len()))?;
        let cells: Vec<usize> = ports.values().map(|port| port.0.into()).collect();
        let lost = driver.count(LOSS_COUNTER, &cells)?;
        Ok(Counts {
            base: self.base,
            steps: STEPS.into_iter().zip(steps).collect(),
            lost: ports.keys().map(FrontPort::to_string).zip(lost).collect(),
            controller: node.map(|node| node.counters().clone()),
        })
    }

    /// Tells the node of the snapshot that was stable before a restart, as the replicas once did.
    /// Those that have trimmed their logs behind it may be too few to attest it again.
    fn remind(&self, node: &mut Endpoint) -> Result<(), ControlError> {
        let Ok(stable) =
            Frame::parse(&self.records.snapshot()?, node.group()).map(|frame| frame.header)
        else {
            return Ok(());
        };
        for replica in node.group().replicas() {
            let claim = Header {
                kind: Kind::ATTEST,
                from: replica.into(),
                to: NodeId::CONTROLLER,
                ..stable
            };
            tell(node, &claim);
        }
        Ok(())
    }

    /// Takes all frames that wait before the node decides, so that a slow write is followed by one
    /// advance to the latest checkpoint.
    fn turn(&mut self, node: &mut Endpoint) -> Result<(), ControlError> {
        let mut outbox = Outbox::default();
        let mut wait = TICK.min(node.wake() - now());
        for _ in 0..BURST {
            let Some(bytes) = self.switch.cable.receive(wait)? else { break };
            node.receive(Some(NodeId::SWITCH), &bytes, now(), &mut outbox);
            wait = Duration::ZERO;
        }
        node.turn(now(), &mut outbox);
        // Replicas stop attesting what they hear is stable, so it must last before they hear it.
        let mut frames = Vec::new();
        for (_, bytes) in outbox.0 {
            match Frame::parse(&bytes, node.group()).map(|frame| frame.header) {
                Ok(Header { kind: Kind::ADVANCE, slot, digest, .. }) => {
                    self.advance(Link { slot, digest })?;
                    let echo = Header::new(Kind::ADVANCE, self.base);
                    tell(node, &Header { from: NodeId::SWITCH, to: NodeId::CONTROLLER, ..echo });
                    continue;
                }
                Ok(Header { to: NodeId::REPLICAS, flags: Flags::SNAPSHOT, .. }) => {
                    self.records.keep_snapshot(&bytes)?
                }
                _ => {}
            }
            frames.push(bytes);
        }
        frames.iter().for_each(|bytes| self.switch.cable.send(bytes));
        Ok(())
    }

    /// An honest replica has attested the checkpoint, so its slot has been given out, and no
    /// register need be read.
    fn advance(&mut self, checkpoint: Link) -> Result<(), ControlError> {
        let Switch { driver, tenant, .. } = &mut self.switch;
        let end = self.base + tenant.group().limits.window_slots;
        if (self.base + 1..=end).contains(&checkpoint.slot) {
            driver.write(&tenant.advance(checkpoint))?;
            self.base = checkpoint.slot;
        }
        Ok(())
    }
}

/// The node only notes what it is told here, and sends nothing until its next turn.
fn tell(node: &mut Endpoint, header: &Header) {
    let bytes = frame(node.group(), header, &[]);
    node.receive(Some(NodeId::SWITCH), &bytes, now(), &mut Outbox::default());
}

fn is_of(key: &Key, group: u16) -> bool {
    key.fields.get("hdr.frame.group") == Some(&Match::Exact(group.into()))
}
