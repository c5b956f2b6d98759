//! Writing a node's frames to a pcap file, since tcpdump cannot see a ring or a DPDK port.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;

use chelate_core::{NodeId, Time, Wire};
use etherparse::PacketBuilder;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

use super::{Doorbell, Losses, Port, Receive, Take, Transmit};

/// A capture stops at this size, so that a node at full speed cannot fill the disk.
pub const MOST_CAPTURED_BYTES: usize = 256 << 20;

/// No other dissector of Wireshark's claims this port.
const UDP_PORT: u16 = 7777;
/// Stands for a neighbour that the link does not name.
const UNKNOWN: NodeId = NodeId(254);

/// A pcap file for one node. Its packets have made-up IPv4 and UDP headers, in which node `n` has
/// the address 198.18.(n / 256).(n % 256).
pub struct Capture {
    me: NodeId,
    file: File,
    /// What has not been written to the file yet.
    pending: Vec<u8>,
    packet: Vec<u8>,
    room: usize,
}

impl Capture {
    /// Creates the file, or empties it.
    pub fn create(path: &Path, me: NodeId) -> io::Result<Self> {
        let mut file = File::create(path)?;
        PcapWriter::with_header(&mut file, header()).map_err(io::Error::other)?;
        Ok(Self { me, file, pending: Vec::new(), packet: Vec::new(), room: MOST_CAPTURED_BYTES })
    }

    fn record(&mut self, from: NodeId, to: NodeId, frame: &[u8]) {
        if self.pending.len() >= self.room {
            return;
        }
        let address = |node: NodeId| [198, 18, node.0.to_be_bytes()[0], node.0.to_be_bytes()[1]];
        let headers = PacketBuilder::ipv4(address(from), address(to), 64).udp(UDP_PORT, UDP_PORT);
        self.packet.clear();
        headers.write(&mut self.packet, frame).expect("a frame fits a datagram");
        let packet =
            PcapPacket::new(crate::now() - Time(0), self.packet.len() as u32, &self.packet);
        let PcapHeader { ts_resolution, snaplen, .. } = header();
        let written =
            packet.write_to::<_, byteorder::BigEndian>(&mut self.pending, ts_resolution, snaplen);
        written.expect("a datagram is within the snap length");
    }

    /// Writes at the end of each turn, so that a node that is killed leaves a whole file.
    fn save(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        self.room = self.room.saturating_sub(self.pending.len());
        if let Err(cause) = self.file.write_all(&self.pending) {
            eprintln!("warning: the capture of {} has stopped: {cause}", self.me);
            self.room = 0;
        }
        self.pending.clear();
    }
}

fn header() -> PcapHeader {
    PcapHeader {
        datalink: DataLink::RAW,
        ts_resolution: pcap_file::TsResolution::NanoSecond,
        endianness: pcap_file::Endianness::Big,
        ..PcapHeader::default()
    }
}

impl Port {
    /// This port, also writing all that it receives and sends to a capture. The loop then waits for
    /// the file system, so this is for debugging and not for measuring.
    pub fn captured(self, capture: Capture) -> Self {
        let capture = Rc::new(RefCell::new(capture));
        Self {
            rx: Box::new(Received { rx: self.rx, capture: capture.clone() }),
            tx: Box::new(Sent { tx: self.tx, capture, hop: None, frame: Vec::new() }),
        }
    }
}

struct Received {
    rx: Box<dyn Receive>,
    capture: Rc<RefCell<Capture>>,
}

impl Receive for Received {
    fn receive(&mut self, take: &mut Take<'_>) {
        let me = self.capture.borrow().me;
        self.rx.receive(&mut |link, frame| {
            self.capture.borrow_mut().record(link.unwrap_or(UNKNOWN), me, frame);
            take(link, frame)
        });
    }

    fn doorbell(&self) -> Doorbell<'_> {
        self.rx.doorbell()
    }

    fn losses(&self) -> Losses {
        self.rx.losses()
    }
}

/// A frame is filled after it is queued, so each is passed on when the next call comes.
struct Sent {
    tx: Box<dyn Transmit>,
    capture: Rc<RefCell<Capture>>,
    hop: Option<NodeId>,
    frame: Vec<u8>,
}

impl Sent {
    fn pass_on(&mut self) {
        if let Some(hop) = self.hop.take()
            && let Some(out) = self.tx.frame(hop, self.frame.len())
        {
            out.copy_from_slice(&self.frame);
            let capture = &mut *self.capture.borrow_mut();
            capture.record(capture.me, hop, &self.frame);
        }
    }
}

impl Wire for Sent {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        self.pass_on();
        self.hop = Some(hop);
        self.frame.resize(len, 0);
        Some(&mut self.frame)
    }
}

impl Transmit for Sent {
    fn flush(&mut self) -> bool {
        self.pass_on();
        self.capture.borrow_mut().save();
        self.tx.flush()
    }

    fn losses(&self) -> Losses {
        self.tx.losses()
    }
}
