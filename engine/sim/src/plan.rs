//! From a seed to a run: the group, the load and the faults.

use std::time::Duration;

use chelate_core::{
    ClientId, HashKind, Limits, MAX_MESSAGE_BYTES, NodeId, Quorums, ReplicaId, Service, Time,
};
use chelate_protocols::{Medium, Protocol, Settings};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::weather::{Weather, pick, spell};
use crate::{Cluster, Command, Report, Session, Setup, Violation};

/// All that a seed decides.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The cluster, which may be changed before the run.
    pub setup: Setup,
    seed: u64,
    rng: SmallRng,
    /// When the network heals.
    calm: Time,
    /// How many requests a session submits.
    requests: usize,
}

/// What happens to a node at a set time.
#[derive(Clone, Copy)]
enum Incident {
    Pause(NodeId, Time),
    Kill(ReplicaId),
    NewSession { client: ClientId, old_one_dies: bool },
}

impl Plan {
    /// Draws a plan.
    pub fn new(protocol: Protocol, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let setup = setup(protocol, &mut rng);
        let calm = Time(0) + Duration::from_millis(pick(&mut rng, &[5, 20, 60, 200]));
        // Signatures are dear in real time.
        let most = if protocol.signs { 60 } else { 300 };
        let requests = rng.random_range(1..=most / setup.settings.clients);
        Self { setup, seed, rng, calm, requests }
    }

    /// Runs the load under the faults, then heals the network and [settles](Cluster::settle).
    ///
    /// # Panics
    /// If [`setup`](Self::setup) was changed to settings that cannot work.
    pub fn run(mut self) -> Report {
        let mut cluster = Cluster::new(self.setup.clone()).expect("a plan's settings work");
        let outcome = self.storm(&mut cluster).and_then(|()| {
            cluster.heal();
            cluster.settle()
        });
        cluster.report(self.seed, outcome.err())
    }

    fn storm(&mut self, cluster: &mut Cluster) -> Result<(), Violation> {
        let mut weather = Weather::new(&mut self.rng, cluster.group(), self.calm);
        cluster.set_rule(move |packet, now| weather.fate(packet, now));
        let mut sessions: Vec<Session> =
            cluster.group().clients().map(|client| self.start_session(client, cluster)).collect();

        for (time, incident) in self.incidents(cluster.group().quorums) {
            cluster.run_for(time - cluster.now())?;
            match incident {
                Incident::Pause(node, until) => cluster.pause(node, until),
                Incident::Kill(replica) => cluster.kill(replica),
                Incident::NewSession { client, old_one_dies } => {
                    if old_one_dies {
                        cluster.disconnect(sessions[client.index()]);
                    }
                    sessions[client.index()] = self.start_session(client, cluster);
                }
            }
        }
        cluster.run_for(self.calm - cluster.now())
    }

    fn incidents(&mut self, quorums: Quorums) -> Vec<(Time, Incident)> {
        let rng = &mut self.rng;
        let mut incidents = Vec::new();
        for _ in 0..pick(rng, &[0, 0, 1, 2]) {
            let (replica, when) = (rng.random_range(0..quorums.n), spell(rng, self.calm));
            incidents
                .push((when.start, Incident::Pause(ReplicaId(replica as u8).into(), when.end)));
        }
        for _ in 0..pick(rng, &[0, 0, 0, 1, 2]) {
            let client = ClientId(rng.random_range(0..self.setup.settings.clients) as u16);
            let incident = Incident::NewSession { client, old_one_dies: rng.random() };
            incidents.push((spell(rng, self.calm).start, incident));
        }
        // No protocol replaces its leader, so replica 0 lives.
        for _ in 0..pick(rng, &[0, 0, quorums.f]) {
            let replica = ReplicaId(rng.random_range(1..quorums.n) as u8);
            incidents.push((spell(rng, self.calm).start, Incident::Kill(replica)));
        }
        incidents.sort_by_key(|&(time, _)| time);
        incidents
    }

    /// Spreads a session's requests, in bursts, over what is left of the storm.
    fn start_session(&mut self, client: ClientId, cluster: &mut Cluster) -> Session {
        let session = cluster.connect(client);
        let (mut due, burst) = (cluster.now(), pick(&mut self.rng, &[1, 1, 4, 30]));
        let longest_gap = (self.calm - due) * 2 / (self.requests as u32 / burst + 2);
        for index in 0..self.requests as u32 {
            if index % burst == 0 {
                due = due + self.rng.random_range(Duration::ZERO..=longest_gap);
            }
            let has_room = self.setup.settings.limits == Limits::default();
            let command = Command {
                key: self.rng.random(),
                writes: self.rng.random(),
                request_bytes: self.size(has_room && index == 1),
                reply_bytes: self.size(has_room && index == 2)
                    + usize::from(self.rng.random::<bool>()),
            };
            cluster.submit(session, command, due);
        }
        session
    }

    fn size(&mut self, may_be_huge: bool) -> usize {
        let mtu = self.setup.settings.mtu;
        match self.rng.random_range(0..20) {
            0..4 if may_be_huge => MAX_MESSAGE_BYTES,
            0..2 => 0,
            2 => self.rng.random_range(mtu - 300..mtu),
            3 => self.rng.random_range(0..4 * mtu),
            _ => self.rng.random_range(0..200),
        }
    }
}

fn setup(protocol: Protocol, rng: &mut SmallRng) -> Setup {
    let (mtu, per_fault) = (pick(rng, &[1500, 1500, 2000, 9000]), protocol.replicas_per_fault);
    let extra = pick(rng, &[0, 0, 0, per_fault.min(1), per_fault, per_fault + per_fault.min(1)]);
    let settings = Settings {
        replicas: Some(protocol.min_replicas() + extra),
        clients: rng.random_range(1..=4),
        mtu,
        batch: pick(rng, &[1, 3, 16, 400]),
        bundle: pick(rng, &[None, None, Some(1), Some(3)]),
        hash: pick(rng, &[HashKind::Blake3, HashKind::Sha256]),
        limits: if rng.random_ratio(1, 12) { Limits::default() } else { small_limits(mtu, rng) },
        ..Settings::default()
    };
    let turn_cost = Duration::from_nanos(pick(rng, &[200, 2000, 20_000]));
    Setup {
        protocol,
        settings,
        medium: Medium { proves_sender: rng.random(), always_switched: rng.random() },
        controller_delay: Duration::from_millis(rng.random_range(1..=10)),
        disk_delay: pick(rng, &[None, None, Some(20), Some(150)]).map(Duration::from_micros),
        turn_cost,
        service: if rng.random_ratio(2, 3) { Service::speculative } else { Service::committed },
        stepped: rng.random(),
        ballast_bytes: if rng.random_ratio(1, 12) { 300_000 } else { pick(rng, &[0, 0, 4000]) },
    }
}

fn small_limits(mtu: usize, rng: &mut SmallRng) -> Limits {
    let window_slots = pick(rng, &[4, 16, 64, 1024]);
    let checkpoint_slots = pick(rng, &[1, 2, 5, 8, 32]).min(window_slots / 2);
    let snapshot_bytes = pick(rng, &[1, 2000, 20_000]);
    Limits {
        window_slots,
        checkpoint_slots,
        snapshot_bytes,
        log_bytes: (snapshot_bytes + checkpoint_slots * mtu as u64) * pick(rng, &[2, 2, 4, 50]),
        session_bytes: mtu * pick(rng, &[1, 5, 5, 50]),
        session_frames: pick(rng, &[2, 8, 8, 64]),
        retry: Duration::from_micros(pick(rng, &[100, 500, 500])),
    }
}
