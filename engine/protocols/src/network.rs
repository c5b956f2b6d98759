//! Nodes that stand for parts of the network.

use std::time::Duration;

use chelate_core::wire::{Frame, HEADER_BYTES, Header};
use chelate_core::{Node, Reject, Sink, Tape, Time};

/// Frames beyond this are lost, as on any full link.
const MOST_DELAYED_BYTES: usize = 8 << 20;

/// The switch of a protocol that has no rules for it.
pub(crate) struct Forwarder;

impl Node for Forwarder {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        sink.forward(frame);
        Ok(())
    }

    fn on_turn(&mut self, _: &mut Sink<'_>) {}
}

/// A node that every frame reaches late, as they do a real switch's controller.
pub(crate) struct Distant {
    node: Box<dyn Node>,
    delay: Duration,
    travelling: Tape<(Time, Header, usize)>,
}

impl Distant {
    pub fn new(node: Box<dyn Node>, delay: Duration) -> Self {
        Self { node, delay, travelling: Tape::default() }
    }
}

impl Node for Distant {
    fn on_frame(&mut self, frame: &Frame<'_>, sink: &mut Sink<'_>) -> Result<(), Reject> {
        if self.travelling.bytes() < MOST_DELAYED_BYTES {
            self.travelling
                .push((sink.now() + self.delay, frame.header, frame.body.len()), &[frame.bytes]);
        }
        Ok(())
    }

    fn on_turn(&mut self, sink: &mut Sink<'_>) {
        while let Some((&(due, header, body_len), bytes)) = self.travelling.front() {
            if due > sink.now() {
                sink.wake_at(due);
                break;
            }
            let frame = Frame { header, body: &bytes[HEADER_BYTES..][..body_len], bytes };
            if let Err(reason) = self.node.on_frame(&frame, sink) {
                sink.reject(reason);
            }
            self.travelling.pop_front();
        }
        self.node.on_turn(sink);
    }
}
