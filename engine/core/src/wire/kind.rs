//! The kinds of frame.

use std::fmt;

/// What a frame means. Kinds below 32 are the switch's business: it acts on them or makes them,
/// and never merely forwards them. Kinds from 128 up are free for protocols of your own.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(pub u8);

macro_rules! kinds {
    ($($(#[$doc:meta])+ $name:ident = $value:literal;)*) => {
        impl Kind {
            $($(#[$doc])+ pub const $name: Self = Self($value);)*
        }

        impl fmt::Debug for Kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str(stringify!($name)),)*
                    other => write!(f, "KIND_{other}"),
                }
            }
        }
    };
}

kinds! {
    /// A client's bundle, for the switch or the leader to order.
    REQUEST = 1;
    /// A bundle with the `slot`, `time` and `digest` that the switch gave it, from its author.
    ORDERED = 2;
    /// A piece of a session's replies, made in `slot`.
    REPLY = 3;
    /// A replica's position, to the switch: it holds all up to `slot`, or with `MISSING` all but it.
    POSITION = 4;
    /// All up to `slot` is final, and the last no-op is `mark`.
    FINAL = 5;
    /// `slot` is a no-op, and the one before it is `mark`.
    NO_OP = 6;
    /// Asks the switch and the peers for the slots from `slot` to `mark`.
    QUERY = 7;
    /// A peer's copy of the bundle in `slot`, which the switch turns into `ORDERED`.
    SUPPLY = 8;
    /// Asks the switch for its `TAIL`.
    POLL = 9;
    /// The highest slot given out is `slot`, and the last no-op is `mark`.
    TAIL = 10;
    /// The controller moves the window past the checkpoint (`slot`, `digest`). The switch echoes it.
    ADVANCE = 11;
    /// The switch no longer has the slots up to the checkpoint (`slot`, `digest`).
    TRIMMED = 12;
    /// There is no room to order the bundle whose head is in the body.
    REFUSED = 13;

    /// A leader's entries, from `slot` on. All up to `mark` is final.
    PROPOSE = 32;
    /// The sender holds the log up to `slot`, whose history is `digest`.
    PREPARE = 33;
    /// The sender has seen a quorum prepare the log up to `slot`.
    COMMIT = 34;
    /// The signed `PREPARE`s that a leader has gathered.
    CERTIFICATE = 35;
    /// A leader's log ends at `slot`, and all up to `mark` is final.
    HEARTBEAT = 36;
    /// Asks a peer for the slots from `slot` to `mark`.
    FETCH = 37;
    /// A peer's entries, from `slot` on, for a `FETCH`.
    ENTRIES = 38;
    /// A leader's word that `slot` is a no-op, and the one before it is `mark`.
    GAP = 39;
    /// A leader's word that all up to `slot` is final, and the last no-op is `mark`.
    SYNC = 40;

    /// The sender's history up to `slot` is `digest`; with `SNAPSHOT`, its snapshot there has that
    /// digest and `mark` bytes.
    ATTEST = 48;
    /// The controller's word that enough replicas have attested that.
    STABLE = 49;
    /// Asks for the latest checkpoints.
    ASK_CHECKPOINTS = 50;
    /// Asks a peer for the final slots from `slot` to `mark`.
    ASK_LOG = 51;
    /// Final entries, from `slot` on.
    LOG = 52;
    /// Asks a peer for its snapshot at `slot`, from piece number `mark` on. A piece fills a frame.
    ASK_SNAPSHOT = 53;
    /// Piece number `mark` of the snapshot at `slot`.
    SNAPSHOT = 54;
    /// The sender lacks the slots from `slot` to `mark`, or the snapshot there, that it was asked for.
    GONE = 55;

    /// A follower's word to a client that it holds the log up to `slot`.
    HOLDING = 64;
    /// A client asks again for reply frames. The body is its session and their numbers.
    RECALL = 65;
    /// A replica lacks a session's bundles. The body is the session, then ranges of numbers, and
    /// `mark` is the serial of the bundle that showed this.
    LACKING = 66;
    /// A later session of the client has replaced the one in the body.
    SUPERSEDED = 67;
}

impl Kind {
    /// Whether a switch passes frames of this kind on without looking at them.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.0 >= 32
    }
}
