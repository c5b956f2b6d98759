//! Losing frames on purpose, for experiments.

use chelate_core::{NodeId, Wire};
use rand::SeedableRng;
use rand::distr::{Bernoulli, Distribution};
use rand::rngs::SmallRng;

use super::{Losses, Port, Transmit};

impl Port {
    /// This port, losing each frame that it sends with the given chance.
    pub fn lossy(self, chance: Bernoulli, seed: u64) -> Self {
        let tx = Box::new(Lossy {
            tx: self.tx,
            chance,
            random: SmallRng::seed_from_u64(seed),
            void: Vec::new(),
        });
        Self { tx, ..self }
    }
}

struct Lossy {
    tx: Box<dyn Transmit>,
    chance: Bernoulli,
    random: SmallRng,
    /// The sender still pays for writing a frame that is lost.
    void: Vec<u8>,
}

impl Wire for Lossy {
    fn frame(&mut self, hop: NodeId, len: usize) -> Option<&mut [u8]> {
        if self.chance.sample(&mut self.random) {
            self.void.resize(len, 0);
            Some(&mut self.void)
        } else {
            self.tx.frame(hop, len)
        }
    }
}

impl Transmit for Lossy {
    fn flush(&mut self) -> bool {
        self.tx.flush()
    }

    fn losses(&self) -> Losses {
        self.tx.losses()
    }
}
