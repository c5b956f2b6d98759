//! The clients' history, checked against the order in which the replicas ran commands.
//!
//! That order is the witness of linearizability, so no search is needed: a sequential replay of it
//! must give every reply, and it must respect real time.

use std::collections::BTreeMap;

use chelate_core::{Digest, MAX_MESSAGE_BYTES, Time};
use chelate_protocols::client::RequestError;

use super::replicas::Replicas;
use crate::store::State;
use crate::violation::ensure;
use crate::{Ending, Session, Violation};

/// Every request, by id.
#[derive(Default)]
pub(crate) struct Clients {
    calls: Vec<Call>,
    /// Counts beginnings and ends, which orders those of one instant too.
    clock: u64,
    /// Requests that have not ended, and whose client is alive.
    awaited: usize,
}

struct Call {
    session: Session,
    request: Vec<u8>,
    began: Option<u64>,
    end: Option<End>,
    is_abandoned: bool,
}

struct End {
    ending: Ending,
    tick: u64,
    time: Time,
}

impl Call {
    /// Its end, if that told the client that it ran.
    fn completion(&self) -> Option<&End> {
        self.end.as_ref().filter(|end| {
            matches!(end.ending, Ending::Reply(_) | Ending::Failed(RequestError::ReplyTooLarge))
        })
    }

    /// An empty request has no id, but its reply starts with its position.
    fn claimed_position(&self) -> Option<usize> {
        let Ending::Reply(reply) = &self.end.as_ref()?.ending else { return None };
        Some(u64::from_be_bytes(*reply.first_chunk()?) as usize).filter(|_| self.request.is_empty())
    }
}

impl Clients {
    pub fn next_id(&self) -> usize {
        self.calls.len()
    }

    pub fn add(&mut self, session: Session, request: Vec<u8>) {
        self.calls.push(Call { session, request, began: None, end: None, is_abandoned: false });
        self.awaited += 1;
    }

    /// Stops waiting for a session whose client has died.
    pub fn abandon(&mut self, session: Session) {
        for call in self.calls.iter_mut().filter(|call| call.session == session) {
            let was_abandoned = std::mem::replace(&mut call.is_abandoned, true);
            self.awaited -= usize::from(call.end.is_none() && !was_abandoned);
        }
    }

    pub fn awaited(&self) -> usize {
        self.awaited
    }

    pub fn completed(&self) -> usize {
        self.calls.iter().filter_map(Call::completion).count()
    }

    pub fn ending(&self, id: usize) -> Option<&Ending> {
        self.calls.get(id)?.end.as_ref().map(|end| &end.ending)
    }

    pub(super) fn begin(&mut self, id: usize) {
        self.clock += 1;
        self.calls[id].began = Some(self.clock);
    }

    pub(super) fn end(&mut self, id: usize, ending: Ending, time: Time) -> Result<(), Violation> {
        let session = self.calls[id].session;
        let is_rival = |call: &Call| {
            call.session.client == session.client && call.session > session && call.began.is_some()
        };
        ensure!(
            ending != Ending::Failed(RequestError::Superseded) || self.calls.iter().any(is_rival),
            Progress,
            "request {id} failed as superseded, with no later session"
        );
        self.clock += 1;
        let earlier = self.calls[id].end.replace(End { ending, tick: self.clock, time });
        ensure!(earlier.is_none(), ExactlyOnce, "request {id} ended twice");
        self.awaited -= 1;
        Ok(())
    }

    pub(super) fn check(&self, replicas: &Replicas) -> Result<(), Violation> {
        let owners = self.owners(replicas)?;
        self.check_positions(&owners)?;
        let (mut state, mut latest_start) = (State::default(), None);
        for (run, owner) in replicas.order.iter().zip(owners) {
            let reply = state.run(owner.map_or(&[], |id| &self.calls[id].request), run.context);
            let Some(id) = owner else { continue };
            latest_start = latest_start.max(self.calls[id].began);
            let Some(end) = self.calls[id].completion() else { continue };
            let expected = match reply.len() {
                ..=MAX_MESSAGE_BYTES => Ending::Reply(reply),
                _ => Ending::Failed(RequestError::ReplyTooLarge),
            };
            ensure!(
                end.ending == expected,
                Linearizability,
                "request {id} did not get the reply of its position, {}",
                run.position
            );
            ensure!(
                latest_start < Some(end.tick),
                Linearizability,
                "request {id} ran after one that was submitted when it had already finished"
            );
            replicas.check_durable(run.context.slot, end.time)?;
        }
        Ok(())
    }

    /// The request at each position. Only an empty one that got no reply stays unknown.
    fn owners(&self, replicas: &Replicas) -> Result<Vec<Option<usize>>, Violation> {
        let mut owners: Vec<Option<usize>> = replicas.order.iter().map(|run| run.id).collect();
        let empty_runs = owners.iter().filter(|owner| owner.is_none()).count();
        let empty_calls =
            self.calls.iter().filter(|call| call.request.is_empty() && call.began.is_some());
        ensure!(empty_runs <= empty_calls.count(), ExactlyOnce, "too many empty requests ran");
        for (id, call) in self.calls.iter().enumerate() {
            let Some(position) = call.claimed_position() else { continue };
            let is_free = owners.get(position) == Some(&None);
            ensure!(is_free, Linearizability, "request {id} was told of another's position");
            owners[position] = Some(id);
        }
        for (run, owner) in replicas.order.iter().zip(&owners) {
            let request = match owner {
                Some(id) => {
                    self.calls.get(*id).and_then(|call| call.began.and(Some(&*call.request)))
                }
                None => Some(&[][..]),
            };
            let was_submitted = request.map(Digest::of) == Some(run.digest);
            ensure!(was_submitted, ExactlyOnce, "nobody submitted {run:?}");
        }
        Ok(owners)
    }

    fn check_positions(&self, owners: &[Option<usize>]) -> Result<(), Violation> {
        let mut positions = vec![None; self.calls.len()];
        for (position, owner) in owners.iter().enumerate() {
            let Some(id) = *owner else { continue };
            let earlier = positions[id].replace(position);
            ensure!(earlier.is_none(), ExactlyOnce, "request {id} ran twice");
        }
        // A request that has not run stands at the very end, so none of its session may follow it.
        let mut latest = BTreeMap::new();
        for (id, (call, position)) in self.calls.iter().zip(positions).enumerate() {
            let is_lost = position.is_none() && call.completion().is_some();
            ensure!(!is_lost, ExactlyOnce, "request {id} finished and never ran");
            if position.is_some() || call.began.is_some() && !call.request.is_empty() {
                let position = position.unwrap_or(usize::MAX);
                let is_in_order = latest.insert(call.session, position) <= Some(position);
                ensure!(is_in_order, ClientOrder, "request {id} overtook an earlier one");
            }
        }
        Ok(())
    }
}
