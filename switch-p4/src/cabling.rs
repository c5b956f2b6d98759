//! From a `cluster.toml` to a group's place on the chip.

use chelate::config::{Attachment, Config, FrontPort};
use chelate_core::Secret;
use chelate_protocols::{Blueprint, Protocol, Registry, Settings, SettingsError};

use crate::{Address, Mode, Port, Station, Tenant, Unfit};

/// Why the program cannot serve a config.
#[derive(Debug, thiserror::Error)]
pub enum Unsuited {
    /// A setting cannot work on any switch.
    #[error(transparent)]
    Setting(#[from] SettingsError),
    /// The group does not fit the chip.
    #[error(transparent)]
    Unfit(#[from] Unfit),
}

/// A config that the program can serve, as far as that shows without asking a switch.
pub struct Cabling {
    config: Config,
    blueprint: Blueprint,
    mode: Mode,
}

impl Cabling {
    /// Checks all but the pipes, which only a switch knows.
    pub fn new(config: Config, registry: &Registry) -> Result<Self, Unsuited> {
        let protocol = registry.find(&config.protocol)?;
        let mode = Mode::of(&protocol).ok_or_else(|| {
            let problem = format!("the chip has no rules for {}; choose another", protocol.name);
            SettingsError::new("protocol", problem)
        })?;
        let blueprint = keyless(protocol, &config.settings())?;
        let cabling = Self { config, blueprint, mode };
        cabling.tenant(|_| Port(0))?;
        Ok(cabling)
    }

    /// The config.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The group. Its keys are no secret, so it is only for making the controller, which has none.
    pub fn blueprint(&self) -> &Blueprint {
        &self.blueprint
    }

    /// What the switch does for the group.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The group in the chip's first place, on a switch whose front panel has these device ports.
    pub fn tenant(&self, device_port: impl Fn(FrontPort) -> Port) -> Result<Tenant, Unfit> {
        let station = |Attachment { node, mac, address, port }| Station {
            node,
            port: device_port(port.name),
            address: Address { mac: mac.into_array(), socket: address },
        };
        let (tofino, group) = (&self.config.tofino, self.blueprint.group().clone());
        let switch = Address { mac: tofino.mac.into_array(), socket: tofino.address };
        Tenant::new(0, self.mode, group, switch, self.config.attachments().map(station).collect())
    }
}

/// A cabled group, for nodes that neither make nor check a MAC.
pub(crate) fn keyless(protocol: Protocol, settings: &Settings) -> Result<Blueprint, SettingsError> {
    Blueprint::new(protocol, settings, Config::MEDIUM, Secret([0; 32]))
}
