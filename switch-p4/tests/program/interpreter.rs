//! The interpreter refuses what it does not know, and stops at what a chip cannot do.

use chelate_core::wire::{Header, Kind};
use chelate_core::{NodeId, Slot, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::switchbft;
use chelate_switch_p4::interpreter::{Chip, Fault};
use chelate_switch_p4::{Entry, GROUPS, Match, Mode, Source, Write};

use crate::rig::{self, Rig};

#[test]
fn unknown_constructs_are_refused() {
    let statement = "            count_step();";
    let cases = [
        (statement, "exit;", "unknown syntax"),
        (statement, "md.room = md.room * 2;", "unknown syntax"),
        (statement, "if (groups.apply().hit) { drop(); }", "only a whole field"),
        (statement, "md.room = next_slot.read(0);", "unknown use of the method read"),
        (statement, "deparser.resubmit_type = 1;", "no field resubmit_type"),
        (statement, "md.room = md.headroom;", "Bits(16) where Bits(32)"),
        (statement, "md.votes = 2;", "Number where Bits(1)"),
        (statement, "parsed.parser_err = 0;", "a write to an input"),
        (statement, "time_lo.apply(md.stamp_access, md.row, md.room);", "applied twice"),
        (statement, "#pragma stage 3", "unknown directive"),
        ("{ hdr.arp.target_ip : exact; }", "{ hdr.arp.target_ip : lpm; }", "unknown syntax"),
        ("IDENTITY) row_index", "CRC16) row_index", "unknown use of Hash"),
        ("transition frame;", "transition ipv4;", "not a later state"),
        ("hdr.about.slot_lo, hdr.about.slot_hi);", "md.next, md.next);", "overlap"),
    ];
    for (old, new, reason) in cases {
        let refusal =
            Chip::load(&Source::shipped().changed(old, new), 0).err().expect(new).to_string();
        assert!(refusal.contains(reason), "{new}: {refusal}");
    }
}

#[test]
fn what_a_chip_cannot_do_is_a_fault() {
    let next_slot = || "pipe.Ingress.next_slot".to_string();
    let cases = [
        ("            find_row();", "consult(POLL);", Fault::SecondAccess(next_slot())),
        ("            find_row();", "", Fault::Undefined("md.row".into())),
        ("md.quorum = 0;", "", Fault::Undefined("md.quorum".into())),
        ("hdr.own.digest_3 = 0;", "", Fault::Undefined("hdr.own.digest_3".into())),
        ("(GROUPS) next_slot", "(1) next_slot", Fault::OutOfRange(next_slot(), 1)),
    ];
    let group = rig::group(switchbft::PROTOCOL, 1, 3, 8);
    let rig = Rig::new(&mut rig::shipped(), Mode::SwitchBft, &group, Link::default());
    for (old, new, fault) in cases {
        let mut chip = Chip::load(&Source::shipped().changed(old, new), 0).unwrap();
        let mut writes = rig.tenant.set_up(Link::default());
        writes.retain(|write| !matches!(write, Write::Register { value: 0, .. }));
        let refused = writes.iter().filter(|write| chip.write(write).is_err()).count();
        assert_eq!(refused, usize::from(matches!(fault, Fault::OutOfRange(..))));

        let frames =
            [(256, Kind::REQUEST), (0, Kind::POSITION), (0, Kind::POLL)].map(|(from, kind)| {
                let header = Header { from: NodeId(from), ..Header::new(kind, Slot(1)) };
                rig.send(&mut chip, header.from, &rig::frame(&group, &header, &[]), Time(0))
            });
        assert_eq!(frames.into_iter().find_map(Result::err), Some(fault));
    }
}

#[test]
fn writes_that_do_not_suit_the_program_are_refused() {
    let loss = |group| Entry {
        table: "pipe.Egress.loss",
        key: vec![("hdr.frame.group".into(), group)],
        action: "Egress.lose",
        data: vec![("threshold".into(), 1)],
    };
    let (mut chip, good) = (rig::shipped(), loss(Match::Exact(0)));
    let full: Vec<_> =
        (0..GROUPS as u64).map(|group| Write::Entry(loss(Match::Exact(group)))).collect();
    rig::write(&mut chip, &full);
    assert_eq!(chip.write(&Write::Entry(good.clone())), Ok(()));
    let cases = [
        (loss(Match::Exact(9)), "is full"),
        (loss(Match::Exact(1 << 16)), "does not fit"),
        (loss(Match::Ternary { value: 0, mask: 1 }), "another kind of match"),
        (Entry { table: "pipe.Ingress.rules", ..good.clone() }, "no table"),
        (Entry { action: "NoAction", ..good.clone() }, "no entry"),
        (Entry { data: vec![("rate".into(), 1)], ..good.clone() }, "threshold is missing"),
        (Entry { data: Vec::new(), ..good }, "takes 1 keys and 1 data"),
    ];
    for (entry, reason) in cases {
        let refusal = chip.write(&Write::Entry(entry)).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{reason}: {refusal}");
    }
}
