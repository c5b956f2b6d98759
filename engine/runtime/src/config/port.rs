//! A port on the switch's front panel.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// A port of the switch, and how its link is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"{ name = "1/0", speed = "100G", fec = "rs" }"#)]
pub struct SwitchPort {
    /// Which port it is.
    #[serde(deserialize_with = "super::parsed")]
    pub name: FrontPort,
    /// Its speed.
    pub speed: Speed,
    /// Its forward error correction, which must be the same as the NIC's.
    pub fec: Fec,
    /// Whether it negotiates with the NIC, or `None` to leave that to the switch's driver.
    pub autonegotiation: Option<bool>,
}

/// A cage on the front panel and a channel in it, written as `1/0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrontPort {
    /// The cage, as the panel numbers it.
    pub cage: u16,
    /// The channel, which is 0 unless the cage is broken out.
    pub channel: u8,
}

impl FromStr for FrontPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/');
        parts
            .and_then(|(cage, channel)| {
                Some(Self { cage: cage.parse().ok()?, channel: channel.parse().ok()? })
            })
            .ok_or("use the front panel's cage and channel, such as 1/0")
    }
}

impl fmt::Display for FrontPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.cage, self.channel)
    }
}

/// A link's speed. Its value is in Gb/s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Speed {
    /// 10 Gb/s.
    #[serde(rename = "10G")]
    G10 = 10,
    /// 25 Gb/s.
    #[serde(rename = "25G")]
    G25 = 25,
    /// 40 Gb/s.
    #[serde(rename = "40G")]
    G40 = 40,
    /// 50 Gb/s.
    #[serde(rename = "50G")]
    G50 = 50,
    /// 100 Gb/s.
    #[serde(rename = "100G")]
    G100 = 100,
    /// 200 Gb/s, on Tofino 2.
    #[serde(rename = "200G")]
    G200 = 200,
    /// 400 Gb/s, on Tofino 2.
    #[serde(rename = "400G")]
    G400 = 400,
}

/// A link's forward error correction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fec {
    /// None.
    None,
    /// Fire code, also called BASE-R.
    Fc,
    /// Reed-Solomon.
    Rs,
}
