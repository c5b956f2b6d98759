//! The wire format. All integers are big-endian. `docs/wire.md` has the layout.
//!
//! A frame is a fixed [`Header`], a body, and a MAC where the links need one. Requests travel in
//! [`Bundle`]s and replies in [`ReplyBody`]s, each a piece of its session's stream of
//! [`messages`]. Log slots travel between replicas as [`Entry`]s.

mod bundle;
mod entry;
mod header;
mod kind;
pub mod messages;

pub use bundle::{Bundle, BundleHead, ReplyBody, ReplyHead, SessionId};
pub use entry::{ENTRY_PREFIX_BYTES, Entry, EntryPrefix, entries};
pub use header::{Flags, Frame, HEADER_BYTES, Header};
pub use kind::Kind;

use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::Reject;

/// Splits a fixed-size value off the front of a body.
#[inline]
pub fn take<T: FromBytes + KnownLayout + Immutable>(bytes: &[u8]) -> Result<(&T, &[u8]), Reject> {
    T::ref_from_prefix(bytes).map_err(|_| Reject::Malformed)
}

/// Reads a body that is a list of numbers.
pub fn numbers(bytes: &[u8]) -> Result<&[U64], Reject> {
    <[U64]>::ref_from_bytes(bytes).map_err(|_| Reject::Malformed)
}
