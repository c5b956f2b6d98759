//! A stream of requests or replies: each is a 32-bit length, then that many bytes. The stream may
//! be cut into frames anywhere.

use crate::{MAX_MESSAGE_BYTES, Output};

/// What a message adds to its bytes.
pub const PREFIX_BYTES: usize = 4;

/// What the front of a stream holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// A whole message.
    Whole(&'a [u8]),
    /// A length over the limit, which stands alone for a message that was left out.
    TooLarge,
}

/// Takes the first message off the stream, or returns `None` if it has not all arrived.
#[inline]
pub fn next<'a>(stream: &mut &'a [u8]) -> Option<Message<'a>> {
    let (prefix, rest) = stream.split_first_chunk::<PREFIX_BYTES>()?;
    let len = u32::from_be_bytes(*prefix) as usize;
    if len > MAX_MESSAGE_BYTES {
        *stream = rest;
        return Some(Message::TooLarge);
    }
    let (message, rest) = rest.split_at_checked(len)?;
    *stream = rest;
    Some(Message::Whole(message))
}

/// Appends bytes that may well be none. An empty slice or vector points nowhere, and copying even
/// nothing there costs glibc's masked vector moves about 50 ns.
#[inline]
pub fn extend(stream: &mut Vec<u8>, bytes: &[u8]) {
    if !bytes.is_empty() {
        stream.extend_from_slice(bytes);
    }
}

/// Appends the message that `write` writes. One over the limit becomes [`Message::TooLarge`].
#[inline]
pub fn append(stream: &mut Vec<u8>, write: impl FnOnce(&mut Output<'_>)) {
    stream.extend_from_slice(&[u8::MAX; PREFIX_BYTES]);
    let start = stream.len();
    write(&mut Output::new(stream));
    match stream.len() - start {
        len @ ..=MAX_MESSAGE_BYTES => {
            stream[start - PREFIX_BYTES..start].copy_from_slice(&(len as u32).to_be_bytes());
        }
        _ => stream.truncate(start),
    }
}
