//! The one header that starts every frame.

use std::ops::BitOr;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Kind;
use crate::keys::FRAME_TAG_BYTES;
use crate::{ClientId, Digest, Group, NodeId, Reject, ReplicaId, Slot, Time, View};

/// The length of the header: fixed, and a whole number of 32-bit words, for a switch's parser.
pub const HEADER_BYTES: usize = 84;

const MAGIC: [u8; 2] = *b"Ch";
const VERSION: u8 = 1;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Layout {
    magic: [u8; 2],
    version: u8,
    kind: u8,
    cluster: U32,
    epoch: U32,
    group: U16,
    body_len: U16,
    from: U16,
    to: U16,
    flags: U16,
    requests: U16,
    view: U32,
    slot: U64,
    mark: U64,
    time: U64,
    digest: [u8; 32],
}

/// The fields of a header that differ within a group. [`Kind`] says what each kind uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the frame means.
    pub kind: Kind,
    /// Variations on that.
    pub flags: Flags,
    /// The sender.
    pub from: NodeId,
    /// The receiver.
    pub to: NodeId,
    /// How many requests or replies end in the body. It only paces the receiver's turns.
    pub requests: u16,
    /// The sender's view.
    pub view: View,
    /// The slot that the frame is about.
    pub slot: Slot,
    /// A second slot: the last no-op, the last final slot, or the end of a range.
    pub mark: Slot,
    /// The switch's stamp.
    pub time: Time,
    /// The digest of a bundle, a history or a snapshot.
    pub digest: Digest,
}

/// Bits that vary a [`Kind`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u16);

impl Flags {
    /// None set.
    pub const NONE: Self = Self(0);
    /// On a reply: its slot is final.
    pub const FINAL: Self = Self(1);
    /// On a reply: a quorum has prepared its slot.
    pub const PREPARED: Self = Self(2);
    /// On a position: the slot itself is missing.
    pub const MISSING: Self = Self(4);
    /// On a checkpoint: it is of a snapshot, not of the history.
    pub const SNAPSHOT: Self = Self(8);
    /// The sender is stuck and repeats itself, so it would like to hear from the receiver.
    pub const AGAIN: Self = Self(16);

    /// Whether any bit of `flag` is set.
    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// These flags if the condition holds, and otherwise none.
    #[inline]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Header {
    /// A header about a slot, with its other fields zero. Sending it fills in both ends.
    #[inline]
    pub fn new(kind: Kind, slot: Slot) -> Self {
        Self {
            kind,
            flags: Flags::NONE,
            from: NodeId(0),
            to: NodeId(0),
            requests: 0,
            view: View(0),
            slot,
            mark: Slot(0),
            time: Time(0),
            digest: Digest::default(),
        }
    }

    /// Encodes the header of a frame in `group`.
    #[inline(always)]
    pub fn write(&self, group: &Group, body_len: usize, out: &mut [u8; HEADER_BYTES]) {
        *out = zerocopy::transmute!(Layout {
            magic: MAGIC,
            version: VERSION,
            kind: self.kind.0,
            cluster: group.cluster.into(),
            epoch: group.epoch.0.into(),
            group: group.number.into(),
            body_len: (body_len as u16).into(),
            from: self.from.0.into(),
            to: self.to.0.into(),
            flags: self.flags.0.into(),
            requests: self.requests.into(),
            view: self.view.0.into(),
            slot: self.slot.0.into(),
            mark: self.mark.0.into(),
            time: self.time.0.into(),
            digest: self.digest.0,
        });
    }
}

/// A frame of the right group and length. One that reaches a node is also authenticated, and its
/// sender is a node of the group.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The header.
    pub header: Header,
    /// What follows it, without the MAC.
    pub body: &'a [u8],
    /// The whole frame.
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Decodes a frame of `group`.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], group: &Group) -> Result<Self, Reject> {
        let (raw, rest) = Layout::ref_from_prefix(bytes).map_err(|_| Reject::Truncated)?;
        let ours = (raw.magic, raw.version) == (MAGIC, VERSION)
            && raw.cluster == group.cluster
            && raw.group == group.number
            && raw.epoch == group.epoch.0;
        if !ours {
            return Err(Reject::Foreign);
        }
        let body_len = usize::from(raw.body_len.get());
        let expected = body_len + if group.links.mac { FRAME_TAG_BYTES } else { 0 };
        if rest.len() > expected || body_len > group.body_bytes() {
            return Err(Reject::Oversized);
        }
        if rest.len() < expected {
            return Err(Reject::Truncated);
        }
        let header = Header {
            kind: Kind(raw.kind),
            flags: Flags(raw.flags.get()),
            from: NodeId(raw.from.get()),
            to: NodeId(raw.to.get()),
            requests: raw.requests.get(),
            view: View(raw.view.get()),
            slot: Slot(raw.slot.get()),
            mark: Slot(raw.mark.get()),
            time: Time(raw.time.get()),
            digest: Digest(raw.digest),
        };
        Ok(Self { header, body: &rest[..body_len], bytes })
    }

    /// The sender, which must be a replica.
    #[inline]
    pub fn replica(&self) -> Result<ReplicaId, Reject> {
        self.header.from.replica().ok_or(Reject::Forbidden)
    }

    /// The sender, which must be a client.
    #[inline]
    pub fn client(&self) -> Result<ClientId, Reject> {
        self.header.from.client().ok_or(Reject::Forbidden)
    }

    /// Checks that this node sent the frame.
    #[inline]
    pub fn expect_from(&self, sender: impl Into<NodeId>) -> Result<(), Reject> {
        if self.header.from == sender.into() { Ok(()) } else { Err(Reject::Forbidden) }
    }
}
