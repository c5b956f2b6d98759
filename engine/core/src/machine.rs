//! The user's state machine, and its three optional abilities.

use std::collections::VecDeque;
use std::io;

use crate::wire::messages;
use crate::{Slot, Time};

/// Why a snapshot could not be restored.
pub type RestoreError = Box<dyn std::error::Error + Send + Sync>;

/// The service that is replicated. It must be deterministic: the same commands in the same
/// [`Context`] give the same replies and the same snapshot bytes on every replica.
pub trait StateMachine: Send + 'static {
    /// Runs a command and writes its reply.
    fn apply(&mut self, command: &[u8], context: Context, reply: &mut Output<'_>);

    /// Writes the whole state.
    fn snapshot(&self, out: &mut Output<'_>);

    /// Replaces the whole state with a snapshot's. On an error the state must be as it was.
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), RestoreError>;

    /// A machine that can take snapshots in steps returns itself.
    fn stepped(&mut self) -> Option<&mut dyn SteppedSnapshots> {
        None
    }

    /// A machine that can take part in transactions returns itself.
    fn transactional(&mut self) -> Option<&mut dyn Transactional> {
        None
    }
}

/// What all replicas agree on about a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// The slot in which it runs. Several commands may share one.
    pub slot: Slot,
    /// The agreed time, which never runs backwards.
    pub time: Time,
}

/// A reply or a snapshot that is being written.
pub struct Output<'a>(&'a mut Vec<u8>);

impl<'a> Output<'a> {
    /// Writes after what the buffer holds.
    pub fn new(buffer: &'a mut Vec<u8>) -> Self {
        Self(buffer)
    }

    /// Appends bytes.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        messages::extend(self.0, bytes);
    }

    /// Appends `len` copies of a byte.
    #[inline]
    pub fn fill(&mut self, byte: u8, len: usize) {
        self.0.resize(self.0.len() + len, byte);
    }
}

impl io::Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The ability to take commands back, which turns speculation on.
pub trait Undo: StateMachine {
    /// What it takes to reverse one command. The engine keeps it until the command is final.
    type Record: Send + 'static;

    /// Does what [`StateMachine::apply`] does, for a command that may still be cancelled.
    fn speculate(
        &mut self,
        command: &[u8],
        context: Context,
        reply: &mut Output<'_>,
    ) -> Self::Record;

    /// Reverses the latest command that has not been reversed.
    fn undo(&mut self, record: Self::Record);
}

/// The ability to write a snapshot a piece at a time, while commands go on.
pub trait SteppedSnapshots {
    /// Starts a snapshot of the state as it is now, and gives up any unfinished one.
    fn begin(&mut self);

    /// Writes about `budget_bytes` more, and returns whether that was the end. The pieces together
    /// must equal what [`StateMachine::snapshot`] would have written at [`begin`](Self::begin).
    fn step(&mut self, budget_bytes: usize, out: &mut Output<'_>) -> bool;

    /// Gives up the unfinished snapshot.
    fn abandon(&mut self);
}

/// The ability to take part in sharding and in commit protocols.
pub trait Transactional {
    /// Names each key that the command reads or writes.
    fn keys(&self, command: &[u8], visit: &mut dyn FnMut(&[u8]));

    /// Votes on a command. After a yes, either `apply` or [`abort`](Self::abort) follows, and the
    /// machine must keep the command able to run until then.
    fn prepare(&mut self, command: &[u8], context: Context) -> bool;

    /// Releases what [`prepare`](Self::prepare) held.
    fn abort(&mut self, command: &[u8]);
}

/// A state machine with its undo records, as a replica runs it.
pub struct Service(Box<dyn Runs>);

impl Service {
    /// A service that runs only commands that are final.
    pub fn committed(machine: impl StateMachine) -> Self {
        Self(Box::new(Committed(machine)))
    }

    /// A service that runs commands as soon as its protocol allows, and undoes cancelled ones.
    pub fn speculative<M: Undo>(machine: M) -> Self {
        Self(Box::new(Speculative { machine, records: VecDeque::new() }))
    }

    /// Whether it can run commands that are not final.
    pub fn speculates(&self) -> bool {
        self.0.speculates()
    }

    /// The machine.
    pub fn machine(&mut self) -> &mut dyn StateMachine {
        self.0.machine()
    }

    /// Runs a command, and keeps an undo record unless it is final.
    #[inline]
    pub fn run(
        &mut self,
        command: &[u8],
        context: Context,
        is_final: bool,
        reply: &mut Output<'_>,
    ) {
        self.0.run(command, context, is_final, reply);
    }

    /// Reverses the latest `commands` that have records.
    pub fn undo(&mut self, commands: usize) {
        self.0.undo(commands);
    }

    /// Drops the records of the oldest `commands`, which are now final.
    pub fn forget(&mut self, commands: usize) {
        self.0.forget(commands);
    }
}

trait Runs: Send {
    fn speculates(&self) -> bool;
    fn machine(&mut self) -> &mut dyn StateMachine;
    fn run(&mut self, command: &[u8], context: Context, is_final: bool, reply: &mut Output<'_>);
    fn undo(&mut self, commands: usize);
    fn forget(&mut self, commands: usize);
}

struct Committed<M>(M);

impl<M: StateMachine> Runs for Committed<M> {
    fn speculates(&self) -> bool {
        false
    }

    fn machine(&mut self) -> &mut dyn StateMachine {
        &mut self.0
    }

    fn run(&mut self, command: &[u8], context: Context, is_final: bool, reply: &mut Output<'_>) {
        assert!(is_final, "a machine without undo must never speculate");
        self.0.apply(command, context, reply);
    }

    fn undo(&mut self, commands: usize) {
        assert_eq!(commands, 0, "a machine without undo has no records");
    }

    fn forget(&mut self, commands: usize) {
        self.undo(commands);
    }
}

struct Speculative<M: Undo> {
    machine: M,
    records: VecDeque<M::Record>,
}

impl<M: Undo> Runs for Speculative<M> {
    fn speculates(&self) -> bool {
        true
    }

    fn machine(&mut self) -> &mut dyn StateMachine {
        &mut self.machine
    }

    fn run(&mut self, command: &[u8], context: Context, is_final: bool, reply: &mut Output<'_>) {
        if is_final {
            self.machine.apply(command, context, reply);
        } else {
            self.records.push_back(self.machine.speculate(command, context, reply));
        }
    }

    fn undo(&mut self, commands: usize) {
        for record in self.records.drain(self.records.len() - commands..).rev() {
            self.machine.undo(record);
        }
    }

    fn forget(&mut self, commands: usize) {
        self.records.drain(..commands);
    }
}
