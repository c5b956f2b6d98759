//! The Ethernet addresses of the group's other hosts, and the packets that wait for one.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::Shared;
use crate::transport::dpdk::system::batch::Batch;
use crate::transport::dpdk::system::outbox::Outbox;
use crate::transport::dpdk::system::packet::{self, ARP_BYTES, Arp, Mac};

const RETRY: Duration = Duration::from_millis(50);
/// The requests that go unanswered before the held packets are dropped: a second's worth.
const REQUESTS: u32 = 20;

/// What a port knows of the other hosts. An answer may reach any loop, so they all share this.
pub struct Hosts {
    /// Sorted. Only the plan's hosts are here, so the network cannot make the table grow.
    ips: Vec<Ipv4Addr>,
    /// Zero until known.
    macs: Vec<AtomicU64>,
}

impl Hosts {
    pub fn new(ips: impl Iterator<Item = Ipv4Addr>) -> Self {
        let mut ips: Vec<_> = ips.collect();
        ips.sort_unstable();
        ips.dedup();
        Self { macs: ips.iter().map(|_| AtomicU64::new(0)).collect(), ips }
    }

    pub fn find(&self, ip: Ipv4Addr) -> Option<usize> {
        self.ips.binary_search(&ip).ok()
    }

    #[inline]
    fn mac(&self, host: usize) -> Option<Mac> {
        let bits = self.macs[host].load(Ordering::Relaxed);
        let [mac @ .., _, _] = bits.to_le_bytes();
        (bits != 0).then_some(mac)
    }

    fn learn(&self, host: usize, [a, b, c, d, e, f]: Mac) {
        self.macs[host].store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Ordering::Relaxed);
    }
}

/// One node's way to the other hosts.
pub struct Uplink {
    outbox: Outbox,
    /// For each host, the packets that wait for its address.
    held: Vec<Batch>,
    questions: Vec<Question>,
    /// Held packets that never left.
    pub unsent: u64,
}

/// A host that has packets held for it.
struct Question {
    host: usize,
    ask_at: Instant,
    asked: u32,
}

impl Uplink {
    pub fn new(shared: &Shared, outbox: Outbox) -> Self {
        let hosts = shared.hosts.ips.len();
        let held = (0..hosts).map(|_| Batch::default()).collect();
        Self { outbox, held, questions: Vec::with_capacity(hosts), unsent: 0 }
    }

    /// Queues a packet for `host`. Returns it with the Ethernet destination to write in it.
    #[inline]
    pub fn packet(&mut self, shared: &Shared, host: usize, len: usize) -> Option<(Mac, &mut [u8])> {
        let held = &mut self.held[host];
        if held.is_empty() {
            if let Some(mac) = shared.hosts.mac(host) {
                return Some((mac, self.outbox.packet(len)?));
            }
            self.questions.push(Question { host, ask_at: Instant::now(), asked: 0 });
        }
        Some((Mac::default(), held.push(len)?))
    }

    /// Sends what it can, and returns whether some packets still wait.
    #[inline]
    pub fn flush(&mut self, shared: &Shared) -> bool {
        if !self.questions.is_empty() {
            self.resolve(shared, Instant::now());
        }
        self.outbox.flush() || !self.questions.is_empty()
    }

    #[cold]
    fn resolve(&mut self, shared: &Shared, now: Instant) {
        self.questions.retain_mut(|question| {
            let held = &mut self.held[question.host];
            if let Some(mac) = shared.hosts.mac(question.host) {
                while let Some(waiting) = held.pop() {
                    let Some(packet) = self.outbox.packet(waiting.len()) else {
                        self.unsent += 1;
                        continue;
                    };
                    packet.copy_from_slice(waiting);
                    packet::redirect(packet, mac);
                }
            } else if now >= question.ask_at && question.asked == REQUESTS {
                self.unsent += held.len() as u64;
                held.clear();
            } else if now >= question.ask_at {
                question.ask_at = now + RETRY;
                question.asked += 1;
                send(&mut self.outbox, shared, shared.hosts.ips[question.host], None);
            }
            !held.is_empty()
        });
    }
}

/// Tells the network our address, in case it remembers another from an earlier run.
pub fn announce(outbox: &mut Outbox, shared: &Shared) {
    send(outbox, shared, shared.ip, None);
}

/// Learns from an ARP message and answers it. Returns whether it concerned this port.
pub fn on_message(outbox: &mut Outbox, shared: &Shared, arp: Arp) -> bool {
    let (mac, ip) = arp.sender;
    let host = shared.hosts.find(ip);
    if let Some(host) = host {
        shared.hosts.learn(host, mac);
    }
    let asks_us = arp.reply_to.is_none() && arp.target == shared.ip && mac != shared.mac;
    if asks_us {
        send(outbox, shared, ip, Some(mac));
    }
    asks_us || host.is_some()
}

/// Queues an ARP message if there is room. A lost one is asked for again.
fn send(outbox: &mut Outbox, shared: &Shared, target: Ipv4Addr, reply_to: Option<Mac>) {
    if let Some(packet) = outbox.packet(ARP_BYTES) {
        Arp { sender: (shared.mac, shared.ip), target, reply_to }.write(packet);
    }
}
