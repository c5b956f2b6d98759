//! The node around a client: it submits its requests when they are due, and reports how they end.

use std::collections::VecDeque;

use chelate_core::wire::Frame;
use chelate_core::{Node, Reject, Sink, Time};
use chelate_protocols::client::{Client, RequestError, SubmitError};

use crate::check::{Event, Probe};

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With this reply.
    Reply(Vec<u8>),
    /// It was taken, and has no reply.
    Failed(RequestError),
    /// It was not taken.
    Refused(SubmitError),
}

pub(crate) struct Caller {
    client: Client,
    probe: Probe,
    /// Requests that have not been taken, each with its id and the time that it is due.
    backlog: VecDeque<(usize, Time, Vec<u8>)>,
    /// The id of each ticket's request.
    tickets: Vec<usize>,
}

impl Caller {
    pub fn new(client: Client, probe: Probe) -> Self {
        Self { client, probe, backlog: VecDeque::new(), tickets: Vec::new() }
    }

    pub fn enqueue(&mut self, id: usize, due: Time, request: Vec<u8>) {
        self.backlog.push_back((id, due, request));
    }
}

impl Node for Caller {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        self.client.on_frame(frame, sink, |ticket, outcome| {
            let ending = outcome.map_or_else(Ending::Failed, |reply| Ending::Reply(reply.into()));
            self.probe.tell(Event::Ended { id: self.tickets[ticket.0 as usize], ending });
        })
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        while let Some(&(id, due, ref request)) = self.backlog.front() {
            if due > sink.now() {
                sink.wake_at(due);
                break;
            }
            match self.client.submit(request) {
                Ok(_) => {
                    self.tickets.push(id);
                    self.probe.tell(Event::Began { id });
                }
                Err(SubmitError::Full) => break,
                Err(cause) => self.probe.tell(Event::Ended { id, ending: Ending::Refused(cause) }),
            }
            self.backlog.pop_front();
        }
        self.client.on_turn(sink);
    }
}
