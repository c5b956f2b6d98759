//! What the kernel says of an interface, which the af_packet driver does not pass on.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{io, mem};

/// A kernel interface in this thread's network namespace.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    /// Its MTU, in bytes.
    pub mtu: usize,
    /// Whether it has been set up.
    pub up: bool,
}

impl Interface {
    /// Looks it up through a packet socket that receives nothing. The error's kind is
    /// `PermissionDenied` if this process may not open one, and `NotFound` for an unknown name.
    pub fn find(name: &str) -> io::Result<Self> {
        if name.len() >= libc::IFNAMSIZ || name.contains('\0') {
            return Err(io::ErrorKind::NotFound.into());
        }
        // SAFETY: it takes no pointer.
        let fd = unsafe { libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is open, and nothing else owns it.
        let socket = unsafe { OwnedFd::from_raw_fd(fd) };

        let ask = |question| {
            // SAFETY: zeros are a valid `ifreq`.
            let mut request: libc::ifreq = unsafe { mem::zeroed() };
            for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
                *to = from as libc::c_char;
            }
            // SAFETY: both questions below take an `ifreq`, and its name ends in a NUL.
            if unsafe { libc::ioctl(socket.as_raw_fd(), question, &mut request) } == 0 {
                return Ok(request.ifr_ifru);
            }
            match io::Error::last_os_error() {
                error if error.raw_os_error() == Some(libc::ENODEV) => {
                    Err(io::ErrorKind::NotFound.into())
                }
                error => Err(error),
            }
        };
        let (mtu, flags) = (ask(libc::SIOCGIFMTU)?, ask(libc::SIOCGIFFLAGS)?);
        // SAFETY: these are the members that the two questions fill in.
        let (mtu, flags) = unsafe { (mtu.ifru_mtu, flags.ifru_flags) };
        Ok(Self { mtu: mtu as usize, up: i32::from(flags) & libc::IFF_UP != 0 })
    }
}
