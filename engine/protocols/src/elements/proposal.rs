//! The proposal element: a leader orders bundles and sends them in batches, and the others store them.

use std::sync::Arc;

use chelate_core::wire::{Bundle, BundleHead, Entry, Frame, Header, Kind, entries, take};
use chelate_core::{
    Backoff, CLIENT_TAG_BYTES, ClientId, Count, Digest, Faults, Group, NodeId, Reject, ReplicaId,
    Seal, Sink, Slot, Time, View,
};

use super::{Intake, Repair, refuse};
use crate::ledger::{Ledger, identity, weight};

/// Both sides of a leader's proposals. Each bundle takes a slot, and a batch is a run of slots, so a
/// lost frame costs only the slots in it.
pub struct Proposal {
    group: Arc<Group>,
    me: ReplicaId,
    view: View,
    intake: Intake<Arrival>,
    /// Of each client, in a leader's log.
    latest: Vec<Latest>,
    repair: Repair,
    proposed: Slot,
    announced: Slot,
    heartbeat: Backoff,
}

/// A bundle's session, number and acknowledgement, and its slot.
type Latest = ([u64; 3], Slot);

#[derive(Clone, Copy)]
struct Arrival {
    /// `None` for a request that this replica is to order.
    slot: Option<Slot>,
    client: ClientId,
    time: Time,
    ends_batch: bool,
}

impl Proposal {
    /// The element of one replica, in the first view.
    pub fn new(group: &Arc<Group>, me: ReplicaId) -> Self {
        Self {
            group: group.clone(),
            me,
            view: View(0),
            intake: Intake::new(group),
            latest: vec![Latest::default(); group.clients],
            repair: Repair::new(&group.limits),
            proposed: Slot(0),
            announced: Slot(0),
            heartbeat: Backoff::new(group.limits.retry),
        }
    }

    /// The current view.
    pub fn view(&self) -> View {
        self.view
    }

    /// Whether this replica leads it.
    #[inline]
    pub fn leads(&self) -> bool {
        self.group.leader(self.view) == self.me
    }

    /// Takes requests, proposals and heartbeats, and leaves other kinds to the ledger.
    #[inline]
    pub fn on_frame(
        &mut self,
        frame: &Frame<'_>,
        ledger: &mut Ledger,
        sink: &mut Sink<'_>,
    ) -> Result<(), Reject> {
        match frame.header.kind {
            Kind::REQUEST if self.leads() => {
                let client = frame.client()?;
                let bundle = Bundle::parse_from(client, frame.body, &self.group)?;
                self.admit(
                    Arrival { slot: None, client, time: sink.now(), ends_batch: false },
                    &bundle,
                    ledger,
                    sink,
                );
                Ok(())
            }
            Kind::PROPOSE | Kind::ENTRIES | Kind::HEARTBEAT => self.on_leader(frame, ledger, sink),
            _ => ledger.on_frame(frame, sink),
        }
    }

    /// Checks the turn's bundles. A leader then proposes them, and the others ask for what they
    /// lack. Returns the last slot that this replica can vote for.
    ///
    /// With `hold_partial`, a leader keeps back a batch that is not full.
    #[inline]
    pub fn on_turn(
        &mut self,
        hold_partial: bool,
        ledger: &mut Ledger,
        sink: &mut Sink<'_>,
    ) -> Slot {
        let mine = self.me.index() * CLIENT_TAG_BYTES;
        self.intake.drain(|arrival, bytes, digest| {
            let tag = bytes[bytes.len() - self.group.tag_bytes() + mine..]
                .first_chunk()
                .expect("it was parsed");
            if sink.keys().check_client_tag(arrival.client.into(), &digest, tag) {
                store(*arrival, bytes, digest, &mut self.latest, ledger, sink);
            } else {
                sink.reject(Reject::WrongDigest);
            }
        });

        let ready = if self.leads() {
            self.propose(hold_partial, ledger, sink);
            self.proposed
        } else {
            let ask = Header { view: self.view, ..Header::new(Kind::FETCH, Slot(0)) };
            self.repair.poll(ledger, self.group.leader(self.view).into(), ask, sink);
            ledger.log().held()
        };
        if self.trusts_leader() {
            return ready;
        }
        ledger.hash(ready);
        ledger.history().last().slot
    }

