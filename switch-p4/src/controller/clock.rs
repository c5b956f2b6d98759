//! Sets the chip's stamps to the controller's time.
//!
//! BF Runtime has no table with the chip's clock. So the controller keeps a NOPaxos group of its
//! own, whose client and replica are both itself, and has that stamp a request.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chelate_core::wire::{Frame, Header, Kind};
use chelate_core::{ClientId, Group, NodeId, Slot, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::{Settings, nopaxos};

use super::ControlError;
use super::cable::Cable;
use super::driver::Driver;
use crate::cabling::keyless;
use crate::conformance::frame;
use crate::{Match, Mode, Tenant, set_clock};

/// The number and the place of the clock's group.
pub const GROUP: u16 = 1;
/// How long a request may take to come back.
pub const WAIT: Duration = Duration::from_millis(100);

pub struct Clock {
    cable: Cable,
    tenant: Tenant,
    /// The requests sent, which tells an answer from a late one.
    asked: u16,
}

impl Clock {
    /// Sets the clock's group up, on a socket of its own beside `cable`.
    pub fn new(driver: &mut Driver, cable: &Cable) -> Result<Self, ControlError> {
        let cable = cable.another()?;
        let blueprint =
            keyless(nopaxos::PROTOCOL, &Settings::default()).expect("the defaults work");
        let group = Arc::new(Group { number: GROUP, ..Group::clone(blueprint.group()) });
        let stations = [NodeId(0), ClientId(0).into()].map(|node| cable.station(node));
        let tenant = cable.tenant(Mode::NoPaxos, group, stations.into());
        driver.write(&tenant.set_up(Link::default()))?;
        Ok(Self { cable, tenant, asked: 0 })
    }

    /// Tries once, and says whether the chip answered.
    pub fn set(&mut self, driver: &mut Driver) -> Result<bool, ControlError> {
        self.asked = self.asked.wrapping_add(1);
        let (group, request) = (self.tenant.group(), Header::new(Kind::REQUEST, Slot(0)));
        let (from, to) = (ClientId(0).into(), NodeId::SWITCH);
        self.cable.send(&frame(group, &Header { from, to, requests: self.asked, ..request }, &[]));
        while let Some(bytes) = self.cable.receive(WAIT)? {
            if let Ok(Frame { header, .. }) = Frame::parse(&bytes, group)
                && header.requests == self.asked
            {
                let wall = Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                driver.write(&set_clock(wall, reading(driver, header.time)))?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What the chip's 48-bit clock read when it made a stamp. The offsets of the clock's two halves
/// differ by whole turns of it, so either will do.
fn reading(driver: &Driver, stamp: Time) -> u64 {
    let mut entries = driver.entries().iter();
    let half = entries.find(|(key, _)| key.fields.get("half") == Some(&Match::Exact(0)));
    let offset = half.and_then(|(_, data)| data.get("offset")).map_or(0, |offset| offset << 32);
    stamp.0.wrapping_sub(offset) % (1 << 48)
}
