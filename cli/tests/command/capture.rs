//! pcap output, read by tshark with our dissector.

use std::path::Path;
use std::process::Command;

use chelate::transport::capture::Capture;
use chelate::transport::ring::Rings;
use chelate::wire::{Flags, Header, Kind};
use chelate::{Digest, NodeId, Registry, Secret, Slot, Time, View};
use chelate_bench::{Spec, Transport};

use crate::{command, objects, text};

const DISSECTOR: &str =
    concat!("lua_script:", env!("CARGO_MANIFEST_DIR"), "/../wireshark/chelate.lua");

/// The fields of each packet that passes the filter, parted by spaces.
fn tshark(file: &Path, filter: &str, fields: &str) -> Vec<String> {
    let mut tshark = Command::new("tshark");
    tshark
        .args(["-n", "-X", DISSECTOR, "-Y", filter, "-T", "fields", "-E", "separator=/s", "-r"])
        .arg(file);
    let output = tshark
        .args(fields.split(' ').flat_map(|field| ["-e", field]))
        .output()
        .expect("tshark is installed");
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout).lines().map(String::from).collect()
}

#[test]
fn the_dissector_reads_every_kind_and_field_as_they_were_sent() {
    let spec = Spec { protocol: "pbft".into(), transport: Transport::Ring, ..Spec::default() };
    let blueprint = spec.blueprint(&Registry::default(), Secret([1; 32])).unwrap();
    let (me, file) = (NodeId(2), tempfile::NamedTempFile::new().unwrap());
    let mut port =
        Rings::new(&blueprint.nodes()).port(me).captured(Capture::create(file.path(), me).unwrap());
    let mut endpoint = spec.endpoint(me, &blueprint).unwrap();
    let kinds = (0..=u8::MAX).map(Kind);
    for kind in kinds.clone() {
        let header = Header {
            flags: Flags::PREPARED | Flags::AGAIN,
            requests: 3,
            view: View(4),
            mark: Slot(6),
            time: Time(7),
            digest: Digest([0xab; 32]),
            ..Header::new(kind, Slot(1 << 40))
        };
        endpoint.sink(Time(0), port.tx.as_mut()).send(NodeId(256), header, &[b"body"]);
    }
    port.tx.frame(NodeId(0), 50).unwrap().fill(b'C');
    port.tx.flush();

    let summaries = kinds.map(|kind| format!("{kind:?} replica-2 > client-0 slot {}", 1u64 << 40));
    assert_eq!(tshark(file.path(), "chelate", "_ws.col.Info"), summaries.collect::<Vec<_>>());
    let flags =
        "chelate.flags.prepared == 1 && chelate.flags.again == 1 && chelate.flags.final == 0";
    let fields = "ip.src ip.dst chelate.cluster chelate.requests chelate.view chelate.mark chelate.time chelate.digest chelate.body";
    let expected = format!(
        "198.18.0.2 198.18.1.0 {:#010x} 3 4 6 7 {} 626f6479",
        blueprint.group().cluster,
        "ab".repeat(32)
    );
    assert_eq!(
        tshark(file.path(), &format!("{flags} && len(chelate.mac) == 16"), fields),
        vec![expected; 256]
    );
}

#[test]
fn a_run_leaves_a_capture_of_each_node_that_shows_the_protocol() {
    let dir = tempfile::tempdir().unwrap();
    objects(
        command("bench --protocol switchbft --rate 200 --seconds 0.5 --warmup 0 --bundle 1 --pcap")
            .arg(dir.path()),
    );
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 6);

    let replica = dir.path().join("switchbft-replica-1.pcap");
    let ordered = tshark(
        &replica,
        "chelate.kind == 2",
        "ip.src chelate.slot chelate.number chelate.stream_len",
    );
    assert_eq!(ordered[0], "198.18.0.128 1 0 132");
    assert_eq!(
        tshark(&replica, "chelate.kind == 3", "ip.dst chelate.slot chelate.number")[0],
        "198.18.0.128 1 0"
    );
    assert_eq!(
        tshark(&replica, "!chelate || _ws.malformed || _ws.lua.error", "frame.number"),
        [""; 0]
    );
}
