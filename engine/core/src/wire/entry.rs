//! Log slots as they travel between replicas, several to a frame.

use zerocopy::big_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::take;
use crate::{Reject, Time};

/// What an entry adds to its bundle.
pub const ENTRY_PREFIX_BYTES: usize = size_of::<EntryPrefix>();

/// What precedes an entry's bundle.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct EntryPrefix {
    time: U64,
    len: U16,
    ends_batch: U16,
}

/// The contents of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The stamp of whoever ordered it.
    pub time: Time,
    /// Whether replicas vote on the history up to here.
    pub ends_batch: bool,
    /// The encoded bundle, or nothing for a no-op.
    pub bundle: &'a [u8],
}

impl Entry<'_> {
    /// A slot that runs nothing.
    pub const NO_OP: Entry<'static> = Entry { time: Time(0), ends_batch: false, bundle: &[] };

    /// Whether the slot runs nothing.
    #[inline]
    pub fn is_no_op(&self) -> bool {
        self.bundle.is_empty()
    }

    /// The encoding is this prefix, then the bundle.
    #[inline]
    pub fn prefix(&self) -> EntryPrefix {
        EntryPrefix {
            time: self.time.0.into(),
            len: (self.bundle.len() as u16).into(),
            ends_batch: u16::from(self.ends_batch).into(),
        }
    }
}

/// Decodes a body that is a run of entries. An error is the last item.
#[inline]
pub fn entries(mut body: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, Reject>> {
    std::iter::from_fn(move || {
        let bytes = Some(std::mem::take(&mut body)).filter(|bytes| !bytes.is_empty())?;
        Some(take::<EntryPrefix>(bytes).and_then(|(prefix, rest)| {
            let (bundle, rest) =
                rest.split_at_checked(prefix.len.get().into()).ok_or(Reject::Malformed)?;
            body = rest;
            Ok(Entry { time: Time(prefix.time.get()), ends_batch: prefix.ends_batch != 0, bundle })
        }))
    })
}
