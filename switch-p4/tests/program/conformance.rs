//! The same frames give the same frames and the same state as in the software switch.

use std::collections::BTreeSet;
use std::sync::Arc;

use chelate_core::wire::{Frame, Header, Kind};
use chelate_core::{Digest, Endpoint, Group, Keys, NodeId, Secret, Slot, Time};
use chelate_protocols::ledger::Link;
use chelate_protocols::switchbft::{self, Row, Switch};
use chelate_protocols::{Blueprint, Protocol, Settings, nopaxos, paxos, pbft};
use chelate_switch_p4::conformance::{Landmarks, Outbox, Traffic};
use chelate_switch_p4::interpreter::Chip;
use chelate_switch_p4::{GROUPS, Mode, REPLICAS, ROWS, STEPS, Source, Write};

use crate::rig::{self, CABLED, Rig, SECRET};

const SEEDS: u64 = 70;
/// The frames for each group and seed.
const FRAMES: u64 = 1500;
/// Slots at which some 32-bit value wraps, signed or unsigned: a position, or a slot's low half.
const EDGES: [u64; 7] = [0, 1 << 29, 1 << 30, 3 << 29, 1 << 31, 1 << 32, 6 << 32];

/// One group, in the chip and in software.
struct Pair {
    rig: Rig,
    software: Endpoint,
    traffic: Traffic,
    /// What the chip has raised every position to: twice the base, as of the last request.
    floor: u64,
    /// The kinds of frame that have left.
    kinds: BTreeSet<Kind>,
}

macro_rules! same {
    ($what:expr, $chip:expr, $software:expr) => {
        match (&$chip, &$software) {
            (chip, software) if chip == software => {}
            (chip, software) => {
                return Err(format!("{}: chip {chip:x?}, software {software:x?}", $what));
            }
        }
    };
}

impl Pair {
    fn switchbft(chip: &mut Chip, group: &Arc<Group>, start: Slot, seed: u64) -> Self {
        // A run is too short to come round to a row again, so the rows start as if it had.
        for slot in start.through(start + FRAMES) {
            let (name, index) = ("pipe.Ingress.no_op.cells".into(), row_index(group, slot));
            chip.write(&Write::Register { name, index, value: 1 }).unwrap();
        }
        let start = Link { slot: start, digest: Digest([5; 32]) };
        let keys = Keys::derive(&SECRET, group, NodeId::SWITCH, false);
        let switch = Box::new(Switch::new(group, start));
        let software = Endpoint::new(NodeId::SWITCH, group.clone(), keys, switch);
        Self::new(Rig::new(chip, Mode::SwitchBft, group, start), software, seed)
    }

    fn other(chip: &mut Chip, protocol: Protocol, seed: u64) -> Self {
        let settings = Settings { replicas: Some(10), clients: 3, ..Settings::default() };
        let blueprint = Blueprint::new(protocol, &settings, CABLED, Secret([9; 32])).unwrap();
        let rig = Rig::new(chip, Mode::of(&protocol).unwrap(), blueprint.group(), Link::default());
        Self::new(rig, blueprint.switch(), seed)
    }

    fn new(rig: Rig, software: Endpoint, seed: u64) -> Self {
        let traffic = Traffic::new(rig.tenant.group(), seed);
        Self { floor: 2 * rig.base.0, rig, software, traffic, kinds: BTreeSet::new() }
    }

    /// Gives both the next frame, and says how they differ if they do.
    fn step(&mut self, chip: &mut Chip, now: Time) -> Result<(), String> {
        let (base, last) = (self.rig.base, self.rig.last_slot(chip));
        let last_no_op = self.software.node_mut::<Switch>().map_or(Slot(0), |it| it.last_no_op());
        let (link, bytes) = self.traffic.next(&Landmarks { base, last, last_no_op });
        let header = Frame::parse(&bytes, self.software.group()).map(|frame| frame.header);

        let mut expected = Outbox::default();
        self.software.receive(Some(link), &bytes, now, &mut expected);
        let mut sent = self.rig.send(chip, link, &bytes, now).unwrap();
        // The controller moves the chip's window by writing to it, where it sends software a frame.
        if let Ok(Header { kind: Kind::ADVANCE, slot, digest, to, from, .. }) = header
            && [link, from] == [NodeId::CONTROLLER; 2]
            && (self.software.group().has(to) || to == NodeId::REPLICAS)
            && self.software.node_mut::<Switch>().is_some()
        {
            self.rig.advance(chip, Link { slot, digest });
            let echo = Header::new(Kind::ADVANCE, self.rig.base);
            let echo = Header { from: NodeId::SWITCH, to: from, ..echo };
            sent.push((from, rig::frame(self.software.group(), &echo, &[])));
        }
        same!(format!("frames for {header:x?} from {link}"), sent, expected.0);

        let frames = sent.iter().map(|(_, frame)| Frame::parse(frame, self.software.group()));
        self.kinds.extend(frames.map(|frame| frame.unwrap().header.kind));
        if self.rig.last_slot(chip) != last {
            self.floor = 2 * base.0;
        }
        self.compare_state(chip)
    }

    fn compare_state(&mut self, chip: &Chip) -> Result<(), String> {
        let (Some(switch), rig) = (self.software.node_mut::<Switch>(), &self.rig) else {
            return Ok(());
        };
        let half = |half| rig.register(chip, &format!("last_no_op_{half}.cells"));
        same!("last no-op", Slot(half("hi") << 32 | half("lo")), switch.last_no_op());
        for (replica, &position) in switch.positions().iter().enumerate() {
            let kept = rig.register(chip, &format!("position_{replica}.cells"));
            same!("position", kept as u32, position.max(self.floor) as u32);
        }
        let slots = rig.base.through(rig.last_slot(chip));
        let rows: Vec<_> = slots.map(|slot| (slot, row(chip, rig, slot))).collect();
        same!("rows", rows, switch.window().collect::<Vec<_>>());
        Ok(())
    }
}

