//! The order element, as a switch runs it.

use chelate_core::wire::{Bundle, BundleHead, Frame, Header, Kind};
use chelate_core::{ClientId, Count, NodeId, Sink, Slot};

/// Gives each client's frame the next slot and the time, and multicasts it. It reads no payload.
#[derive(Default)]
pub struct Sequencer {
    last: Slot,
}

impl Sequencer {
    /// A sequencer whose first slot follows `last`.
    pub fn after(last: Slot) -> Self {
        Self { last }
    }

    /// The last slot given out.
    #[inline]
    pub fn last(&self) -> Slot {
        self.last
    }

    /// Orders a request, and returns the header that it went out with.
    #[inline]
    pub fn order(&mut self, request: &Frame<'_>, last_no_op: Slot, sink: &mut Sink<'_>) -> Header {
        self.last = self.last + 1;
        let header = Header {
            kind: Kind::ORDERED,
            to: NodeId::REPLICAS,
            slot: self.last,
            mark: last_no_op,
            time: sink.now(),
            ..request.header
        };
        sink.deliver(header, &[request.body]);
        header
    }
}

/// Tells a client that there is no room for its bundle.
pub fn refuse(client: ClientId, bundle: &[u8], sink: &mut Sink<'_>) {
    let head = &bundle[..bundle.len().min(size_of::<BundleHead>())];
    sink.send(client, Header::new(Kind::REFUSED, Slot(0)), &[head]);
    sink.count(Count::Refusals, 1);
}

/// The requests that a replica takes from a sequencer in one turn, which are its batch.
#[derive(Default)]
pub struct TurnBatch(u64);

impl TurnBatch {
    /// Adds a bundle's requests.
    #[inline]
    pub fn add(&mut self, bundle: &Bundle<'_>) {
        self.0 += u64::from(bundle.head.requests.get()).max(1);
    }

    /// Counts the batch, if there was one, and starts the next.
    #[inline]
    pub fn count(&mut self, sink: &mut Sink<'_>) {
        sink.count(Count::Batches, self.0.min(1));
        sink.count(Count::BatchedRequests, std::mem::take(&mut self.0));
    }
}
