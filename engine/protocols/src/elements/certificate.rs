//! Signed votes, which a leader can pass on as evidence.

use chelate_core::wire::{HEADER_BYTES, Header, Kind};
use chelate_core::{Digest, Group, Reject, ReplicaId, Signature, Sink, Slot, View};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::ledger::Link;

/// One replica's signed vote for a link. A certificate is a list of them, in as many frames as it takes.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct SignedVote {
    signer: U32,
    slot: U64,
    digest: [u8; 32],
    signature: Signature,
}

/// What a vote is about, beside its link.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub group: &'a Group,
    pub phase: Kind,
    pub view: View,
}

impl Subject<'_> {
    /// The signed bytes are a header, which covers cluster, group, epoch, phase, view and link.
    fn message(self, link: Link) -> [u8; HEADER_BYTES] {
        let mut message = [0; HEADER_BYTES];
        Header { view: self.view, digest: link.digest, ..Header::new(self.phase, link.slot) }
            .write(self.group, 0, &mut message);
        message
    }
}

impl SignedVote {
    pub fn sign(me: ReplicaId, link: Link, subject: Subject<'_>, sink: &mut Sink<'_>) -> Self {
        let signature = sink.keys().sign(&subject.message(link));
        Self {
            signer: u32::from(me.0).into(),
            slot: link.slot.0.into(),
            digest: link.digest.0,
            signature,
        }
    }

    pub fn parse_all(body: &[u8]) -> Result<&[Self], Reject> {
        <[Self]>::ref_from_bytes(body).map_err(|_| Reject::Malformed)
    }

    pub fn signer(&self, group: &Group) -> Result<ReplicaId, Reject> {
        let signer = self.signer.get() as usize;
        (signer < group.quorums.n).then_some(ReplicaId(signer as u8)).ok_or(Reject::Malformed)
    }

    pub fn link(&self) -> Link {
        Link { slot: Slot(self.slot.get()), digest: Digest(self.digest) }
    }

    pub fn verify(&self, subject: Subject<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let is_genuine = sink.keys().verify(
            self.signer(subject.group)?,
            &subject.message(self.link()),
            &self.signature,
        );
        is_genuine.then_some(()).ok_or(Reject::Forged)
    }
}
