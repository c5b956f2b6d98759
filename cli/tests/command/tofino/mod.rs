//! `chelate tofino`, over gRPC and a cable, against the interpreter.

#[cfg(feature = "dpdk")]
mod cluster;
mod lab;

use std::net::TcpListener;
use std::time::Duration;

use chelate::config::Config;
use chelate::wire::{Flags, Frame, Header, Kind};
use chelate::{Digest, NodeId, Registry, Slot, now};
use chelate_switch_p4::conformance::{frame, udp};
use chelate_switch_p4::stand_in::StandIn;
use chelate_switch_p4::{Cabling, Source, Tenant};
use serde_json::json;

use self::lab::{Lab, in_namespace};
use crate::mistakes::assert_refused;
use crate::{PORT_PER_NODE, command, finish, objects, text};

const CLIENT: NodeId = NodeId(256);
const HISTORY: Digest = Digest([0x35; 32]);
/// The bytes of Ethernet, IPv4 and UDP before a frame.
const WRAPPING: usize = 42;

/// The shipped example with a window of 8 slots.
fn small_window() -> String {
    format!("{PORT_PER_NODE}\n[limits]\nwindow_slots = 8\ncheckpoint_slots = 4\n")
}

/// The replicas and the client of the lab's config, played by the test.
struct Nodes<'a> {
    lab: &'a Lab,
    tenant: Tenant,
}

impl<'a> Nodes<'a> {
    fn new(lab: &'a Lab) -> Self {
        let cabling = Cabling::new(Config::read(&lab.config()).unwrap(), &Registry::default());
        let tenant = cabling.unwrap().tenant(|name| StandIn::device_port(name).unwrap());
        Self { lab, tenant: tenant.unwrap() }
    }

    fn send(&self, from: NodeId, to: NodeId, header: Header) {
        let station = self.tenant.stations().iter().find(|it| it.node == from).unwrap();
        let frame = frame(self.tenant.group(), &Header { from, to, ..header }, &[]);
        self.lab.switch.take(station.port, &udp(station.address, self.tenant.switch(), &frame));
    }

    /// The next frame that reaches a node.
    fn hear(&self) -> Header {
        let (_, packet) = self.lab.uncabled.recv_timeout(Duration::from_secs(60)).unwrap();
        Frame::parse(&packet[WRAPPING..], self.tenant.group()).unwrap().header
    }

    /// The frame that reaches all three replicas next.
    fn hear_multicast(&self) -> Header {
        let copies = [(); 3].map(|()| self.hear());
        assert_eq!(copies, [0, 1, 2].map(|to| Header { to: NodeId(to), ..copies[0] }));
        copies[0]
    }

    fn request(&self) {
        self.send(CLIENT, NodeId::SWITCH, Header::new(Kind::REQUEST, Slot(0)));
    }

    fn order(&self) -> Header {
        self.request();
        self.hear_multicast()
    }

    fn attest(&self, replica: u16, slot: u64, digest: Digest) {
        let claim = Header { digest, ..Header::new(Kind::ATTEST, Slot(slot)) };
        self.send(NodeId(replica), NodeId::CONTROLLER, claim);
    }

    /// Returns once the controller has finished with all that it was sent before.
    fn make_stable(&self, slot: u64) {
        (0..2).for_each(|replica| self.attest(replica, slot, HISTORY));
        let stable = self.hear_multicast();
        assert_eq!((stable.kind, stable.slot, stable.digest), (Kind::STABLE, Slot(slot), HISTORY));
        self.send(NodeId(0), NodeId::CONTROLLER, Header::new(Kind::ASK_CHECKPOINTS, Slot(0)));
        assert_eq!(self.hear(), stable);
    }

    /// Orders these slots, and finds the window full.
    fn fill(&self, slots: impl Iterator<Item = u64>) {
        slots.for_each(|slot| assert_eq!(self.order().slot, Slot(slot)));
        self.request();
        assert_eq!(self.hear().kind, Kind::REFUSED);
    }

    /// The checkpoint that the switch points a laggard to.
    fn checkpoint(&self) -> (Slot, Digest) {
        self.send(NodeId(2), NodeId::REPLICAS, Header::new(Kind::QUERY, Slot(1)));
        let Header { kind, slot, digest, .. } = self.hear();
        assert_eq!(kind, Kind::TRIMMED);
        (slot, digest)
    }
}