    /// As a leader, says where the log ends when it has been quiet, or else the loss of its last
    /// frame would go unseen. One that is trusted also says at once what has become final.
    #[inline]
    pub fn announce(&mut self, ledger: &Ledger, sink: &mut Sink<'_>) {
        if !self.leads() {
            return;
        }
        let has_news = self.trusts_leader() && ledger.decided() > self.announced;
        if has_news {
            self.heartbeat.reset();
        }
        if sink.expired(&mut self.heartbeat) || has_news {
            sink.send(NodeId::REPLICAS, self.header(Kind::HEARTBEAT, self.proposed, ledger), &[]);
        }
    }

    #[inline]
    fn on_leader(
        &mut self,
        frame: &Frame<'_>,
        ledger: &mut Ledger,
        sink: &mut Sink<'_>,
    ) -> Result<(), Reject> {
        let header = &frame.header;
        frame.expect_from(self.group.leader(header.view))?;
        if header.view != self.view {
            return Ok(());
        }
        self.repair.hear_of(header.slot);
        if self.trusts_leader() {
            ledger.decide(header.mark);
        }
        for (index, entry) in (0..).zip(entries(frame.body)) {
            let (slot, Entry { time, ends_batch, bundle }) = (header.slot + index, entry?);
            let bundle = Bundle::parse(bundle, &self.group)?;
            if ledger.log().is_hole(slot) {
                self.admit(
                    Arrival { slot: Some(slot), client: bundle.client(), time, ends_batch },
                    &bundle,
                    ledger,
                    sink,
                );
            }
            self.repair.hear_of(slot);
        }
        Ok(())
    }

    #[inline]
    fn admit(
        &mut self,
        arrival: Arrival,
        bundle: &Bundle<'_>,
        ledger: &mut Ledger,
        sink: &mut Sink<'_>,
    ) {
        if self.group.seal == Seal::None {
            store(
                arrival,
                bundle.covered,
                identity(bundle.covered),
                &mut self.latest,
                ledger,
                sink,
            );
        } else {
            self.intake.push(arrival, bundle);
        }
    }

    #[inline]
    fn propose(&mut self, hold_partial: bool, ledger: &mut Ledger, sink: &mut Sink<'_>) {
        // Catching up can take a leader past its own proposals.
        self.proposed = self.proposed.max(ledger.settled());
        while self.proposed < ledger.log().held() {
            let (last, requests, is_full) = self.next_batch(ledger);
            if hold_partial && !is_full {
                return;
            }
            ledger.publish(self.proposed, last, !self.trusts_leader(), sink);
            let header = self.header(Kind::PROPOSE, self.proposed + 1, ledger);
            ledger.log().send(NodeId::REPLICAS, header, last, &self.group, sink);
            sink.count(Count::Batches, 1);
            sink.count(Count::BatchedRequests, requests as u64);
            self.proposed = last;
            self.heartbeat.reset();
        }
    }

    /// The last slot of the next batch, its requests, and whether it could take no more.
    #[inline]
    fn next_batch(&self, ledger: &Ledger) -> (Slot, usize, bool) {
        let log = ledger.log();
        let mut requests = 0;
        for slot in self.proposed.through(log.held()) {
            let more = weight(&log.get(slot).expect("it is held"));
            if requests > 0 && requests + more > self.group.batch {
                return (slot - 1, requests, true);
            }
            requests += more;
        }
        (log.held(), requests, requests >= self.group.batch)
    }

    fn header(&mut self, kind: Kind, slot: Slot, ledger: &Ledger) -> Header {
        self.announced = ledger.decided();
        Header { view: self.view, mark: self.announced, ..Header::new(kind, slot) }
    }

    fn trusts_leader(&self) -> bool {
        self.group.quorums.faults != Faults::Byzantine
    }
}

#[inline]
fn store(
    arrival: Arrival,
    bundle: &[u8],
    digest: Digest,
    latest: &mut [Latest],
    ledger: &mut Ledger,
    sink: &mut Sink<'_>,
) {
    let entry = Entry { time: arrival.time, ends_batch: arrival.ends_batch, bundle };
    if let Some(slot) = arrival.slot {
        return ledger.store(slot, entry, digest, sink);
    }
    let (head, _) = take::<BundleHead>(bundle).expect("it was parsed");
    let name = [head.session, head.number, head.acknowledged].map(u64::from);
    let (known, slot) = &mut latest[arrival.client.index()];
    // A client repeats its newest bundle when the group is slow. Another round would slow it more.
    if *known == name && *slot > ledger.decided() {
        return;
    }
    if ledger.append(entry, digest) {
        (*known, *slot) = (name, ledger.log().held());
    } else {
        refuse(arrival.client, bundle, sink);
    }
}
