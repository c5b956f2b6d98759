//! A whole group in simulated time.

use std::time::Duration;

use chelate_core::wire::{Header, SessionId};
use chelate_core::{
    ClientId, Counters, Endpoint, Fingerprint, Group, NodeId, ReplicaId, Secret, Service, Time,
};
use chelate_protocols::{Blueprint, Medium, Protocol, Settings, SettingsError};

use crate::caller::Caller;
use crate::check::{Checks, Event};
use crate::disk::SlowDisk;
use crate::host::Host;
use crate::network::{Links, Outbox, Puppet};
use crate::trace::Trace;
use crate::violation::ensure;
use crate::{Command, Ending, Fate, Packet, Property, Store, Violation};

/// How long a healed group may take to finish its requests, and then to agree.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long an idle group gets for its timers to back off, and is then watched.
const WATCH: Duration = Duration::from_millis(500);
/// While it is watched: room for a few heartbeats at the longest back-off, each crossing a switch.
const IDLE_EVENTS_PER_REPLICA: u64 = 25;
/// More turns than this in one wait mean that a node spins, or that nodes keep each other busy.
const MOST_TURNS: u64 = 3_000_000;

/// What a cluster is made of.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The protocol.
    pub protocol: Protocol,
    /// The group's settings.
    pub settings: Settings,
    /// What the links give.
    pub medium: Medium,
    /// How long frames take to reach the controller.
    pub controller_delay: Duration,
    /// How long a write takes, if nodes have disks.
    pub disk_delay: Option<Duration>,
    /// How long a turn takes. Frames that arrive meanwhile make up the next burst.
    pub turn_cost: Duration,
    /// Makes a replica's service from its store.
    pub service: fn(Store) -> Service,
    /// Whether the store takes snapshots in steps.
    pub stepped: bool,
    /// What the store adds to its snapshots.
    pub ballast_bytes: usize,
}

impl Setup {
    /// Default settings on links that prove their sender, with speculation and no disks.
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            settings: Settings::default(),
            medium: Medium { proves_sender: true, always_switched: false },
            controller_delay: Duration::from_millis(1),
            disk_delay: None,
            turn_cost: Duration::from_micros(1),
            service: Service::speculative,
            stepped: false,
            ballast_bytes: 0,
        }
    }
}

/// One life of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Session {
    /// The client.
    pub client: ClientId,
    host: usize,
}

type Rule = Box<dyn FnMut(&Packet, Time) -> Fate>;

/// The nodes of a group, the network between them, and the checks. Time starts at zero, and passes
/// only in the methods that can return a [`Violation`].
pub struct Cluster {
    setup: Setup,
    blueprint: Blueprint,
    now: Time,
    hosts: Vec<Host>,
    links: Links,
    rule: Rule,
    held: Vec<Packet>,
    trace: Trace,
    checks: Checks,
    turns: u64,
    frames: u64,
    faults: u64,
}

impl Cluster {
    /// A group on a perfect network, with no client session yet.
    pub fn new(setup: Setup) -> Result<Self, SettingsError> {
        let blueprint =
            Blueprint::new(setup.protocol, &setup.settings, setup.medium, Secret([7; 32]))?;
        let mut cluster = Self {
            checks: Checks::new(blueprint.group(), setup.disk_delay.is_some()),
            setup,
            blueprint,
            now: Time(0),
            hosts: Vec::new(),
            links: Links::default(),
            rule: Box::new(|_, _| Fate::Deliver),
            held: Vec::new(),
            trace: Trace::default(),
            turns: 0,
            frames: 0,
            faults: 0,
        };
        let servers = cluster.blueprint.nodes().into_iter().filter_map(|id| cluster.server(id));
        cluster.hosts = servers.map(Host::new).collect();
        Ok(cluster)
    }

    /// The group.
    pub fn group(&self) -> &Group {
        self.blueprint.group()
    }

    /// The simulated time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Starts a session of this client. Any earlier one runs on, and gets the same frames.
    pub fn connect(&mut self, client: ClientId) -> Session {
        let (host, probe) = (self.hosts.len(), self.checks.probe.clone());
        let around = |client| Caller::new(client, probe);
        self.hosts.push(Host::new(self.blueprint.client(client, SessionId(host as u64), around)));
        Session { client, host }
    }

    /// Stops a session's client. Its unfinished requests may or may not run.
    pub fn disconnect(&mut self, session: Session) {
        self.hosts[session.host].busy_until = Time::NEVER;
        self.checks.clients.abandon(session);
        self.faults += 1;
    }