#[test]
fn matching_attestations_move_the_window_and_are_counted() {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped(), &small_window());
        let (controller, nodes) = (lab.control("--json"), Nodes::new(&lab));
        nodes.fill(1..=8);
        nodes.attest(2, 8, Digest([0x66; 32]));
        nodes.attest(1, 8, HISTORY);
        nodes.make_stable(4);
        nodes.fill(9..=12);
        assert_eq!(nodes.checkpoint(), (Slot(4), HISTORY));
        // No honest replica attests a slot that the window has not reached.
        nodes.make_stable(16);
        assert_eq!(nodes.checkpoint(), (Slot(4), HISTORY));

        let counts = controller.counts();
        let steps = ["order", "refuse", "trimmed", "forged"].map(|step| &counts["steps"][step]);
        assert_eq!((&counts["base"], json!(steps)), (&json!(4), json!([12, 2, 2, 0])));
    });
}

#[test]
fn a_new_controller_takes_the_group_over_with_its_state_and_its_clock() {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped(), &small_window());
        let (first, nodes) = (lab.control(""), Nodes::new(&lab));
        let assert_stamped = |slot| {
            let (before, ordered, after) = (now(), nodes.order(), now());
            let error = (before - ordered.time).max(ordered.time - after);
            // Left alone, the chip's clock is decades from the wall's.
            assert!(ordered.slot == Slot(slot) && error.as_secs() < 600, "{ordered:?}");
        };
        assert!(first.said.contains("started afresh"), "{}", first.said);
        assert_stamped(1);
        nodes.fill(2..=8);
        nodes.make_stable(4);
        let ports_added = lab.switch.stand_in.ports_added();
        drop(first);

        let second = lab.control("");
        assert!(second.said.contains("taken over at checkpoint 4"), "{}", second.said);
        assert_eq!((ports_added, lab.switch.stand_in.ports_added()), (5, 5));
        assert_eq!(nodes.checkpoint(), (Slot(4), HISTORY));
        assert_stamped(9);
        nodes.make_stable(8);
        nodes.fill(10..=16);
        let table = second.stop();
        assert!(table.lines().any(|row| row.split_whitespace().eq(["order", "16"])), "{table}");
    });
}

#[test]
fn a_stable_snapshot_outlives_the_controller_but_not_a_reset() {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped(), &small_window());
        let epochs = lab.config().with_added_extension("epochs");
        std::fs::write(&epochs, "cluster 7 epoch 0").unwrap();
        let (first, nodes) = (lab.control(""), Nodes::new(&lab));
        assert_eq!(
            std::fs::read_to_string(epochs).unwrap(),
            "cluster 7 epoch 0\ncluster 1 epoch 0\n"
        );
        nodes.fill(1..=8);
        let claim = Header {
            flags: Flags::SNAPSHOT,
            mark: Slot(99),
            digest: HISTORY,
            ..Header::new(Kind::ATTEST, Slot(4))
        };
        (0..2).for_each(|replica| nodes.send(NodeId(replica), NodeId::CONTROLLER, claim));
        let stable = nodes.hear_multicast();
        assert_eq!(
            (stable.kind, stable.flags, stable.mark),
            (Kind::STABLE, Flags::SNAPSHOT, Slot(99))
        );
        drop(first);

        let second = lab.control("");
        assert_eq!(nodes.hear_multicast(), stable);
        drop(second);

        let _third = lab.control("--reset");
        nodes.fill(1..=8);
        nodes.make_stable(4);
    });
}

#[test]
fn state_is_wiped_and_an_epoch_reused_only_on_request() {
    in_namespace(|| {
        let config = small_window();
        let lab = Lab::new(&Source::shipped(), &config);
        drop(lab.control(""));
        let nodes = Nodes::new(&lab);
        assert_eq!(nodes.order().slot, Slot(1));

        let changes = [
            ("\"4/0\"", "\"5/0\""),
            ("window_slots = 8", "window_slots = 16"),
            ("cluster = 1", "cluster = 1\nepoch = 1"),
            ("\"switchbft\"", "\"nopaxos\""),
        ];
        for (old, new) in changes {
            lab.configure(&config.replace(old, new));
            assert_refused(&lab.tofino(""), &["other settings or cabling", "--reset"]);
        }
        lab.configure(&config);
        assert_refused(&lab.tofino("--check"), &["holds a group", "--reset"]);
        assert_eq!(nodes.order().slot, Slot(2));

        let controller = lab.control("--reset --json");
        assert_eq!(nodes.order().slot, Slot(1));
        assert_eq!(controller.counts()["steps"]["order"], 1);

        // A check leaves the switch as empty as a reboot does.
        assert!(finish(&mut command(&lab.tofino("--check --reset"))).status.success());
        assert_refused(&lab.tofino(""), &["epoch 0 was started before", "raise `epoch`"]);
        lab.configure(&config.replace("cluster = 1", "cluster = 1\nepoch = 1"));
        assert!(lab.control("").said.contains("epoch 1, started afresh"));
        assert_eq!(Nodes::new(&lab).order().slot, Slot(1));
    });
}

