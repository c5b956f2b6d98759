//! Devices and plans, which are checked the same way in every build.

use std::net::Ipv4Addr;

use chelate::transport::dpdk::{self, Device, Fabric, Plan};
use chelate_core::NodeId;

const SWITCH: u16 = NodeId::SWITCH.0;

fn ids(nodes: &[u16]) -> Vec<NodeId> {
    nodes.iter().copied().map(NodeId).collect()
}

fn memif(dir: &str, here: &[u16], processes: &[&[u16]]) -> Plan {
    let processes = processes.iter().map(|nodes| ids(nodes)).collect();
    Plan {
        mtu: 1500,
        loops: vec![ids(here)],
        fabric: Fabric::Memif { turn_frames: 256, dir: dir.into(), processes },
    }
}

fn nic(name: &str, here: &[u16], addresses: &[(u16, &str)]) -> Plan {
    let fabric = Fabric::Nic {
        device: Device::AfPacket(name.to_owned()),
        ip: Ipv4Addr::new(192, 0, 2, 1),
        addresses: addresses.iter().map(|&(id, to)| (NodeId(id), to.parse().unwrap())).collect(),
        cabled_to_switch: true,
    };
    Plan { mtu: 1500, loops: vec![ids(here)], fabric }
}

#[track_caller]
fn refuses(plan: Plan, words: &str) {
    let message = plan.check().unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_device_is_read_and_written_in_its_usual_spelling() {
    for (text, spelling) in [
        ("0000:17:00.0", "0000:17:00.0"),
        ("17:00.0", "0000:17:00.0"),
        ("10000:AF:1f.7", "10000:af:1f.7"),
        ("af_packet:veth-1.7_a", "af_packet:veth-1.7_a"),
    ] {
        let device: Device = text.parse().unwrap();
        assert_eq!(device.to_string(), spelling);
        assert_eq!(spelling.parse(), Ok(device));
    }
}

#[test]
fn no_text_adds_a_driver_argument() {
    let pci = ["", "eth0", "17:00", "17:20.0", "17:00.8", "+7:00.0", "../17:00.0", "17:00.0,a=1"];
    let names = ["", "a,qpairs=9", "a=b", "a b", "a/b", "a\0", "é", "sixteen-letters-"];
    let names = names.map(|name| format!("af_packet:{name}"));
    for text in pci.into_iter().chain(names.iter().map(String::as_str)) {
        assert!(text.parse::<Device>().is_err(), "{text:?}");
    }
    refuses(nic("a,qpairs=9", &[0], &[(0, "192.0.2.1:1")]), "not an interface name");
    refuses(memif("/tmp/a,zero-copy=yes", &[SWITCH], &[&[SWITCH]]), "cannot hold");
}

#[test]
fn an_impossible_memif_plan_is_refused() {
    let good = || memif("/tmp/a", &[1, 0], &[&[SWITCH], &[0, 1]]);
    assert_eq!(good().check(), Ok(()));
    refuses(Plan { mtu: 9001, ..good() }, "MTU is 9001");
    refuses(memif("/tmp/a", &[], &[&[SWITCH]]), "no node");
    refuses(memif("/tmp/a", &[0, 0], &[&[SWITCH], &[0]]), "replica-0 twice");
    refuses(memif("/tmp/a", &[0], &[&[SWITCH, 255], &[0]]), "single nodes");
    refuses(memif("/tmp/a", &[0], &[&[0]]), "end at the switch");
    refuses(memif("/tmp/a", &[0], &[&[SWITCH], &[0, 1]]), "make the two agree");
    refuses(memif(&"a".repeat(92), &[SWITCH], &[&[SWITCH]]), "at most 91 bytes");

    let clients: Vec<u16> = (256..512).collect();
    refuses(memif("/tmp/a", &[SWITCH], &[&[SWITCH], &clients]), "at most 255");
    let spread = |with_switch: &[u16], others: usize| {
        let processes: Vec<_> = clients.chunks(1).take(others).chain([with_switch]).collect();
        memif("/tmp/a", with_switch, &processes)
    };
    assert_eq!(spread(&[SWITCH], 32).check(), Ok(()));
    assert_eq!(spread(&[SWITCH, 0], 30).check(), Ok(()));
    refuses(spread(&[SWITCH, 0], 31), "33 memif devices");
}

#[test]
fn an_impossible_nic_plan_is_refused() {
    let here = (0, "192.0.2.1:1");
    assert_eq!(nic("a", &[0], &[here, (1, "192.0.2.2:1")]).check(), Ok(()));
    refuses(nic("a", &[0, 1], &[here]), "replica-1 has no address");
    refuses(nic("a", &[0, 1], &[here, (1, "192.0.2.1:1")]), "two nodes listen");
    refuses(nic("a", &[0], &[(0, "192.0.2.2:1")]), "runs here but listens on 192.0.2.2");
    refuses(nic("a", &[0], &[here, (1, "192.0.2.1:2")]), "is on no loop");
    refuses(nic("a", &[0], &[here, (1, "192.0.2.2:0")]), "a unicast address and a port");
    refuses(nic("a", &[SWITCH], &[(SWITCH, "192.0.2.1:1")]), "cabled to the switch");
}

#[test]
fn a_build_says_whether_it_has_dpdk() {
    let message = dpdk::start(&memif("/tmp/a", &[], &[])).err().unwrap().to_string();
    let built = cfg!(feature = "dpdk");
    assert_eq!(dpdk::available().is_ok(), built);
    let cure = "install libdpdk-dev, clang and pkg-config, and build with `--features dpdk`";
    assert!(message.contains(if built { "no node" } else { cure }), "{message}");
}
