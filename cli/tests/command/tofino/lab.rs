//! A stand-in for a Tofino with veth pairs for cables, in a network namespace of the test's own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, fs, thread};

use chelate::config::Config;
use chelate::transport::dpdk::Device;
use chelate_switch_p4::stand_in::StandIn;
use chelate_switch_p4::{Port, Source};
use nix::ifaddrs::getifaddrs;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{command, finish, text};

const INSIDE: &str = "CHELATE_TEST_NAMESPACE";

/// Runs the calling test again in a new namespace, and there runs `test`. All that it starts ends
/// with that process.
pub fn in_namespace(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let mut again = Command::new("unshare");
    again.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
    again.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(INSIDE, "");
    let output = finish(&mut again);
    let said = [text(&output.stdout), text(&output.stderr)].concat();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

pub struct Lab {
    pub switch: Arc<Switch>,
    /// The packets that have left by ports with no cable.
    pub uncabled: Receiver<(Port, Vec<u8>)>,
    dir: TempDir,
}

pub struct Switch {
    pub stand_in: StandIn,
    cables: BTreeMap<Port, OwnedFd>,
    uncabled: Sender<(Port, Vec<u8>)>,
}

impl Lab {
    /// Cables the config's controller, and those of its NICs that are kernel interfaces.
    pub fn new(source: &Source, config: &str) -> Self {
        let parsed: Config = config.parse().unwrap();
        let nics = parsed.nics.iter().filter_map(|nic| match &nic.device {
            Device::AfPacket(name) => Some((&**name, nic.mac, nic.port.name)),
            Device::Pci(_) => None,
        });
        let ends = nics.chain([("control", parsed.controller.mac, parsed.controller.port.name)]);
        // DPDK's af_packet driver needs indexes that are far apart.
        let cables = ends.zip((4096..).step_by(4096)).map(|((name, mac, port), index)| {
            let far = format!("{name}-far");
            ip(&format!(
                "link add {name} index {index} address {mac} mtu 9000 type veth peer name {far} mtu 9000"
            ));
            ip(&format!("link set {name} up"));
            ip(&format!("link set {far} up"));
            (StandIn::device_port(port).unwrap(), packet_socket(&far))
        });
        let cables = cables.collect();
        ip(&format!("address add {}/24 dev control", parsed.controller.address.ip()));
        ip("link set lo up");

        let (uncabled, left) = mpsc::channel();
        let switch =
            Arc::new(Switch { stand_in: StandIn::start(source).unwrap(), cables, uncabled });
        let lab = Self { switch: switch.clone(), uncabled: left, dir: TempDir::new().unwrap() };
        thread::spawn(move || switch.carry());
        lab.configure(config);
        lab
    }

    /// Writes the config, with the stand-in's gRPC address.
    pub fn configure(&self, config: &str) {
        let grpc = format!("[tofino]\ngrpc = \"{}\"", self.switch.stand_in.address());
        fs::write(self.config(), config.replace("[tofino]", &grpc)).unwrap();
    }

    pub fn config(&self) -> PathBuf {
        self.dir.path().join("cluster.toml")
    }

    /// The arguments of `chelate tofino`.
    pub fn tofino(&self, flags: &str) -> String {
        format!("tofino {} {flags}", self.config().display())
    }

    /// Starts a controller, and waits until it says that it is ready.
    pub fn control(&self, flags: &str) -> Controller {
        let mut start = command(&self.tofino(flags));
        let mut child = start.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut errors = BufReader::new(child.stderr.as_mut().unwrap());
        let mut said = String::new();
        while !said.contains("ready") && errors.read_line(&mut said).unwrap() > 0 {}
        assert!(said.contains("ready"), "{said}");
        Controller { child: Some(child), said }
    }
}

impl Switch {
    /// Has the switch take a packet, and sends on what leaves it.
    pub fn take(&self, port: Port, packet: &[u8]) {
        for (port, packet) in self.stand_in.process(port, packet).unwrap() {
            // A full cable loses a packet, and so does a test that has ended.
            match self.cables.get(&port) {
                Some(cable) => drop(socket::send(cable.as_raw_fd(), &packet, MsgFlags::empty())),
                None => drop(self.uncabled.send((port, packet))),
            }
        }
    }

    fn carry(&self) {
        let mut packet = [0; 9100];
        let cables = self.cables.values();
        let mut waits: Vec<_> =
            cables.map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect();
        loop {
            poll(&mut waits, PollTimeout::NONE).ok();
            for (&port, cable) in &self.cables {
                if let Ok(length) = socket::recv(cable.as_raw_fd(), &mut packet, MsgFlags::empty())
                {
                    self.take(port, &packet[..length]);
                }
            }
        }
    }
}

/// A running `chelate tofino`. Dropping it kills it, as a crash would.
pub struct Controller {
    child: Option<Child>,
    /// Its standard error, up to when it was ready.
    pub said: String,
}

impl Controller {
    /// Stops it as Ctrl-C does, and returns its standard output.
    pub fn stop(mut self) -> String {
        let child = self.child.take().unwrap();
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout).into()
    }

    /// The same for one that was given `--json`.
    pub fn counts(self) -> Value {
        serde_json::from_str(&self.stop()).unwrap()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

fn ip(arguments: &str) {
    assert!(
        Command::new("ip").args(arguments.split(' ')).status().unwrap().success(),
        "{arguments}"
    );
}

fn packet_socket(interface: &str) -> OwnedFd {
    let (family, flags) = (AddressFamily::Packet, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC);
    let socket = socket::socket(family, SockType::Raw, flags, SockProtocol::EthAll).unwrap();
    let mut addresses = getifaddrs().unwrap().filter(|it| it.interface_name == interface);
    let link = addresses.find_map(|it| it.address?.as_link_addr().copied()).unwrap();
    socket::bind(socket.as_raw_fd(), &link).unwrap();
    socket
}
