//! Ethernet devices, from attaching one to handing out its queues.

use std::ffi::CString;
use std::net::SocketAddrV4;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Eal, Error, Pool, Queue, sys};

/// A device, and what its driver needs to know.
#[derive(Clone, Copy, Debug)]
pub enum Driver<'a> {
    /// The NIC that [`Memory::Huge`](crate::Memory::Huge) named.
    Pci {
        /// Its full address, in lower case.
        address: &'a str,
        /// The largest IP packet, in bytes.
        mtu: u16,
        /// The size of each ring. Vector paths need a power of two.
        descriptors: u16,
    },
    /// A kernel interface, through packet sockets. Its MTU is left as it is.
    AfPacket {
        /// Its name.
        interface: &'a str,
        /// How many queue pairs it will have.
        queues: usize,
        /// The largest IP packet, in bytes.
        mtu: u16,
        /// The size of each ring, which counts as locked memory.
        descriptors: u16,
    },
    /// One end of a shared-memory link, in copy mode. Each end trusts the other with its memory.
    Memif {
        /// Which end.
        role: MemifRole,
        /// Where the server listens, from the moment it is attached.
        socket: &'a Path,
        /// The link comes up only between ends with the same id.
        id: u32,
        /// The size of a ring's slot. A larger packet is corrupted when the ring fills.
        slot_bytes: u16,
        /// The base-2 logarithm of the slots in each ring.
        log2_slots: u8,
    },
}

/// An end of a memif link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemifRole {
    /// Listens.
    Server,
    /// Connects when it starts, and makes the rings.
    Client,
}

impl Driver<'_> {
    /// The room that each buffer needs so that no packet spans two.
    pub fn buffer_room(&self) -> usize {
        match *self {
            // Ethernet's header and checksum and two VLAN tags, in the units that NICs count in.
            Self::Pci { mtu, .. } => (usize::from(mtu) + 26).next_multiple_of(128).max(2048),
            // A slot of the kernel's ring, which starts with the kernel's own header. The driver
            // assumes that slots fill the pages with no gap.
            Self::AfPacket { mtu, .. } => match usize::from(mtu) + 128 {
                ..=2048 => 2048,
                bytes => bytes.next_multiple_of(4096),
            },
            Self::Memif { slot_bytes, .. } => slot_bytes.into(),
        }
    }

    /// The driver's name and arguments, if the device is virtual.
    fn virtual_device(&self) -> Result<Option<(&'static str, String)>, Error> {
        let room = self.buffer_room();
        Ok(match *self {
            Self::Pci { .. } => None,
            Self::AfPacket { interface, queues, descriptors, .. } => {
                let (interface, block) = (argument(Some(interface))?, room.max(4096));
                let arguments = format!(
                    "iface={interface},qpairs={queues},framesz={room},blocksz={block},\
                     framecnt={descriptors}"
                );
                Some(("net_af_packet", arguments))
            }
            Self::Memif { role, socket, id, log2_slots, .. } => {
                let role = if role == MemifRole::Server { "server" } else { "client" };
                let socket = argument(socket.to_str())?;
                let arguments = format!(
                    "role={role},id={id},bsize={room},rsize={log2_slots},socket-abstract=no,\
                     socket={socket}"
                );
                Some(("net_memif", arguments))
            }
        })
    }
}

/// Refuses text that could add a driver argument of its own.
fn argument(text: Option<&str>) -> Result<&str, Error> {
    text.filter(|text| !text.is_empty() && !text.contains([',', '=', '[', ']', '\0']))
        .ok_or_else(|| Error::invalid("attach a device", "its name is no valid driver argument"))
}

/// A device that is being set up.
#[derive(Debug)]
pub struct Port {
    eal: Eal,
    id: u16,
    name: String,
    memif: bool,
    /// 0 for virtual devices, which refuse a jumbo MTU and carry jumbo packets all the same.
    mtu: u16,
    descriptors: u16,
    room: usize,
    queues: u16,
    started: bool,
}

impl Port {
    /// Takes a device, making it first if it is virtual.
    pub fn attach(eal: Eal, driver: &Driver<'_>) -> Result<Self, Error> {
        static DEVICES: AtomicUsize = AtomicUsize::new(0);
        let c_string = |text: &str| CString::new(text).expect("`argument` refuses NUL");

        let mut control = eal.control();
        let (mut name, mut mtu, mut descriptors) = (String::new(), 0, 0);
        if let Driver::Pci { address, mtu: wanted, descriptors: ring } = *driver {
            (name, mtu, descriptors) = (argument(Some(address))?.to_owned(), wanted, ring);
        }
        if let Some((kind, arguments)) = driver.virtual_device()? {
            name = format!("{kind}{}", DEVICES.fetch_add(1, Ordering::Relaxed));
            let (device, arguments) = (c_string(&name), c_string(&arguments));
            // SAFETY: three C strings, which DPDK copies.
            let status = unsafe {
                sys::rte_eal_hotplug_add(c"vdev".as_ptr(), device.as_ptr(), arguments.as_ptr())
            };
            Error::check(status, format_args!("make {name}"))?;
        }
        let mut id = 0;
        // SAFETY: a C string, and a place for the answer.
        let status =
            unsafe { sys::rte_eth_dev_get_port_by_name(c_string(&name).as_ptr(), &mut id) };
        Error::check(status, format_args!("attach {name}"))?;
        if control.attached.contains(&id) {
            return Err(Error::invalid(format_args!("attach {name}"), "it is attached already"));
        }
        control.attached.push(id);
        let (memif, room) = (matches!(driver, Driver::Memif { .. }), driver.buffer_room());
        Ok(Self { eal, id, name, memif, mtu, descriptors, room, queues: 0, started: false })
    }

