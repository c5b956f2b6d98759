//! The replicated service: a small key-value store that tells the checks what it runs.

use chelate_core::{
    Context, Digest, Output, ReplicaId, RestoreError, StateMachine, SteppedSnapshots, Undo,
};

use crate::check::{Event, Probe, Run};

const KEYS: usize = 8;
const HEAD_BYTES: usize = 10;

/// A read or a write of one key.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    /// The key.
    pub key: u8,
    /// Whether it writes a value that no other command writes.
    pub writes: bool,
    /// The request's length, which is raised to 10 bytes. Zero makes an empty request, which reads
    /// key 0 and gets a reply of the default length.
    pub request_bytes: usize,
    /// The reply's length. A reply repeats the command's position, the old value and the time.
    pub reply_bytes: usize,
}

impl Default for Command {
    fn default() -> Self {
        Self { key: 0, writes: true, request_bytes: 16, reply_bytes: 24 }
    }
}

impl Command {
    pub(crate) fn encode(self, id: usize) -> Vec<u8> {
        if self.request_bytes == 0 {
            return Vec::new();
        }
        let numbers = [id as u32, self.reply_bytes as u32].map(u32::to_be_bytes);
        let mut bytes = [numbers.as_flattened(), &[self.key, self.writes.into()]].concat();
        bytes.extend((HEAD_BYTES..self.request_bytes).map(|at| (id + at + at / 251) as u8));
        bytes
    }

    /// The command, and its id unless it is empty.
    fn decode(bytes: &[u8]) -> (Self, Option<usize>) {
        let Some(&[a, b, c, d, _, f, g, h, key, writes]) = bytes.first_chunk::<HEAD_BYTES>() else {
            return (Self { writes: false, ..Self::default() }, None);
        };
        // Three bytes reach past the limit on replies, and keep a garbled length affordable.
        let reply_bytes = u32::from_be_bytes([0, f, g, h]) as usize;
        let command = Self { key, writes: writes != 0, request_bytes: bytes.len(), reply_bytes };
        (command, Some(u32::from_be_bytes([a, b, c, d]) as usize))
    }
}

/// The store's contents. The checks replay a copy of their own.
#[derive(Clone, Copy, Debug, Default)]
pub struct State {
    position: u64,
    values: [u64; KEYS],
}

impl State {
    pub(crate) fn run(&mut self, request: &[u8], context: Context) -> Vec<u8> {
        let (command, id) = Command::decode(request);
        let value = &mut self.values[usize::from(command.key) % KEYS];
        let pattern = [self.position, *value, context.time.0].map(u64::to_be_bytes);
        if command.writes {
            *value = id.map_or(0, |id| id as u64 + 1);
        }
        self.position += 1;
        let mut reply =
            pattern.as_flattened().repeat(command.reply_bytes / size_of_val(&pattern) + 1);
        reply.truncate(command.reply_bytes);
        reply
    }
}

/// One replica's copy of the store.
pub struct Store {
    replica: ReplicaId,
    probe: Probe,
    state: State,
    ballast_bytes: usize,
    is_stepped: bool,
    unwritten: Vec<u8>,
}

impl Store {
    pub(crate) fn new(
        replica: ReplicaId,
        probe: Probe,
        ballast_bytes: usize,
        is_stepped: bool,
    ) -> Self {
        let (state, unwritten) = Default::default();
        Self { replica, probe, state, ballast_bytes, is_stepped, unwritten }
    }

    /// The replica that runs this copy.
    pub fn replica(&self) -> ReplicaId {
        self.replica
    }

    fn run(&mut self, request: &[u8], context: Context, is_final: bool, reply: &mut Output<'_>) {
        let (position, (_, id)) = (self.state.position, Command::decode(request));
        let run = Run { position, id, digest: Digest::of(request), context };
        self.probe.tell(Event::Ran { replica: self.replica, run, is_final });
        reply.put(&self.state.run(request, context));
    }

    fn encode(&self) -> Vec<u8> {
        let State { position, values } = self.state;
        let mut bytes: Vec<u8> =
            [position].into_iter().chain(values).flat_map(u64::to_be_bytes).collect();
        bytes.resize(bytes.len() + self.ballast_bytes, position as u8);
        bytes
    }
}

impl StateMachine for Store {
    fn apply(&mut self, command: &[u8], context: Context, reply: &mut Output<'_>) {
        self.run(command, context, true, reply);
    }

    fn snapshot(&self, out: &mut Output<'_>) {
        out.put(&self.encode());
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), RestoreError> {
        let (words, _) = snapshot.as_chunks();
        let [position, values @ ..] =
            words.first_chunk::<{ 1 + KEYS }>().ok_or("it is cut short")?.map(u64::from_be_bytes);
        let before = std::mem::replace(&mut self.state, State { position, values });
        if self.encode() != snapshot {
            self.state = before;
            return Err("its ballast is wrong".into());
        }
        Ok(())
    }

    fn stepped(&mut self) -> Option<&mut dyn SteppedSnapshots> {
        if self.is_stepped { Some(self) } else { None }
    }
}

impl Undo for Store {
    type Record = State;

    fn speculate(&mut self, command: &[u8], context: Context, reply: &mut Output<'_>) -> State {
        let before = self.state;
        self.run(command, context, false, reply);
        before
    }

    fn undo(&mut self, before: State) {
        self.state = before;
        self.probe.tell(Event::Undid { replica: self.replica });
    }
}

impl SteppedSnapshots for Store {
    fn begin(&mut self) {
        self.unwritten = self.encode();
    }

    fn step(&mut self, budget_bytes: usize, out: &mut Output<'_>) -> bool {
        out.put(self.unwritten.drain(..budget_bytes.min(self.unwritten.len())).as_slice());
        self.unwritten.is_empty()
    }

    fn abandon(&mut self) {
        self.unwritten.clear();
    }
}
