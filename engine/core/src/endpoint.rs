//! A node with its gate and its sink: what a loop or the simulator drives.

use std::any::Any;
use std::sync::Arc;

use crate::group::BYTES_PER_REQUEST;
use crate::sink::{Journal, Outlet};
use crate::wire::Frame;
use crate::{
    Counters, Disk, Fingerprint, Group, Keys, Node, NodeId, Observer, Reject, Route, Sink, Time,
    Wire,
};

/// A node, behind the checks that every frame must pass.
pub struct Endpoint {
    node: Box<dyn Node>,
    outlet: Outlet,
}

impl Endpoint {
    /// Joins a node to its group as `me`. It has no disk, so its writes go nowhere.
    pub fn new(me: NodeId, group: Arc<Group>, keys: Keys, node: Box<dyn Node>) -> Self {
        let counters = Counters::default();
        let outlet =
            Outlet { me, group, keys, counters, wake: Time(0), observer: None, journal: None };
        Self { node, outlet }
    }

    /// Gives the node a disk.
    pub fn with_disk(mut self, disk: Box<dyn Disk>) -> Self {
        self.outlet.journal = Some(Journal::new(disk));
        self
    }

    /// Tells `observer` of the node's decisions.
    pub fn with_observer(mut self, observer: Observer) -> Self {
        self.outlet.observer = Some(observer);
        self
    }

    /// The node's address.
    pub fn id(&self) -> NodeId {
        self.outlet.me
    }

    /// The node's group.
    pub fn group(&self) -> &Group {
        &self.outlet.group
    }

    /// What the node has counted.
    pub fn counters(&self) -> &Counters {
        &self.outlet.counters
    }

    /// See [`Node::fingerprint`].
    pub fn fingerprint(&mut self) -> Option<Fingerprint> {
        self.node.fingerprint()
    }

    /// The node, if it is an `N`. It gets a turn at the next chance.
    pub fn node_mut<N: Node>(&mut self) -> Option<&mut N> {
        self.outlet.wake = Time(0);
        (self.node.as_mut() as &mut dyn Any).downcast_mut()
    }

    /// When the node needs its next [`turn`](Self::turn).
    #[inline]
    pub fn wake(&self) -> Time {
        self.outlet.wake
    }

    /// Takes bytes from the network, with the neighbour that sent them if the link proves that.
    /// Bad input is dropped and counted. Returns how much of a turn's batch this uses up.
    #[inline]
    pub fn receive(
        &mut self,
        link: Option<NodeId>,
        bytes: &[u8],
        now: Time,
        wire: &mut dyn Wire,
    ) -> usize {
        self.outlet.wake = now;
        // The frame is decoded in the place where the node reads it, and never moved.
        let outcome = match &Frame::parse(bytes, &self.outlet.group) {
            Ok(frame) => self.admit(link, frame).and_then(|()| {
                self.node.on_frame(frame, &mut Sink { now, wire, outlet: &mut self.outlet })?;
                Ok(usize::from(frame.header.requests).max(bytes.len() / BYTES_PER_REQUEST))
            }),
            Err(reason) => Err(*reason),
        };
        outcome
            .inspect_err(|&reason| self.outlet.counters.rejected[reason] += 1)
            .unwrap_or(0)
            .max(1)
    }

    /// The node's sink, for driving an element on its own.
    pub fn sink<'a>(&'a mut self, now: Time, wire: &'a mut dyn Wire) -> Sink<'a> {
        Sink { now, wire, outlet: &mut self.outlet }
    }

    /// Ends a turn.
    #[inline]
    pub fn turn(&mut self, now: Time, wire: &mut dyn Wire) {
        self.outlet.wake = Time::NEVER;
        let mut sink = Sink { now, wire, outlet: &mut self.outlet };
        self.node.on_turn(&mut sink);
        sink.release();
    }

    #[inline]
    fn admit(&mut self, link: Option<NodeId>, frame: &Frame<'_>) -> Result<(), Reject> {
        let Outlet { me, ref group, ref mut keys, .. } = self.outlet;

        let (from, to) = (frame.header.from, frame.header.to);
        let route = group.links.route;
        let is_switch = me == NodeId::SWITCH;

        let for_me = match route {
            _ if !is_switch => to == me,
            Route::Sequenced => group.has(to) || to == NodeId::REPLICAS,
            _ => group.has(to) && to != me,
        };
        if !for_me || !group.has(from) {
            return Err(Reject::Foreign);
        }

        let neighbour = if is_switch || route == Route::Direct { from } else { NodeId::SWITCH };
        let genuine = match frame.bytes.split_last_chunk() {
            _ if from == me => false,
            _ if !group.links.mac => link == Some(neighbour),
            // A switch that only forwards has no keys, and the far end checks the MAC.
            _ if is_switch && route == Route::Forwarded => link.is_none_or(|link| link == from),
            Some((covered, tag)) => {
                let signer = if route == Route::Sequenced { neighbour } else { from };
                keys.check_frame(signer, covered, tag)
            }
            None => false,
        };
        if genuine { Ok(()) } else { Err(Reject::Forged) }
    }
}
