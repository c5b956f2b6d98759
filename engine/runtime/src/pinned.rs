//! A loop on a thread of its own.

use std::io;
use std::thread::{self, JoinHandle};

use chelate_core::Endpoint;
use core_affinity::CoreId;
use crossbeam::channel::{self, Receiver, Sender, TryRecvError};
use serde::{Deserialize, Serialize};

use crate::idle::Idle;
use crate::transport::OpenPorts;
use crate::{Loop, now};

/// Where a loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Core {
    /// Pinned to this core, which it has to itself. It never sleeps.
    Own(usize),
    /// Wherever the kernel puts it, among other work. When idle it yields, and then sleeps.
    Shared,
}

/// The cores that this thread may run on.
pub fn usable_cores() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

type Call = Box<dyn FnOnce(&mut Loop) + Send>;

/// A running loop. Dropping it stops the loop.
pub struct LoopThread {
    running: Option<(Sender<Call>, JoinHandle<()>)>,
}

impl LoopThread {
    /// Starts a loop with these nodes, each on the port that `open` returns in its place.
    pub fn spawn(core: Core, endpoints: Vec<Endpoint>, open: OpenPorts) -> io::Result<Self> {
        let (calls, called) = channel::bounded(1);
        let (pinned, is_pinned) = channel::bounded(1);
        let thread = thread::Builder::new().name("chelate-loop".into()).spawn(move || {
            let in_place = match core {
                Core::Own(id) => core_affinity::set_for_current(CoreId { id }),
                Core::Shared => true,
            };
            if pinned.send(in_place).is_ok() && in_place {
                run(
                    Loop::new(endpoints.into_iter().zip(open())),
                    Idle::new(core != Core::Shared),
                    &called,
                );
            }
        })?;
        let started = Self { running: Some((calls, thread)) };
        match (is_pinned.recv(), core) {
            (Ok(false), Core::Own(id)) => Err(io::Error::other(format!(
                "cannot pin a loop to core {id}; use one of {:?}",
                usable_cores()
            ))),
            _ => Ok(started),
        }
    }

    /// Runs `work` on the loop's thread between two turns, and returns its result.
    ///
    /// # Panics
    /// If the loop has panicked.
    pub fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Loop) -> T + Send + 'static) -> T {
        let (calls, thread) = self.running.as_ref().expect("it runs until it is dropped");
        let (answer, answered) = channel::bounded(1);
        let sent = calls.send(Box::new(move |host| drop(answer.send(work(host)))));
        thread.thread().unpark();
        sent.ok().and_then(|()| answered.recv().ok()).expect("the loop has panicked")
    }
}

impl Drop for LoopThread {
    fn drop(&mut self) {
        if let Some((calls, thread)) = self.running.take() {
            drop(calls);
            thread.thread().unpark();
            // A panic on that thread has been reported there.
            thread.join().ok();
        }
    }
}

fn run(mut host: Loop, mut idle: Idle, calls: &Receiver<Call>) {
    loop {
        let turn = host.turn(now);
        match calls.try_recv() {
            Ok(call) => call(&mut host),
            Err(TryRecvError::Empty) => idle.after(turn, &host),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}