    /// Has the session submit a command once `due` has come and it has room. Returns its id.
    pub fn submit(&mut self, session: Session, command: Command, due: Time) -> usize {
        let id = self.checks.clients.next_id();
        let request = command.encode(id);
        self.checks.clients.add(session, request.clone());
        let caller = self.hosts[session.host].endpoint.node_mut::<Caller>();
        caller.expect("a session's node is a caller").enqueue(id, due, request);
        id
    }

    /// How the request with this id ended, if it has.
    pub fn ending(&self, id: usize) -> Option<&Ending> {
        self.checks.clients.ending(id)
    }

    /// Lets `rule` decide the fate of every packet that is sent from now on, given the time.
    pub fn set_rule(&mut self, rule: impl FnMut(&Packet, Time) -> Fate + 'static) {
        self.rule = Box::new(rule);
    }

    /// Delivers every packet that is sent from now on.
    pub fn heal(&mut self) {
        self.set_rule(|_, _| Fate::Deliver);
    }

    /// Hands over the packets whose fate was [`Fate::Hold`].
    pub fn take_held(&mut self) -> Vec<Packet> {
        std::mem::take(&mut self.held)
    }

    /// Puts a packet on its link, past the rule.
    pub fn inject(&mut self, packet: Packet) {
        self.links.launch(packet, self.now);
    }

    /// The packets in which `source` would send this frame, with its own keys.
    pub fn forge(&self, source: NodeId, header: Header, body: &[u8]) -> Vec<Packet> {
        let mut outbox = Outbox::default();
        let puppet = Box::new(Puppet(header, body.into()));
        self.blueprint.endpoint(source, puppet).turn(self.now, &mut outbox);
        outbox.into_packets(source, self.group())
    }

    /// Sends a frame from one node to another behind the sender's back, past the rule.
    pub fn speak(&mut self, from: NodeId, to: NodeId, header: Header, body: &[u8]) {
        for packet in self.forge(from, Header { from, to, ..header }, body) {
            self.inject(packet);
        }
    }

    /// Gives a node no turn before `until`. Its frames queue up meanwhile.
    pub fn pause(&mut self, node: NodeId, until: Time) {
        for host in self.hosts.iter_mut().filter(|host| host.endpoint.id() == node) {
            host.busy_until = host.busy_until.max(until);
        }
        self.faults += 1;
    }

    /// Stops a replica for good. It no longer has to catch up.
    pub fn kill(&mut self, replica: ReplicaId) {
        self.pause(replica.into(), Time::NEVER);
    }

    /// Lets this much time pass.
    pub fn run_for(&mut self, span: Duration) -> Result<(), Violation> {
        self.run_until(self.now + span, |_| false)
    }

    /// Lets time pass until every request has ended, and demands that it takes at most 5 s.
    pub fn finish_requests(&mut self) -> Result<(), Violation> {
        self.run_until(self.now + PATIENCE, |cluster| cluster.checks.clients.awaited() == 0)?;
        self.checked(|cluster| {
            let left = cluster.checks.clients.awaited();
            ensure!(left == 0, Progress, "{left} requests do not finish");
            Ok(())
        })
    }

    /// Demands that all requests end, that the live replicas reach one state and go quiet, and that
    /// the clients' history passes every check.
    pub fn settle(&mut self) -> Result<(), Violation> {
        self.finish_requests()?;
        let deadline = self.now + PATIENCE;
        loop {
            self.run_for(WATCH)?;
            match self.checked(Self::check_states) {
                Err(lag) if lag.property == Property::Progress && self.now < deadline => {}
                outcome => break outcome?,
            }
        }
        self.checked(|cluster| cluster.checks.conclude())?;

        self.run_for(WATCH)?;
        let before = (self.turns, self.frames);
        self.run_for(WATCH)?;
        self.checked(|cluster| {
            let (turns, frames) = (cluster.turns - before.0, cluster.frames - before.1);
            let most = IDLE_EVENTS_PER_REPLICA * cluster.group().quorums.n as u64;
            ensure!(
                turns.max(frames) <= most,
                Quiet,
                "an idle group took {turns} turns and sent {frames} frames in {WATCH:?}"
            );
            cluster.check_states()
        })
    }

    /// A replica's history and state, unless it holds slots that are not final.
    pub fn fingerprint(&mut self, replica: ReplicaId) -> Option<Fingerprint> {
        self.hosts[replica.index()].endpoint.fingerprint()
    }

    /// What this node has counted, or with `None` all nodes together.
    pub fn counters(&self, node: Option<NodeId>) -> Counters {
        let mut sum = Counters::default();
        let endpoints = self.hosts.iter().map(|host| &host.endpoint);
        for endpoint in endpoints.filter(|it| node.is_none_or(|node| node == it.id())) {
            sum += endpoint.counters();
        }
        sum
    }

