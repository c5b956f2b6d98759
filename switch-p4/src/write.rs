//! What a controller writes to a switch, by the names in the compiler's schema.

/// A device port, which is not the number on the front panel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port(pub u16);

impl Port {
    /// The pipe whose registers the port's packets meet.
    pub fn pipe(self) -> u16 {
        self.0 >> 7
    }
}

/// One write. Each replaces what was there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Adds an entry, or changes the one with the same key in one step.
    Entry(Entry),
    /// Sets a register's cell.
    Register {
        /// The register.
        name: String,
        /// The cell.
        index: usize,
        /// Its value.
        value: u64,
    },
    /// Sets the members of a multicast group.
    Multicast {
        /// The group, from 1.
        id: u16,
        /// One for each copy.
        members: Vec<Member>,
    },
}

/// An entry of a match table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The table.
    pub table: &'static str,
    /// Every field of its key. Ternary entries that overlap have the same action and data, so any
    /// priority will do.
    pub key: Vec<(String, Match)>,
    /// The action.
    pub action: &'static str,
    /// Every parameter of the action.
    pub data: Vec<(String, u64)>,
}

/// What one field of a key must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    /// This value.
    Exact(u64),
    /// The same as `value` in the bits of `mask`.
    Ternary {
        /// The value.
        value: u64,
        /// The bits that count.
        mask: u64,
    },
}

/// One copy of a multicast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// Where it leaves.
    pub port: Port,
    /// What tells it from the other copies: the replica's number.
    pub replication_id: u16,
}

/// The number that big-endian bytes spell.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
