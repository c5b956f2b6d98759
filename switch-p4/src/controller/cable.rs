//! A kernel socket on the controller's cable.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use chelate_core::{Group, MTU_RANGE, NodeId};

use super::ControlError;
use crate::{Address, Mode, Station, Tenant};

/// A socket that hears only the switch's address.
pub struct Cable {
    socket: UdpSocket,
    /// The controller's station, with this socket's UDP port.
    end: Station,
    switch: Address,
}

impl Cable {
    /// Listens at a station's address. With UDP port 0, it takes any that is free.
    pub fn open(mut end: Station, switch: Address) -> Result<Self, ControlError> {
        let wanted = end.address.socket;
        let open = || -> io::Result<(UdpSocket, SocketAddr)> {
            let socket = UdpSocket::bind(wanted)?;
            socket.connect(switch.socket)?;
            let bound = socket.local_addr()?;
            Ok((socket, bound))
        };
        let (socket, bound) = open().map_err(|error| ControlError::Socket(wanted, error))?;
        end.address.socket.set_port(bound.port());
        Ok(Self { socket, end, switch })
    }

    /// Another socket on the same cable.
    pub fn another(&self) -> Result<Self, ControlError> {
        let socket = SocketAddrV4::new(*self.end.address.socket.ip(), 0);
        let address = Address { socket, ..self.end.address };
        Self::open(Station { address, ..self.end }, self.switch)
    }

    /// A node that listens on this socket.
    pub fn station(&self, node: NodeId) -> Station {
        Station { node, ..self.end }
    }

    /// A group of the controller's own, in the place of its number.
    pub fn tenant(&self, mode: Mode, group: Arc<Group>, stations: Vec<Station>) -> Tenant {
        let tenant = Tenant::new(group.number.into(), mode, group, self.switch, stations);
        tenant.expect("the controller's own groups fit")
    }

    /// Sends a frame. One that the kernel refuses is lost, like any other on a link that is down.
    pub fn send(&self, frame: &[u8]) {
        self.socket.send(frame).ok();
    }

    /// The next frame, unless none comes within `wait`, which may be zero.
    pub fn receive(&self, wait: Duration) -> Result<Option<Vec<u8>>, ControlError> {
        let mut buffer = [0; *MTU_RANGE.end()];
        let mut receive = || {
            self.socket.set_nonblocking(wait.is_zero())?;
            self.socket.set_read_timeout(Some(wait).filter(|wait| !wait.is_zero()))?;
            self.socket.recv(&mut buffer)
        };
        match receive() {
            Ok(length) => Ok(Some(buffer[..length].into())),
            Err(error) if is_passing(error.kind()) => Ok(None),
            Err(error) => Err(ControlError::Socket(self.end.address.socket, error)),
        }
    }
}

fn is_passing(kind: ErrorKind) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, Interrupted, WouldBlock};
    matches!(kind, WouldBlock | Interrupted | ConnectionRefused | HostUnreachable)
}