fn row_index(group: &Group, slot: Slot) -> usize {
    (u64::from(group.number) * ROWS + slot.0 % ROWS) as usize
}

fn row(chip: &Chip, rig: &Rig, slot: Slot) -> Row {
    let index = row_index(rig.tenant.group(), slot);
    let word = |name: &str| chip.register(&format!("pipe.Ingress.{name}.cells"), index).unwrap();
    let whole = |name| word(&format!("{name}_hi")) << 32 | word(&format!("{name}_lo"));
    let digest = (0..8).flat_map(|at| (word(&format!("digest_{at}")) as u32).to_be_bytes());
    Row {
        digest: Digest(digest.collect::<Vec<_>>().try_into().unwrap()),
        sender: NodeId(word("sender") as u16),
        time: Time(whole("time")),
        previous_no_op: (word("no_op") == 1).then(|| Slot(whole("previous"))),
    }
}

/// Groups fill a chip: SwitchBFT's, which start shortly before an edge, and one other.
fn compare(source: &Source, seed: u64) -> Result<(Chip, Vec<Pair>), String> {
    let mut chip = Chip::load(source, seed).unwrap();
    let other = [nopaxos::PROTOCOL, paxos::PROTOCOL, pbft::PROTOCOL][seed as usize % 3];
    let mut pairs = vec![Pair::other(&mut chip, other, seed)];
    for number in 1..GROUPS as u16 {
        let seed = 3 * seed + u64::from(number);
        let (replicas, window) = (3 + seed as usize % (REPLICAS - 2), 2 << (seed / 2 % 3));
        let group = rig::group(switchbft::PROTOCOL, number, replicas, window);
        let start = Slot(EDGES[seed as usize % EDGES.len()]) - (1 + seed % 11);
        pairs.push(Pair::switchbft(&mut chip, &group, start, seed));
    }
    for step in 1..=FRAMES {
        for pair in &mut pairs {
            pair.step(&mut chip, Time(step * 100_000_000_007))?;
        }
    }
    Ok((chip, pairs))
}

#[test]
fn the_chip_does_what_the_software_switch_does() {
    let (mut steps, mut kinds) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..SEEDS {
        let (chip, pairs) = compare(&Source::shipped(), seed)
            .unwrap_or_else(|difference| panic!("seed {seed}: {difference}"));
        for pair in &pairs[1..] {
            let start = EDGES[(3 * seed as usize + pair.rig.tenant.index()) % EDGES.len()];
            assert!(pair.rig.base.0 > start, "seed {seed} never passes its edge");
            kinds.extend(pair.kinds.iter().filter(|kind| !kind.is_plain()).map(|kind| kind.0));
            let first = pair.rig.tenant.index() * STEPS.len();
            let counted = |step: &usize| chip.counter("pipe.Ingress.steps", first + step) != Ok(0);
            steps.extend((0..STEPS.len()).filter(counted));
        }
    }
    use Kind as K;
    let all = [K::ORDERED, K::REPLY, K::FINAL, K::NO_OP, K::QUERY, K::TAIL, K::ADVANCE, K::TRIMMED];
    assert_eq!(kinds, all.iter().chain([&K::REFUSED]).map(|kind| kind.0).collect());
    // A sequenced request is counted as ordered.
    let uncounted = (0..STEPS.len()).filter(|step| !steps.contains(step));
    assert_eq!(uncounted.map(|step| STEPS[step]).collect::<Vec<_>>(), ["sequence"]);
}

#[test]
fn deliberate_faults_in_the_source_are_caught() {
    let faults = [
        ("a quorum off by one", "md.counts_0[0:0] : ternary", "md.votes : ternary"),
        ("no port check", "md.sender = NOBODY;", "md.sender = REPLICA;"),
        ("no window check on a reply", "(REPLY, _, NEAR, 1, _)", "(REPLY, _, _, _, _)"),
        ("a vote for an unassigned slot", "(LACKS, _, NEAR, 1, _)", "(LACKS, _, NEAR, _, _)"),
        ("a full window orders", "if (cell != md.end) { cell = cell + 1; }", "cell = cell + 1;"),
        ("a stale high half", "default_action = lies(BEHIND)", "default_action = lies(NEAR)"),
        ("a future high half", "(0, _, _, _) : lies(FAR)", "(0, _, _, _) : lies(NEAR)"),
        ("no carry", "if (slot_lo == 0) { cell = cell + 1; }", ""),
        ("half of the last no-op", "(REPLY, _, _, _, 1, 1, _, _)", "(REPLY, _, _, _, _, 1, _, _)"),
        ("a silent replica stays behind", "(ORDER, _, 0) : raise();", ""),
        ("always unsigned", "md.ballot.near_wrap = near_wrap;", "md.ballot.near_wrap = 0;"),
        ("always signed", "md.ballot.near_wrap = near_wrap;", "md.ballot.near_wrap = 1;"),
        ("holders count as missing", "md.ballot.highest = md.twice_slot - 1;", ""),
        ("a reused row stays a no-op", "(ORDER, _) : reuse();", ""),
        ("anyone may say FINAL", "(_, KIND_RESERVED, _, _, _) : become(FORBIDDEN);", ""),
    ];
    for (name, old, new) in faults {
        let source = Source::shipped().changed(old, new);
        assert!((0..SEEDS).any(|seed| compare(&source, seed).is_err()), "missed: {name}");
    }
}
