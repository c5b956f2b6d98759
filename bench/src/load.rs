//! The load generator: a client node that sends echo requests, checks replies and times them.

use std::collections::VecDeque;
use std::time::Duration;

use chelate::{Client, Endpoint, Frame, Loop, Node, Outcome, Reject, Sink, Ticket, Time};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// A request starts with its ticket, so that a reply to another request is caught.
const TICKET_BYTES: usize = size_of::<u64>();
/// Latencies above this are recorded as this.
const LONGEST_LATENCY: Duration = Duration::from_secs(600);

/// When a client sends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pacing {
    /// A closed loop that keeps this many requests unfinished.
    InFlight(usize),
    /// An open loop at this many requests a second. Latency counts from when a request was due,
    /// however late it was sent.
    Rate(f64),
}

/// What a client has done since it started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub submitted: u64,
    pub completed: u64,
    pub failed: u64,
    /// Turns in which the session refused a request that was due.
    pub held_back: u64,
}

/// A client under load.
pub struct Load {
    client: Client,
    request: Vec<u8>,
    pacing: Pacing,
    state: State,
    meter: Meter,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Stopped,
    Starting,
    Running,
}

struct Meter {
    expected: Vec<u8>,
    /// How much of the ticket a reply starts with.
    ticket_bytes: usize,
    progress: Progress,
    /// For the unfinished requests of a closed loop: when each run of them was submitted, and the
    /// ticket that follows the run.
    submissions: VecDeque<(Time, u64)>,
    started: Time,
    latencies: Histogram<u64>,
    /// The last time that a request finished, or that none was waiting.
    moved: Time,
    longest_stall: Duration,
}

/// A histogram of latencies in nanoseconds, to three figures, that never needs to grow.
pub(crate) fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, 3).expect("these bounds are valid")
}

impl Load {
    /// A client that sends nothing until it is [started](Self::start).
    pub fn new(client: Client, pacing: Pacing, request_bytes: usize, reply_bytes: usize) -> Self {
        let request: Vec<u8> = (0..request_bytes).map(|index| (index % 251) as u8).collect();
        let mut expected = request.clone();
        expected.resize(reply_bytes, 0);
        let meter = Meter {
            expected,
            ticket_bytes: TICKET_BYTES.min(request_bytes).min(reply_bytes),
            progress: Progress::default(),
            submissions: VecDeque::new(),
            started: Time(0),
            latencies: latency_histogram(),
            moved: Time(0),
            longest_stall: Duration::ZERO,
        };
        Self { client, request, pacing, state: State::Stopped, meter }
    }

    /// The loads on a loop.
    pub fn all(host: &mut Loop) -> impl Iterator<Item = &mut Self> {
        host.endpoints()
            .filter(|endpoint| endpoint.id().client().is_some())
            .filter_map(Endpoint::node_mut)
    }

    /// Starts to send, once.
    pub fn start(&mut self) {
        self.state = State::Starting;
    }

    /// Sends no more. Requests that are under way still finish.
    pub fn stop(&mut self) {
        self.state = State::Stopped;
    }

    /// How many requests have had the right reply.
    pub fn completed(&self) -> u64 {
        self.meter.progress.completed
    }

    /// Moves the latencies since the last sample to `latencies`. Returns the progress since the
    /// start, and the longest stall since the last sample.
    pub(crate) fn sample(
        &mut self,
        latencies: &mut Histogram<u64>,
        now: Time,
    ) -> (Progress, Duration) {
        let meter = &mut self.meter;
        std::mem::swap(latencies, &mut meter.latencies);
        let ongoing = if self.client.in_flight() > 0 { now - meter.moved } else { Duration::ZERO };
        (meter.progress, std::mem::take(&mut meter.longest_stall).max(ongoing))
    }

    /// Submits requests until `due` have been submitted in all. Returns whether all were taken.
    #[inline]
    fn submit(&mut self, due: u64) -> bool {
        let progress = &mut self.meter.progress;
        while progress.submitted < due {
            let ticket = progress.submitted.to_le_bytes();
            match self.request.first_chunk_mut() {
                Some(start) => *start = ticket,
                None => {
                    self.request.iter_mut().zip(ticket).for_each(|(byte, ticket)| *byte = ticket)
                }
            }
            if self.client.submit(&self.request).is_err() {
                progress.held_back += 1;
                return false;
            }
            progress.submitted += 1;
        }
        true
    }

    #[inline]
    fn offer(&mut self, sink: &mut Sink<'_>) {
        let (now, before) = (sink.now(), self.meter.progress.submitted);
        match self.pacing {
            Pacing::InFlight(most) => {
                self.submit(before + most.saturating_sub(self.client.in_flight()) as u64);
                if self.meter.progress.submitted > before {
                    self.meter.submissions.push_back((now, self.meter.progress.submitted));
                }
            }
            Pacing::Rate(rate) => {
                let due = ((now - self.meter.started).as_secs_f64() * rate) as u64 + 1;
                if self.submit(due) {
                    sink.wake_at(due_at(self.meter.started, due, rate));
                }
            }
        }
    }
}

impl Node for Load {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        let meter = &mut self.meter;
        let first = meter.finished();
        let outcome =
            self.client.on_frame(frame, sink, |ticket, outcome| meter.check(ticket, outcome));
        if meter.finished() > first {
            meter.time(first, self.pacing, sink.now());
        }
        outcome
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        if self.state == State::Starting {
            (self.state, self.meter.started) = (State::Running, sink.now());
        }
        if self.client.in_flight() == 0 {
            self.meter.moved = sink.now();
        }
        if self.state == State::Running {
            self.offer(sink);
        }
        self.client.on_turn(sink);
    }
}

impl Meter {
    #[inline]
    fn finished(&self) -> u64 {
        self.progress.completed + self.progress.failed
    }

    #[inline]
    fn check(&mut self, ticket: Ticket, outcome: Outcome<'_>) {
        let (ticket, split) = (ticket.0.to_le_bytes(), self.ticket_bytes);
        let is_right = outcome.is_ok_and(|reply| match reply.split_first_chunk() {
            Some((start, rest)) if split == TICKET_BYTES => {
                *start == ticket && *rest == self.expected[TICKET_BYTES..]
            }
            None if self.expected.is_empty() => reply.is_empty(),
            _ => reply.split_at_checked(split) == Some((&ticket[..split], &self.expected[split..])),
        });
        self.progress.completed += u64::from(is_right);
        self.progress.failed += u64::from(!is_right);
    }

    /// Records the latencies of the requests from `first` on, which have just finished.
    #[inline]
    fn time(&mut self, mut first: u64, pacing: Pacing, now: Time) {
        self.longest_stall = self.longest_stall.max(now - std::mem::replace(&mut self.moved, now));
        let end = self.finished();
        while first < end {
            let (sent, next) = match pacing {
                Pacing::Rate(rate) => (due_at(self.started, first, rate), first + 1),
                Pacing::InFlight(_) => self.submissions[0],
            };
            self.latencies.saturating_record_n(now.0.saturating_sub(sent.0), next.min(end) - first);
            self.submissions.pop_front_if(|_| next <= end);
            first = next;
        }
    }
}

/// When the request with this ticket is due.
#[inline]
fn due_at(started: Time, ticket: u64, rate: f64) -> Time {
    Time(started.0.saturating_add((ticket as f64 * 1e9 / rate) as u64))
}