    pub(crate) fn report(&self, seed: u64, violation: Option<Violation>) -> crate::Report {
        crate::Report {
            seed,
            violation,
            faults_injected: self.faults,
            requests_completed: self.checks.clients.completed() as u64,
            counters: self.counters(None),
            trace_hash: self.trace.hash,
        }
    }

    /// Makes any node but a client.
    fn server(&self, id: NodeId) -> Option<Endpoint> {
        let Setup { service, stepped, ballast_bytes, controller_delay, .. } = self.setup;
        let probe = self.checks.probe.clone();
        let disk = self.setup.disk_delay.map(|delay| SlowDisk::new(id, delay, probe.clone()));
        let endpoint = match (id, id.replica()) {
            (NodeId::SWITCH, _) => return Some(self.blueprint.switch()),
            (NodeId::CONTROLLER, _) => self.blueprint.controller(controller_delay)?,
            (_, replica) => {
                let replica = replica?;
                let store = Store::new(replica, probe.clone(), ballast_bytes, stepped);
                self.blueprint.replica(replica, service(store)).with_observer(Box::new(move |it| {
                    let (slot, time, bundle) = (it.slot, it.time, it.bundle.into());
                    probe.tell(Event::Decided { replica, slot, time, bundle });
                }))
            }
        };
        Some(match disk {
            Some(disk) => endpoint.with_disk(Box::new(disk)),
            None => endpoint,
        })
    }

    fn run_until(&mut self, end: Time, is_done: impl Fn(&Self) -> bool) -> Result<(), Violation> {
        let most_turns = self.turns + MOST_TURNS;
        self.checked(|cluster| {
            while !is_done(cluster) && cluster.step(end)? {
                ensure!(cluster.turns < most_turns, Quiet, "the group never comes to rest");
            }
            Ok(())
        })
    }

    /// Moves on to the next instant at which anything happens. Returns whether that was by `end`.
    fn step(&mut self, end: Time) -> Result<bool, Violation> {
        let next = self.hosts.iter().map(Host::due).fold(self.links.next_arrival(), Time::min);
        self.now = self.now.max(next.min(end));
        if next > end {
            return Ok(false);
        }
        while let Some(packet) = self.links.land(self.now) {
            let hop = packet.hop;
            let mut hosts = self.hosts.iter_mut().filter(|host| host.endpoint.id() == hop);
            if let Some(first) = hosts.next() {
                hosts.for_each(|twin| twin.enqueue(packet.clone()));
                first.enqueue(packet);
            }
        }
        for index in 0..self.hosts.len() {
            if self.hosts[index].due() <= self.now {
                let Setup { turn_cost, medium, .. } = self.setup;
                let sent = self.hosts[index].serve(self.now, turn_cost, medium.proves_sender)?;
                self.turns += 1;
                sent.into_iter().for_each(|packet| self.route(packet));
                self.checks.after_turn(self.now)?;
            }
        }
        Ok(true)
    }

    fn route(&mut self, mut packet: Packet) {
        let fate = (self.rule)(&packet, self.now);
        self.trace.record(self.now, &packet, &fate);
        self.frames += 1;
        self.faults += u64::from(fate != Fate::Deliver);
        match fate {
            Fate::Deliver => self.inject(packet),
            Fate::Drop => {}
            Fate::Hold => self.held.push(packet),
            Fate::Delay(delay) => self.links.launch(packet, self.now + delay),
            Fate::Repeat(delay) => {
                self.inject(packet.clone());
                self.links.launch(packet, self.now + delay);
            }
            Fate::Damage(bytes) => {
                packet.bytes = bytes;
                self.inject(packet);
            }
            Fate::Replace(header, body) => {
                for lie in self.forge(packet.source, header, &body) {
                    self.inject(lie);
                }
            }
        }
    }

    fn live_fingerprints(&mut self) -> Vec<Option<Fingerprint>> {
        let n = self.group().quorums.n;
        let live = self.hosts[..n].iter_mut().filter(|host| host.is_alive());
        live.map(|host| host.endpoint.fingerprint()).collect()
    }

    fn check_states(&mut self) -> Result<(), Violation> {
        let states = self.live_fingerprints();
        let slots: Vec<_> = states.iter().map(|state| state.map(|state| state.slot.0)).collect();
        let is_level = slots.iter().all(|slot| slot.is_some() && *slot == slots[0]);
        ensure!(is_level, Progress, "the live replicas stay at slots {slots:?}");
        let is_same = states.iter().all(|state| *state == states[0]);
        ensure!(is_same, Agreement, "the live replicas' states differ: {states:?}");
        Ok(())
    }

    /// Adds the trace to a violation.
    fn checked(
        &mut self,
        check: impl FnOnce(&mut Self) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        check(self).map_err(|broken| Violation { trace: self.trace.to_string(), ..broken })
    }
}
