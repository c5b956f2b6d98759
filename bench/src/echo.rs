//! The echo workload's service.

use chelate::{Context, Output, RestoreError, StateMachine, Undo};

/// Replies with the request, cut or padded with zeros to a fixed length. Its state is a count and a
/// checksum of how each request starts, so replicas that ran different orders differ.
pub struct Echo {
    reply_bytes: usize,
    state: [u64; 2],
}

impl Echo {
    /// A service that has run nothing.
    pub fn new(reply_bytes: usize) -> Self {
        Self { reply_bytes, state: [0; 2] }
    }
}

impl StateMachine for Echo {
    #[inline]
    fn apply(&mut self, command: &[u8], _: Context, reply: &mut Output<'_>) {
        let [count, checksum] = self.state;
        let start =
            command.first_chunk().map_or(command.len() as u64, |start| u64::from_le_bytes(*start));
        self.state =
            [count + 1, (checksum.rotate_left(5) ^ start).wrapping_mul(0x9e37_79b9_7f4a_7c15)];

        let echoed = command.len().min(self.reply_bytes);
        reply.put(&command[..echoed]);
        if echoed < self.reply_bytes {
            reply.fill(0, self.reply_bytes - echoed);
        }
    }

    fn snapshot(&self, out: &mut Output<'_>) {
        out.put(self.state.map(u64::to_be_bytes).as_flattened());
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), RestoreError> {
        let (&[count, checksum], []) = snapshot.as_chunks() else {
            return Err("it is not two numbers".into());
        };
        self.state = [count, checksum].map(u64::from_be_bytes);
        Ok(())
    }
}

impl Undo for Echo {
    type Record = [u64; 2];

    #[inline]
    fn speculate(
        &mut self,
        command: &[u8],
        context: Context,
        reply: &mut Output<'_>,
    ) -> Self::Record {
        let before = self.state;
        self.apply(command, context, reply);
        before
    }

    fn undo(&mut self, before: Self::Record) {
        self.state = before;
    }
}
