//! The vote, prepare and commit elements: one round of cumulative votes, in a topology.

use std::sync::Arc;

use chelate_core::wire::{Flags, Frame, Header, Kind};
use chelate_core::{Faults, Group, NodeId, Reject, ReplicaId, Sink, Slot, View};
use zerocopy::IntoBytes;

use super::certificate::{SignedVote, Subject};
use super::{Pace, Tally};
use crate::ledger::{Ledger, Link};

/// The topology atom: who sends votes to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// Each replica to the leader. Where it may lie, votes are signed and it passes a quorum of
    /// them on; otherwise it only tells the outcome, which [`Proposal`](super::Proposal) does.
    Star,
    /// Each replica to every other.
    Clique,
}

/// One round of votes. Where replicas may lie, a vote names a link of the history, and counts for
/// all slots up to it once this replica has the same link.
pub struct Phase {
    group: Arc<Group>,
    me: ReplicaId,
    kind: Kind,
    topology: Topology,
    view: View,
    tally: Tally,
    pace: Pace,
    cast: Link,
    /// For each replica, its oldest and newest votes for links that this one does not have yet.
    /// Were only the newest kept, a replica that always lags would never count any.
    early: Vec<[Option<Link>; 2]>,
    /// Each replica's latest signed vote that was counted here.
    signed: Vec<Option<SignedVote>>,
    certificate: Vec<SignedVote>,
    /// The slot of the leader's latest certificate.
    certified: Slot,
    rewinds: u64,
}

impl Phase {
    /// A round whose votes are frames of this kind, with a quorum such that any two intersect.
    pub fn new(group: &Arc<Group>, me: ReplicaId, kind: Kind, topology: Topology) -> Self {
        let n = group.quorums.n;
        Self {
            group: group.clone(),
            me,
            kind,
            topology,
            view: View(0),
            tally: Tally::new(n, group.quorums.intersecting()),
            pace: Pace::new(&group.limits),
            cast: Link::default(),
            early: vec![[None; 2]; n],
            signed: vec![None; n],
            certificate: Vec::with_capacity(n),
            certified: Slot(0),
            rewinds: 0,
        }
    }

    /// The last slot that has a quorum here or is final.
    #[inline]
    pub fn reached(&self, ledger: &Ledger) -> Slot {
        self.tally.reached().max(ledger.decided())
    }

    /// Whether a vote of this replica's still waits for its quorum.
    pub fn is_waiting(&self, ledger: &Ledger) -> bool {
        self.cast.slot > self.reached(ledger)
    }

    /// Takes a vote, or a certificate.
    #[inline]
    pub fn on_frame(
        &mut self,
        frame: &Frame<'_>,
        ledger: &Ledger,
        sink: &mut Sink<'_>,
    ) -> Result<(), Reject> {
        let (sender, header) = (frame.replica()?, &frame.header);
        if header.view != self.view {
            return Ok(());
        }
        self.follow_rewinds(ledger);
        let is_certificate = header.kind == Kind::CERTIFICATE;
        match (self.topology, self.is_signed()) {
            (Topology::Star, true) if is_certificate => {
                frame.expect_from(self.group.leader(self.view))?;
                self.certified = self.certified.max(header.slot);
            }
            (Topology::Star, _) if self.leads() && !is_certificate => {}
            (Topology::Clique, _) if !is_certificate => {}
            _ => return Err(Reject::Forbidden),
        }
        if self.is_signed() {
            self.count_signed(frame, ledger, sink)?;
        } else {
            self.count(sender, Link { slot: header.slot, digest: header.digest }, ledger);
        }
        if header.flags.has(Flags::AGAIN) {
            match self.topology {
                Topology::Clique => {
                    let link = self.cast_within(header.slot, ledger);
                    sink.send(sender, self.vote_header(link, Flags::NONE), &[]);
                }
                Topology::Star => self.send_certificate(sender.into(), sink),
            }
        }
        Ok(())
    }

    /// Votes for the log up to `position` when that is due, at once if it is `urgent`. Returns
    /// what is then [reached](Self::reached).
    #[inline]
    pub fn on_turn(
        &mut self,
        position: Slot,
        urgent: bool,
        ledger: &Ledger,
        sink: &mut Sink<'_>,
    ) -> Slot {
        self.follow_rewinds(ledger);
        let mut link = Link { slot: position, ..Link::default() };
        if self.checks_history() {
            link = ledger.history().within(position);
            self.count_early(ledger);
        }
        let mut answered = self.reached(ledger);
        if self.is_signed() && !self.leads() {
            // A certificate's later votes and this replica's own can make a quorum here that the
            // leader lacks.
            answered = answered.min(self.certified).max(ledger.decided());
        }
        if let Some(flags) = self.pace.poll(link.slot, answered, urgent, sink) {
            self.vote(link, flags, sink);
        }
        if self.is_signed() && self.leads() && self.tally.reached() > self.certified {
            self.certified = self.tally.reached();
            let votes =
                self.signed.iter().flatten().filter(|vote| vote.link().slot >= self.certified);
            self.certificate.clear();
            self.certificate.extend(votes.take(self.group.quorums.intersecting()));
            self.send_certificate(NodeId::REPLICAS, sink);
        }
        self.reached(ledger)
    }

