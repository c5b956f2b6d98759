//! Frames as kernel UDP datagrams.
//!
//! A turn's frames of one length for one neighbour go to the kernel in one call (GSO), and come
//! out in one (GRO). An address proves nothing, so a group on UDP puts a MAC on every frame.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::rc::Rc;

use chelate_core::{NodeId, Wire};
use quinn_udp::{RecvMeta, UdpSocketState};

use super::train::Train;
use super::{Doorbell, Losses, Port, Receive, Take, Transmit};

/// The largest UDP payload, which also bounds a run of segments.
const MOST_BYTES: usize = 65_507;
/// How many runs one call receives.
const READS: usize = 8;
/// The most runs that wait for the kernel. Frames beyond them are lost.
const MOST_RUNS: usize = 4096;
/// The kernel grants at most `net.core.rmem_max` and `wmem_max` of this.
const SOCKET_BUFFER_BYTES: usize = 16 << 20;

/// A socket could not be set up.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on UDP {address}: {cause}; {}", cure(.cause))]
pub struct BindError {
    address: SocketAddr,
    cause: io::Error,
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::AddrInUse => "stop the program that has this port, or choose another port",
        ErrorKind::PermissionDenied => "choose a port from 1024 up",
        ErrorKind::AddrNotAvailable => {
            "choose an address of this machine, on an interface that is up"
        }
        _ => "check the limit on open files (ulimit -n)",
    }
}

/// One node's bound socket.
pub struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
    address: SocketAddr,
}

impl Socket {
    /// Binds an address. Port 0 takes any that is free.
    pub fn bind(address: SocketAddr) -> Result<Self, BindError> {
        let bind = || {
            let socket = UdpSocket::bind(address)?;
            let state = UdpSocketState::new((&socket).into())?;
            state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
            state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
            Ok(Self { address: socket.local_addr()?, socket, state })
        };
        bind().map_err(|cause| BindError { address, cause })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The node's port, given where its neighbours listen. Without `offload`, every frame takes a
    /// call of its own.
    pub fn into_port(self, neighbours: &[(NodeId, SocketAddr)], offload: bool) -> Port {
        let mut links = Vec::new();
        for &(node, address) in neighbours {
            links.resize_with(links.len().max(node.index() + 1), || None);
            links[node.index()] = Some(Link { address, open: None });
        }
        let socket = Rc::new(self);
        let reader = Reader {
            socket: socket.clone(),
            buffers: vec![0; READS * MOST_BYTES],
            runs: [RecvMeta::default(); READS],
            unread: 0..0,
            offset: 0,
        };
        let writer = Writer { socket, offload, links, runs: Vec::new(), queued: 0, unsent: 0 };
        Port { rx: Box::new(reader), tx: Box::new(writer) }
    }
}

struct Reader {
    socket: Rc<Socket>,
    buffers: Vec<u8>,
    runs: [RecvMeta; READS],
    unread: std::ops::Range<usize>,
    offset: usize,
}

impl Reader {
    /// Returns whether the kernel may have more.
    fn refill(&mut self) -> bool {
        let mut buffers = self.buffers.chunks_mut(MOST_BYTES);
        let mut slices: [_; READS] =
            std::array::from_fn(|_| IoSliceMut::new(buffers.next().unwrap_or_default()));
        // Every error here is passing: nothing to read, or the news that a neighbour is down.
        let count = self
            .socket
            .state
            .recv((&self.socket.socket).into(), &mut slices, &mut self.runs)
            .unwrap_or(0);
        self.unread = 0..count;
        count == READS
    }
}

impl Receive for Reader {
    fn receive(&mut self, take: &mut Take<'_>) {
        let mut may_have_more = true;
        loop {
            while let Some(index) = self.unread.clone().next() {
                let RecvMeta { len, stride, .. } = self.runs[index];
                let rest = &self.buffers[index * MOST_BYTES..][self.offset..len.min(MOST_BYTES)];
                let frame = &rest[..rest.len().min(stride.max(1))];
                self.offset += frame.len();
                if frame.len() == rest.len() {
                    (self.unread.start, self.offset) = (index + 1, 0);
                }
                if take(None, frame).is_break() {
                    return;
                }
            }
            if !may_have_more {
                return;
            }
            may_have_more = self.refill();
        }
    }

    fn doorbell(&self) -> Doorbell<'_> {
        if self.unread.is_empty() {
            Doorbell::Readable(self.socket.socket.as_fd())
        } else {
            Doorbell::Ringing
        }
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }
}

struct Link {
    address: SocketAddr,
    /// The run that the next frame may join.
    open: Option<usize>,
}

/// Frames of one length for one neighbour. The last may be shorter.
struct Run {
    hop: NodeId,
    segment: usize,
    frames: usize,
    train: Train,
}

impl Run {
    fn takes(&self, len: usize, most_frames: usize) -> bool {
        let is_even = self.train.len() == self.frames * self.segment;
        is_even
            && len <= self.segment
            && self.frames < most_frames
            && self.train.len() + len <= MOST_BYTES
    }
}

struct Writer {
    socket: Rc<Socket>,
    offload: bool,
    links: Vec<Option<Link>>,
    /// The first `queued` wait for the kernel, and the rest are spare.
    runs: Vec<Run>,
    queued: usize,
    unsent: u64,
}

impl Writer {
    fn run_for(&mut self, hop: NodeId, len: usize) -> Option<usize> {
        let link = self.links.get_mut(hop.index())?.as_mut()?;
        let most_frames = if self.offload { self.socket.state.max_gso_segments() } else { 1 };
        if link.open.is_none_or(|open| !self.runs[open].takes(len, most_frames)) {
            if self.queued == MOST_RUNS {
                return None;
            }
            if self.queued == self.runs.len() {
                self.runs.push(Run { hop, segment: 0, frames: 0, train: Train::default() });
            }
            let run = &mut self.runs[self.queued];
            (run.hop, run.segment, run.frames) = (hop, len, 0);
            run.train.clear();
            link.open = Some(self.queued);
            self.queued += 1;
        }
        link.open
    }
}

impl Wire for Writer {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        let index = self.run_for(hop, len);
        self.unsent += u64::from(index.is_none());
        let run = &mut self.runs[index?];
        run.frames += 1;
        Some(run.train.extend(len))
    }
}

impl Transmit for Writer {
    fn flush(&mut self) -> bool {
        let mut sent = 0;
        let mut is_blocked = false;
        for run in &self.runs[..self.queued] {
            let link = self.links[run.hop.index()].as_mut().expect("a run has a link");
            link.open = None;
            if is_blocked {
                continue;
            }
            let transmit = quinn_udp::Transmit {
                destination: link.address,
                ecn: None,
                contents: run.train.bytes(),
                segment_size: (run.frames > 1).then_some(run.segment),
                src_ip: None,
            };
            match self.socket.state.try_send((&self.socket.socket).into(), &transmit) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => is_blocked = true,
                Err(_) => self.unsent += run.frames as u64,
                Ok(()) => {}
            }
            sent += usize::from(!is_blocked);
        }
        self.runs[..self.queued].rotate_left(sent);
        self.queued -= sent;
        is_blocked
    }

    fn losses(&self) -> Losses {
        Losses { unsent: self.unsent, ..Losses::default() }
    }
}
