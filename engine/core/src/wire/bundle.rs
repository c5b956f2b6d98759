//! The pieces of a session's two streams.

use zerocopy::big_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::take;
use crate::{ClientId, DIGEST_BLOCK, Group, Reject, Seal};

/// One life of a client. A higher one replaces a lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u64);

/// What starts a bundle.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct BundleHead {
    /// The author.
    pub client: U16,
    /// How many requests end in this bundle. It only sizes batches.
    pub requests: U16,
    /// The bytes of the request stream that follow.
    pub stream_len: U16,
    /// How many frames of bundles the session had sent before this one, repeats included, modulo
    /// 2^16. Complaints echo it, so that the client can tell news from what it has acted on.
    pub serial: U16,
    /// The author's session.
    pub session: U64,
    /// The bundle's place in the session, from 0.
    pub number: U64,
    /// The client has every reply frame before this one.
    pub acknowledged: U64,
}

/// A piece of a client's request stream that fits one frame: a head, the stream's bytes, zeros up
/// to a whole block if it gets a digest, and the client's tags if the protocol has them.
#[derive(Clone, Copy, Debug)]
pub struct Bundle<'a> {
    /// The head.
    pub head: &'a BundleHead,
    /// The piece of the stream.
    pub stream: &'a [u8],
    /// All but the tags, which is what the digest covers.
    pub covered: &'a [u8],
    /// A tag for each replica, or nothing.
    pub tags: &'a [u8],
}

impl<'a> Bundle<'a> {
    /// The length, without tags, of a bundle that carries this much of a stream.
    #[inline]
    pub fn covered_len(stream_len: usize, group: &Group) -> usize {
        let len = size_of::<BundleHead>() + stream_len;
        if group.seal == Seal::None { len } else { len.next_multiple_of(DIGEST_BLOCK) }
    }

    /// Decodes a bundle of one of the group's clients.
    #[inline]
    pub fn parse(bytes: &'a [u8], group: &Group) -> Result<Self, Reject> {
        let (head, rest) = take::<BundleHead>(bytes)?;
        let stream_len = usize::from(head.stream_len.get());
        let covered_len = Self::covered_len(stream_len, group);
        let sound = bytes.len() == covered_len + group.tag_bytes()
            && covered_len <= group.bundle_bytes()
            && usize::from(head.client.get()) < group.clients;
        if !sound {
            return Err(Reject::Malformed);
        }
        let (covered, tags) = bytes.split_at(covered_len);
        Ok(Self { head, stream: &rest[..stream_len], covered, tags })
    }

    /// Decodes a bundle that must be this client's.
    #[inline]
    pub fn parse_from(author: ClientId, bytes: &'a [u8], group: &Group) -> Result<Self, Reject> {
        let bundle = Self::parse(bytes, group)?;
        if bundle.client() == author { Ok(bundle) } else { Err(Reject::Forged) }
    }

    /// The author.
    #[inline]
    pub fn client(&self) -> ClientId {
        ClientId(self.head.client.get())
    }
}

/// What starts the body of a reply frame.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct ReplyHead {
    /// The client's session.
    pub session: U64,
    /// The frame's place in the session's reply stream, from 0.
    pub number: U64,
}

/// A piece of a session's reply stream. Every replica cuts the stream at the same places.
#[derive(Clone, Copy, Debug)]
pub struct ReplyBody<'a> {
    /// The head.
    pub head: &'a ReplyHead,
    /// The piece of the stream.
    pub stream: &'a [u8],
}

impl<'a> ReplyBody<'a> {
    /// The most bytes of the stream in one frame.
    pub fn capacity(group: &Group) -> usize {
        group.body_bytes() - size_of::<ReplyHead>()
    }

    /// Decodes the body of a reply frame.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Reject> {
        take(bytes).map(|(head, stream)| Self { head, stream })
    }
}