    fn vote(&mut self, link: Link, flags: Flags, sink: &mut Sink<'_>) {
        let mine = self.me.index();
        if self.is_signed() && link != self.cast {
            self.signed[mine] = Some(SignedVote::sign(self.me, link, self.subject(), sink));
        }
        self.cast = link;
        self.tally.raise(self.me, link.slot);
        let body = self.signed[mine].as_slice().as_bytes();
        match self.topology {
            Topology::Clique => sink.send(NodeId::REPLICAS, self.vote_header(link, flags), &[]),
            Topology::Star if self.leads() => {}
            Topology::Star => {
                sink.send(self.group.leader(self.view), self.vote_header(link, flags), &[body])
            }
        }
    }

    fn count_signed(
        &mut self,
        frame: &Frame<'_>,
        ledger: &Ledger,
        sink: &mut Sink<'_>,
    ) -> Result<(), Reject> {
        for vote in SignedVote::parse_all(frame.body)? {
            let (signer, link) = (vote.signer(&self.group)?, vote.link());
            // A signature is dear, so none is checked once the frame can add nothing.
            let known = self.reached(ledger);
            if frame.header.slot <= known
                || link.slot <= known.max(self.tally.position(signer))
                || signer == self.me
            {
                continue;
            }
            // A leader has every link that can be voted on, and keeps only votes that it counts.
            if self.leads() && ledger.history().at(link.slot) != Some(link.digest) {
                return Err(Reject::WrongDigest);
            }
            vote.verify(self.subject(), sink)?;
            self.signed[signer.index()] = Some(*vote);
            self.count(signer, link, ledger);
        }
        Ok(())
    }

    #[inline]
    fn count(&mut self, voter: ReplicaId, link: Link, ledger: &Ledger) {
        let history = ledger.history();
        if !self.checks_history() || history.at(link.slot) == Some(link.digest) {
            self.tally.raise(voter, link.slot);
        } else if link.slot > history.last().slot {
            let [oldest, newest] = &mut self.early[voter.index()];
            let place = if oldest.is_none() { oldest } else { newest };
            if place.is_none_or(|kept| kept.slot < link.slot) {
                *place = Some(link);
            }
        }
    }

    fn count_early(&mut self, ledger: &Ledger) {
        for voter in self.group.replicas() {
            if self.early[voter.index()][0].is_some() {
                for link in std::mem::take(&mut self.early[voter.index()]).into_iter().flatten() {
                    self.count(voter, link, ledger);
                }
            }
        }
    }

    /// Votes that matched a history which has since been replaced count only for what is settled.
    #[inline]
    fn follow_rewinds(&mut self, ledger: &Ledger) {
        if std::mem::replace(&mut self.rewinds, ledger.rewinds()) != ledger.rewinds()
            && self.checks_history()
        {
            self.tally.cap(ledger.settled());
            self.pace.forget();
        }
    }

    fn send_certificate(&self, to: NodeId, sink: &mut Sink<'_>) {
        let header = Header { view: self.view, ..Header::new(Kind::CERTIFICATE, self.certified) };
        for votes in self.certificate.chunks(self.group.body_bytes() / size_of::<SignedVote>()) {
            sink.send(to, header, &[votes.as_bytes()]);
        }
    }

    /// As much of the last vote as a replica whose history ends at `slot` can check. With a full
    /// log, it gets no further until it has counted that.
    fn cast_within(&self, slot: Slot, ledger: &Ledger) -> Link {
        let history = ledger.history();
        let stands = history.at(self.cast.slot) == Some(self.cast.digest);
        if stands { history.within(slot.min(self.cast.slot)) } else { self.cast }
    }

    fn vote_header(&self, link: Link, flags: Flags) -> Header {
        Header { flags, view: self.view, digest: link.digest, ..Header::new(self.kind, link.slot) }
    }

    fn subject(&self) -> Subject<'_> {
        Subject { group: &self.group, phase: self.kind, view: self.view }
    }

    fn leads(&self) -> bool {
        self.group.leader(self.view) == self.me
    }

    fn checks_history(&self) -> bool {
        self.group.quorums.faults == Faults::Byzantine
    }

    fn is_signed(&self) -> bool {
        self.checks_history() && self.topology == Topology::Star
    }
}
