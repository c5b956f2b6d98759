//! Runs parts of a test in processes of their own, since DPDK starts once in a process, and
//! drives ports with frames whose every byte can be checked.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader, Read};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use chelate::transport::dpdk::{self, Plan};
use chelate::transport::{Losses, Port};
use chelate_core::NodeId;
use tempfile::TempDir;

const ROLE: &str = "CHELATE_TEST_ROLE";
const TEST: &str = "CHELATE_TEST_NAME";
const DIR: &str = "CHELATE_TEST_DIR";
/// Ends the test harness's own output.
const BEGIN: &str = "<begin>";
/// Only a broken test takes this long.
const HANG: Duration = Duration::from_secs(60);
const NOBODY: u32 = 65534;

/// In a process that [`spawn`] made, plays its role and exits. In the test's own, does nothing.
pub fn roles(play: impl FnOnce(&str, &Path)) {
    let Ok(role) = env::var(ROLE) else { return };
    println!("{BEGIN}");
    play(&role, Path::new(&env::var_os(DIR).unwrap()));
    process::exit(0);
}

/// A directory that any user may write to.
pub fn scratch() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
    dir
}

/// Runs this test again as `role`.
pub fn spawn(role: &str, dir: &Path) -> Process {
    Process::new(Command::new("/proc/self/exe"), role, dir)
}

/// The same, and never as root.
pub fn spawn_unprivileged(role: &str, dir: &Path) -> Process {
    let mut command = Command::new("/proc/self/exe");
    if is_root() {
        command.uid(NOBODY).gid(NOBODY).current_dir(dir);
    }
    Process::new(command, role, dir)
}

/// The same, in new user and network namespaces, which go when the process does.
pub fn spawn_isolated(role: &str, dir: &Path) -> Process {
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
    Process::new(command, role, dir)
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// A child that is killed if the test fails first.
pub struct Process {
    role: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    fn new(mut command: Command, role: &str, dir: &Path) -> Self {
        let test = env::var(TEST).unwrap_or_else(|_| thread::current().name().unwrap().to_owned());
        command.args([&test, "--exact", "--nocapture"]).env(TEST, &test);
        command.env(ROLE, role).env(DIR, dir);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut process = Self { role: role.to_owned(), child, stdout };
        while !process.line().ends_with(BEGIN) {}
        process
    }

    /// The next line that the role prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        if self.stdout.read_line(&mut line).unwrap() == 0 {
            panic!("{} ended early: {}", self.role.clone(), self.stderr());
        }
        line.trim_end().to_owned()
    }

    /// Ends the role's [`wait_for_release`].
    pub fn release(&mut self) {
        self.child.stdin.take();
    }

    /// Requires that the process succeeds, and that nothing in it printed anything more.
    pub fn finish(mut self) {
        self.release();
        let (stderr, mut stdout) = (self.stderr(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{}: {status}\n{stderr}", self.role);
        assert_eq!((&*stdout, &*stderr), ("", ""), "{} printed something", self.role);
    }

    fn stderr(&mut self) -> String {
        io::read_to_string(self.child.stderr.take().unwrap()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn wait_for_release() {
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Takes turns until `done`.
pub fn until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANG;
    while !done() {
        assert!(Instant::now() < deadline, "the test hangs");
        thread::yield_now();
    }
}

/// Starts a plan, and opens all its ports on this thread.
pub fn open(plan: &Plan) -> Vec<Port> {
    let loops = dpdk::start(plan).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(loops.len(), plan.loops.len());
    loops.into_iter().flat_map(|open| open()).collect()
}

/// Requires that a plan fails to start, with all of `words` in the message.
pub fn assert_refused(plan: &Plan, words: &[&str]) {
    let message = dpdk::start(plan).err().expect("it must not start").to_string();
    assert!(words.iter().all(|words| message.contains(words)), "{message}");
}

pub fn losses(port: &Port) -> Losses {
    port.rx.losses() + port.tx.losses()
}

/// The frames of one conversation: small and large by turns, each one different.
#[derive(Clone, Copy)]
pub struct Stream {
    pub author: NodeId,
    pub largest: usize,
}

impl Stream {
    pub fn new(author: NodeId, mtu: usize) -> Self {
        Self { author, largest: mtu - 28 }
    }

    pub fn frame(self, number: usize) -> Vec<u8> {
        let len = [230, 300, 1, self.largest, 64, 0, self.largest - 1][number % 7];
        let seed = number * 131 + self.author.index() * 17;
        (0..len).map(|at| ((seed >> (at % 3 * 8)) + at) as u8).collect()
    }

    /// Queues these frames, and returns how many the port took.
    pub fn send(self, port: &mut Port, hop: NodeId, numbers: Range<usize>) -> usize {
        let queued = numbers.filter(|&number| {
            let frame = self.frame(number);
            port.tx.frame(hop, frame.len()).map(|place| place.copy_from_slice(&frame)).is_some()
        });
        queued.count()
    }

    /// Takes what has arrived, and requires it to be the next frames, from `sender`.
    pub fn check(self, port: &mut Port, sender: Option<NodeId>, received: &mut usize) {
        port.rx.receive(&mut |from, frame| {
            assert_eq!(from, sender);
            assert!(frame == self.frame(*received), "frame {received} of {}", self.author);
            *received += 1;
            // Stopping in the middle of a burst must lose nothing.
            if received.is_multiple_of(45) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
    }

    /// Sends `count` frames to a neighbour that echoes them, `window` at a time.
    pub fn bounce(
        self,
        port: &mut Port,
        (hop, sender): (NodeId, Option<NodeId>),
        count: usize,
        window: usize,
    ) {
        let (mut sent, mut received) = (0, 0);
        until(|| {
            sent += self.send(port, hop, sent..count.min(received + window));
            port.tx.flush();
            self.check(port, sender, &mut received);
            received == count
        });
    }
}

/// Sends what has arrived to `hop`, or back to its sender, and returns how many frames that was.
pub fn echo(port: &mut Port, hop: Option<NodeId>) -> usize {
    let mut count = 0;
    port.rx.receive(&mut |from, frame| {
        port.tx.frame(hop.or(from).unwrap(), frame.len()).unwrap().copy_from_slice(frame);
        count += 1;
        ControlFlow::Continue(())
    });
    port.tx.flush();
    count
}

/// Echoes `count` frames, and returns when the last has left.
pub fn echo_all(port: &mut Port, hop: Option<NodeId>, count: usize) {
    let mut echoed = 0;
    until(|| {
        echoed += echo(port, hop);
        echoed == count && !port.tx.flush()
    });
}

/// Requires that, once warm, frames go from `near` to `far` and back without an allocation. Each
/// port comes with its hop to the other.
pub fn assert_no_allocation(near: (&mut Port, NodeId), far: (&mut Port, NodeId)) {
    // More than a memif ring holds.
    const WINDOW: usize = 600;
    let mut rounds = || {
        for _ in 0..10 {
            (0..WINDOW).for_each(|_| near.0.tx.frame(near.1, 256).unwrap().fill(1));
            let mut received = 0;
            until(|| {
                near.0.tx.flush();
                echo(far.0, Some(far.1));
                near.0.rx.receive(&mut |_, _| {
                    received += 1;
                    ControlFlow::Continue(())
                });
                received == WINDOW
            });
        }
    };
    rounds();
    assert_eq!(allocation_counter::measure(rounds).count_total, 0);
}
