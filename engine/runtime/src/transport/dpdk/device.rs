//! A [`Device`] as text. Names end up among a driver's arguments, so only plain ones pass.

use std::fmt;
use std::str::FromStr;

use super::{Device, DpdkError};

const AF_PACKET: &str = "af_packet:";

/// Takes `0000:17:00.0`, `17:00.0` or `af_packet:NAME`.
impl FromStr for Device {
    type Err = DpdkError;

    fn from_str(text: &str) -> Result<Self, DpdkError> {
        match text.strip_prefix(AF_PACKET) {
            Some(name) => Self::AfPacket(name.to_owned()).canonical(),
            None => Self::Pci(text.to_owned()).canonical(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci(address) => f.write_str(address),
            Self::AfPacket(name) => write!(f, "{AF_PACKET}{name}"),
        }
    }
}

impl Device {
    /// The device as the kernel and DPDK spell it, if its name is valid.
    pub(super) fn canonical(&self) -> Result<Self, DpdkError> {
        match self {
            Self::Pci(address) => pci_address(address).map(Self::Pci).ok_or_else(|| {
                DpdkError::Plan(format!(
                    "{address:?} is not a device: give a PCI address such as 0000:17:00.0 \
                     (`lspci -D` lists them), or af_packet:NAME for a kernel interface"
                ))
            }),
            Self::AfPacket(name) if is_interface(name) => Ok(self.clone()),
            Self::AfPacket(name) => Err(DpdkError::Plan(format!(
                "{name:?} is not an interface name: give 1 to 15 letters, digits, `.`, `_` or `-`"
            ))),
        }
    }
}

fn pci_address(text: &str) -> Option<String> {
    let hex = |digits: &str, max: u32| {
        // `from_str_radix` alone would take a sign.
        let plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u32::from_str_radix(digits, 16).ok().filter(|&value| plain && value <= max)
    };
    let (rest, function) = text.rsplit_once('.')?;
    let (rest, slot) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (domain, bus) = (hex(domain, u32::MAX)?, hex(bus, 0xff)?);
    Some(format!("{domain:04x}:{bus:02x}:{:02x}.{:x}", hex(slot, 0x1f)?, hex(function, 7)?))
}

fn is_interface(name: &str) -> bool {
    (1..=15).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
