//! Ethernet, IPv4 and UDP around a frame, and ARP.

use std::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The bytes of an Ethernet header, which the MTU does not count.
pub const ETHERNET_BYTES: usize = size_of::<Ethernet>();
/// The bytes in front of a frame.
pub const HEADER_BYTES: usize = size_of::<Headers>();
/// The bytes of an ARP packet, padded to Ethernet's minimum.
pub const ARP_BYTES: usize = 60;

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const UDP: u8 = 17;
const VERSION_4_NO_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
/// Ethernet and IPv4, and the lengths of their addresses.
const ARP_KIND: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ARP_REQUEST: u16 = 1;
const ARP_REPLY: u16 = 2;

/// An Ethernet address.
pub type Mac = [u8; 6];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ethernet {
    to: Mac,
    from: Mac,
    kind: U16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv4 {
    version: u8,
    service: u8,
    len: U16,
    id: U16,
    fragment: U16,
    time_to_live: u8,
    protocol: u8,
    checksum: U16,
    from: [u8; 4],
    to: [u8; 4],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Udp {
    from: U16,
    to: U16,
    len: U16,
    checksum: U16,
}

/// All that precedes a frame.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Headers {
    ethernet: Ethernet,
    ip: Ipv4,
    udp: Udp,
}

impl Headers {
    /// Sets the two fields that a [`Template`] on a shared port cannot know in advance.
    #[inline]
    pub fn address(&mut self, from_port: u16, to: Mac) {
        self.udp.from.set(from_port);
        self.ethernet.to = to;
    }
}

/// Sets the Ethernet destination of a finished packet.
pub fn redirect(packet: &mut [u8], to: Mac) {
    packet[..size_of::<Mac>()].copy_from_slice(&to);
}

/// The largest frame that an MTU allows.
pub fn largest_frame(mtu: usize) -> usize {
    mtu + ETHERNET_BYTES - HEADER_BYTES
}

/// The headers for one neighbour, complete but for the lengths and the checksum.
#[derive(Clone, Copy)]
pub struct Template {
    headers: Headers,
    /// The sum of the IPv4 header, with a length and a checksum of zero.
    sum: u16,
}

impl Template {
    pub fn new(from: (Mac, SocketAddrV4), to: (Mac, SocketAddrV4)) -> Self {
        let ethernet = Ethernet { to: to.0, from: from.0, kind: IPV4.into() };
        let ip = Ipv4 {
            version: VERSION_4_NO_OPTIONS,
            service: 0,
            len: U16::ZERO,
            id: U16::ZERO,
            fragment: DONT_FRAGMENT.into(),
            time_to_live: 64,
            protocol: UDP,
            checksum: U16::ZERO,
            from: from.1.ip().octets(),
            to: to.1.ip().octets(),
        };
        let (from, to) = (from.1.port().into(), to.1.port().into());
        let udp = Udp { from, to, len: U16::ZERO, checksum: U16::ZERO };
        Self { headers: Headers { ethernet, ip, udp }, sum: ip.sum() }
    }

    /// Writes the headers at the start of `packet`, and returns them and the place of the frame.
    #[inline]
    pub fn wrap<'a>(&self, packet: &'a mut [u8]) -> (&'a mut Headers, &'a mut [u8]) {
        let ip_len = (packet.len() - ETHERNET_BYTES) as u16;
        let (headers, frame) = Headers::mut_from_prefix(packet).expect("room for the headers");
        *headers = self.headers;
        headers.ip.len.set(ip_len);
        headers.ip.checksum.set(!add(self.sum, ip_len));
        headers.udp.len.set(ip_len - size_of::<Ipv4>() as u16);
        (headers, frame)
    }
}

/// The destination port and the frame of a whole, well-formed UDP datagram for `ip`.
///
/// The UDP checksum is not read: we send none, and a kernel's is unfinished on a virtual link.
#[inline]
pub fn unwrap(packet: &[u8], ip: Ipv4Addr, largest_frame: usize) -> Option<(u16, &[u8])> {
    let (headers, rest) = Headers::ref_from_prefix(packet).ok()?;
    let udp_len = usize::from(headers.udp.len.get());
    // Ethernet pads a short packet, so the frame may end before the packet does.
    let frame = rest.get(..udp_len.checked_sub(size_of::<Udp>())?)?;
    let valid = headers.ethernet.kind == IPV4
        && headers.ip.version == VERSION_4_NO_OPTIONS
        && headers.ip.protocol == UDP
        && headers.ip.fragment.get() & !DONT_FRAGMENT == 0
        && headers.ip.to == ip.octets()
        && usize::from(headers.ip.len.get()) == size_of::<Ipv4>() + udp_len
        && headers.ip.sum() == u16::MAX
        && frame.len() <= largest_frame;
    valid.then_some((headers.udp.to.get(), frame))
}

impl Ipv4 {
    /// The one's-complement sum of the header. It can be taken in any byte order and word size.
    #[inline]
    fn sum(&self) -> u16 {
        let (words, _) = self.as_bytes().as_chunks();
        let sum: u64 = words.iter().map(|&word| u64::from(u32::from_ne_bytes(word))).sum();
        u16::from_be(add(add(sum as u16, (sum >> 16) as u16), (sum >> 32) as u16))
    }
}

/// One's-complement addition.
#[inline]
fn add(a: u16, b: u16) -> u16 {
    let (sum, carry) = a.overflowing_add(b);
    sum + u16::from(carry)
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ArpPacket {
    ethernet: Ethernet,
    kind: [u8; 6],
    operation: U16,
    sender_mac: Mac,
    sender_ip: [u8; 4],
    target_mac: Mac,
    target_ip: [u8; 4],
}

/// An ARP message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arp {
    /// Who sends it.
    pub sender: (Mac, Ipv4Addr),
    /// The address that is asked about, or the asker's in a reply.
    pub target: Ipv4Addr,
    /// Whom a reply goes to. A request has `None`.
    pub reply_to: Option<Mac>,
}

impl Arp {
    /// Reads a request or a reply whose sender has a unicast address.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (arp, _) = ArpPacket::ref_from_prefix(packet).ok()?;
        let reply_to = match arp.operation.get() {
            ARP_REQUEST => None,
            ARP_REPLY => Some(arp.target_mac),
            _ => return None,
        };
        let unicast = arp.sender_mac[0] & 1 == 0 && arp.sender_mac != [0; 6];
        let sender = (arp.sender_mac, arp.sender_ip.into());
        (arp.ethernet.kind == ARP && arp.kind == ARP_KIND && unicast).then_some(Self {
            sender,
            target: arp.target_ip.into(),
            reply_to,
        })
    }

    /// Fills a packet of [`ARP_BYTES`].
    pub fn write(&self, packet: &mut [u8]) {
        let (arp, padding) = ArpPacket::mut_from_prefix(packet).expect("room for the message");
        let to = self.reply_to.unwrap_or([0xff; 6]);
        *arp = ArpPacket {
            ethernet: Ethernet { to, from: self.sender.0, kind: ARP.into() },
            kind: ARP_KIND,
            operation: self.reply_to.map_or(ARP_REQUEST, |_| ARP_REPLY).into(),
            sender_mac: self.sender.0,
            sender_ip: self.sender.1.octets(),
            target_mac: self.reply_to.unwrap_or_default(),
            target_ip: self.target.octets(),
        };
        padding.fill(0);
    }
}

#[cfg(test)]
#[path = "packet_tests.rs"]
mod tests;
