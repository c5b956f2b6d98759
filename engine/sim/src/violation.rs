//! What a run can get wrong.

use std::fmt;

/// A promise that the simulator checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    /// Replicas decide the same slots, run the same commands for good, and end in the same state.
    Agreement,
    /// Only submitted requests run, none runs twice, and each that finished has run.
    ExactlyOnce,
    /// A session's requests run in the order of submission, with none left out.
    ClientOrder,
    /// Replies are those of one sequential run, in an order that respects real time.
    Linearizability,
    /// The agreed time never runs backwards.
    MonotonicTime,
    /// A command that was applied for good is never cancelled.
    Finality,
    /// A reply is accepted only once its slot is on a quorum of disks.
    Durability,
    /// On a healed network, all requests finish and all replicas catch up within a bound.
    Progress,
    /// An idle group takes few turns and sends few frames.
    Quiet,
    /// No node panics.
    NoPanic,
}

/// A broken property.
#[derive(Clone)]
pub struct Violation {
    /// Which one.
    pub property: Property,
    /// How it broke.
    pub detail: String,
    /// The last frames before that was noticed, one a line.
    pub trace: String,
}

impl Violation {
    pub(crate) fn new(property: Property, detail: String) -> Self {
        Self { property, detail, trace: String::new() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} broken: {}\n{}", self.property, self.detail, self.trace)
    }
}

/// The same as `Display`, so that a failed test prints a readable trace.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Violation {}

/// Returns a violation of the property unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $property:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Violation::new($crate::Property::$property, format!($($detail)+)));
        }
    };
}
pub(crate) use ensure;