    /// Gives the port a queue pair for each of `pools`, in which that queue receives.
    pub fn configure(&mut self, pools: &[Pool]) -> Result<(), Error> {
        let action = format_args!("set up {} queues on {}", pools.len(), self.name);
        if self.queues != 0 {
            return Err(Error::invalid(action, "it has queues already"));
        }
        let Ok(queues @ 1..) = u16::try_from(pools.len()) else {
            return Err(Error::invalid(action, "no port has that many"));
        };
        if pools.iter().any(|pool| pool.room < self.room) {
            return Err(Error::invalid(action, "the buffers are too small"));
        }
        let _control = self.eal.control();
        // SAFETY: the port is ours and has not started.
        Error::check(unsafe { sys::shim_configure(self.id, queues, self.mtu) }, action)?;
        for (queue, pool) in (0..).zip(pools) {
            // SAFETY: as above, and the pool lives for ever.
            let status = unsafe {
                sys::shim_set_up_queue(self.id, queue, self.descriptors, pool.raw.as_ptr())
            };
            Error::check(status, action)?;
        }
        self.queues = queues;
        Ok(())
    }

    /// Starts the port. A memif client fails until its server listens, and may try again.
    pub fn start(&mut self) -> Result<(), Error> {
        let action = format_args!("start {}", self.name);
        if self.queues == 0 {
            return Err(Error::invalid(action, "it has no queues"));
        }
        let _control = self.eal.control();
        // SAFETY: the port is ours, and all its queues are set up.
        Error::check(unsafe { sys::rte_eth_dev_start(self.id) }, action)?;
        self.started = true;
        Ok(())
    }

    /// Whether the link is up. It does not wait.
    pub fn link_is_up(&self) -> bool {
        let _control = self.eal.control();
        // SAFETY: the port exists.
        self.started && unsafe { sys::shim_link_is_up(self.id) }
    }

    /// The port's Ethernet address.
    pub fn mac(&self) -> Result<[u8; 6], Error> {
        let mut mac = [0; 6];
        let _control = self.eal.control();
        // SAFETY: it writes six bytes.
        let status = unsafe { sys::shim_mac(self.id, mac.as_mut_ptr()) };
        Error::check(status, format_args!("read the address of {}", self.name))?;
        Ok(mac)
    }

    /// Steers UDP packets for `to` into `queue`. Returns `false` if the driver cannot steer.
    pub fn steer_udp(&mut self, to: SocketAddrV4, queue: usize) -> Result<bool, Error> {
        let action = format_args!("steer {to} to queue {queue} of {}", self.name);
        if !self.started || queue >= self.queues.into() {
            return Err(Error::invalid(action, "no such queue has started"));
        }
        let _control = self.eal.control();
        // SAFETY: the port has started and has that queue.
        match unsafe { sys::shim_steer_udp(self.id, to.ip().to_bits(), to.port(), queue as u16) } {
            status if status == -libc::ENOSYS || status == -libc::ENOTSUP => Ok(false),
            status => Error::check(status, action).map(|()| true),
        }
    }

    /// A handle on the device's drop counters.
    pub fn counters(&self) -> Counters {
        Counters { eal: self.eal, port: self.id }
    }

    /// Ends the set-up, and hands out the queue pairs in order.
    ///
    /// When a memif peer goes away, DPDK's interrupt thread unmaps the rings without waiting for
    /// the threads that poll them. So on a memif port this first stops that thread for good: a
    /// dead peer is then only a ring that never drains. No memif link comes up afterwards, so
    /// wait for all of them first.
    pub fn into_queues(self) -> Result<Vec<Queue>, Error> {
        if !self.started {
            return Err(Error::invalid(format_args!("use {}", self.name), "it has not started"));
        }
        if self.memif {
            self.eal.control().freeze_interrupts()?;
        }
        Ok((0..self.queues).map(|index| Queue { port: self.id, index }).collect())
    }

    /// The device's NUMA node, or -1 for any.
    pub(crate) fn socket(&self) -> i32 {
        // SAFETY: it reads a field that is fixed once the port exists.
        unsafe { sys::rte_eth_dev_socket_id(self.id) }
    }
}

/// Reads a device's drop counters, from any thread.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    eal: Eal,
    port: u16,
}

/// Packets that a device dropped, over all its queues.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drops {
    /// They arrived at a full ring.
    pub missed: u64,
    /// They arrived with a bad checksum or length.
    pub damaged: u64,
    /// The device took them and failed to send them.
    pub unsent: u64,
}

impl Counters {
    /// The counts so far, or zeros if the driver keeps none. It takes a lock and, on a NIC, reads
    /// many registers.
    pub fn read(&self) -> Drops {
        let mut drops = sys::shim_drops { missed: 0, damaged: 0, unsent: 0 };
        let _control = self.eal.control();
        // SAFETY: the port exists, and `drops` is a place for the answer.
        unsafe { sys::shim_read_drops(self.port, &mut drops) };
        Drops { missed: drops.missed, damaged: drops.damaged, unsent: drops.unsent }
    }
}
