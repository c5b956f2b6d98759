//! The hash of a run, and its last frames.

use std::collections::VecDeque;
use std::fmt;

use chelate_core::wire::Header;
use chelate_core::{NodeId, Time};

use crate::{Fate, Packet};

const LINES: usize = 30;

#[derive(Default)]
pub(crate) struct Trace {
    pub hash: u64,
    tail: VecDeque<Line>,
}

struct Line {
    time: Time,
    source: NodeId,
    hop: NodeId,
    header: Header,
    fate: &'static str,
}

impl Trace {
    pub fn record(&mut self, time: Time, packet: &Packet, fate: &Fate) {
        let fate = match fate {
            Fate::Deliver => "",
            Fate::Drop => " (lost)",
            Fate::Hold => " (held)",
            Fate::Delay(_) => " (delayed)",
            Fate::Repeat(_) => " (repeated)",
            Fate::Damage(_) => " (damaged)",
            Fate::Replace(..) => " (replaced)",
        };
        let Packet { source, hop, header, .. } = *packet;
        self.mix(&time.0.to_le_bytes());
        self.mix(&hop.0.to_le_bytes());
        self.mix(fate.as_bytes());
        self.mix(&packet.bytes);
        if self.tail.len() == LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(Line { time, source, hop, header, fate });
    }

    fn mix(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().map(|&word| u64::from_le_bytes(word));
        for word in words.chain(rest.iter().map(|&byte| byte.into())) {
            self.hash = (self.hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Line { time, source, hop, header, fate } in &self.tail {
            let Header { kind, slot, mark, flags, .. } = header;
            let ms = time.0 as f64 / 1e6;
            write!(f, "{ms:10.3} ms  {source} -> {hop}  {kind:?} slot {slot} mark {mark}")?;
            if flags.0 != 0 {
                write!(f, " flags {:#x}", flags.0)?;
            }
            writeln!(f, "{fate}")?;
        }
        Ok(())
    }
}
