//! The worker processes of one run.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::BenchError;
use crate::error::Doing;

/// Dropping it kills them.
pub(crate) struct Crew(Vec<Worker>);

struct Worker {
    /// The command that started it.
    name: String,
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Crew {
    /// Starts a worker for each of `commands`, with `local` where that is `None`.
    pub fn start(local: &mut Command, commands: Vec<Option<Command>>) -> Result<Self, BenchError> {
        let mut crew = Self(Vec::new());
        for mut command in commands {
            let command = command.as_mut().unwrap_or(local);
            let mut child = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .doing(format!("start a worker process with {:?}", command.get_program()))?;
            let (input, output) =
                child.stdin.take().zip(child.stdout.take()).expect("both are piped");
            crew.0.push(Worker {
                name: format!("{command:?}"),
                child,
                input,
                output: BufReader::new(output),
            });
        }
        Ok(crew)
    }

    /// Gives every worker its order, and then waits for their answers.
    pub fn ask<O: Serialize, A: DeserializeOwned>(
        &mut self,
        order: impl Fn(usize) -> O,
    ) -> Result<Vec<A>, BenchError> {
        for (index, worker) in self.0.iter_mut().enumerate() {
            let line = serde_json::to_string(&order(index)).doing("encode an order")? + "\n";
            // A worker that cannot take it has died, and the missing answer will say so.
            worker.input.write_all(line.as_bytes()).ok();
        }
        self.0.iter_mut().map(Worker::answer).collect()
    }
}

impl Worker {
    fn answer<A: DeserializeOwned>(&mut self) -> Result<A, BenchError> {
        let mut line = String::new();
        if self.output.read_line(&mut line).doing("hear a worker")? == 0 {
            let status = self.child.wait().doing("wait for a worker")?;
            return Err(BenchError::Worker(format!(
                "a worker process ended during the run ({status}): {}",
                self.name
            )));
        }
        serde_json::from_str::<Result<A, String>>(&line)
            .doing("decode a worker's answer")?
            .map_err(BenchError::Worker)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        // Either call fails only for a worker that has gone already.
        self.0.iter_mut().for_each(|worker| drop(worker.child.kill()));
        self.0.iter_mut().for_each(|worker| drop(worker.child.wait()));
    }
}