#[test]
fn the_loss_that_the_config_sets_is_counted_by_port() {
    in_namespace(|| {
        let lab = Lab::new(
            &Source::shipped(),
            &PORT_PER_NODE.replace("[tofino]", "[tofino]\nloss = 0.5"),
        );
        let (controller, nodes) = (lab.control("--json"), Nodes::new(&lab));
        (0..200).for_each(|_| nodes.request());
        let arrived: Vec<_> = lab.uncabled.try_iter().map(|(port, _)| port).collect();
        let counts = controller.counts();
        for name in ["2/0", "3/0", "4/0"] {
            let port = StandIn::device_port(name.parse().unwrap()).unwrap();
            let copies = arrived.iter().filter(|&&it| it == port).count();
            assert!((50..150).contains(&copies), "{copies} on {name}");
            assert_eq!(counts["lost"][name], 200 - copies);
        }
    });
}

#[test]
fn a_switch_or_a_cabling_that_cannot_work_is_named() {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped(), PORT_PER_NODE);
        let mistakes: [(_, _, &[&str]); 3] = [
            ("\"4/0\"", "\"20/0\"", &["client-0 and replica-2", "different pipes"]),
            ("\"4/0\"", "\"40/0\"", &["port 40/0", "pm show"]),
            ("198.18.0.2:", "198.18.0.3:", &["controller.address", "198.18.0.3"]),
        ];
        for (old, new, words) in mistakes {
            lab.configure(&PORT_PER_NODE.replace(old, new));
            assert_refused(&lab.tofino(""), words);
        }
        assert_eq!(lab.switch.stand_in.ports_added(), 0);

        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = PORT_PER_NODE.replace("[tofino]", &format!("[tofino]\ngrpc = \"{closed}\""));
        std::fs::write(lab.config(), config).unwrap();
        assert_refused(&lab.tofino(""), &[&closed, "refused", "bf_switchd"]);
    });
}

#[test]
fn a_controller_that_is_cabled_to_another_port_says_so() {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped(), PORT_PER_NODE);
        lab.configure(&PORT_PER_NODE.replace("33/0", "33/2"));
        assert_refused(&lab.tofino(""), &["does not answer", "33/2"]);
        // That attempt has not used the epoch up.
        lab.configure(PORT_PER_NODE);
        assert!(lab.control("").said.contains("epoch 0, started afresh"));
    });
}

#[test]
fn the_check_passes_on_the_program_that_ships() {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped(), PORT_PER_NODE);
        let rounds = objects(&mut command(&lab.tofino("--check")));
        assert_eq!(rounds.len(), 6);
        for round in rounds {
            let [sent, received, start, base] =
                ["sent", "received", "start", "base"].map(|key| round[key].as_u64().unwrap());
            assert!(round["difference"].is_null() && sent > 1500 && received > 400, "{round}");
            assert!(round["protocol"] != "switchbft" || base > start + 16, "{round}");
        }
        assert!(lab.uncabled.try_recv().is_err());
        assert!(lab.control("").said.contains("started afresh"));
    });
}

fn assert_check_finds(old: &str, new: &str, words: &[&str]) {
    in_namespace(|| {
        let lab = Lab::new(&Source::shipped().changed(old, new), PORT_PER_NODE);
        let output = finish(&mut command(&lab.tofino("--check")));
        let (table, error) = (text(&output.stdout), text(&output.stderr));
        assert!(!output.status.success() && table.trim_end().ends_with("NO"), "{table}{error}");
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    });
}

#[test]
fn the_check_names_a_frame_that_a_broken_program_lets_in() {
    let words = ["of paxos", "sent: Header", "only from the chip: Header"];
    assert_check_finds("md.sender = NOBODY;", "md.sender = REPLICA;", &words);
}

#[test]
fn the_check_names_a_frame_that_a_broken_program_does_not_send() {
    let words =
        ["of switchbft", "sent: Header { kind: POLL", "only from software: Header { kind: TAIL"];
    assert_check_finds("answer(KIND_TAIL, LEAVE);", "drop();", &words);
}

#[test]
fn the_check_sees_a_stamp_that_a_row_has_not_kept() {
    let words = ["sent: Header { kind: SUPPLY", "only from the chip: Header { kind: ORDERED"];
    assert_check_finds("time_lo.apply(md.stamp_access, md.row, hdr.stamp.time_lo);", "", &words);
}
