//! What the benches share.

use chelate::transport::{Losses, Transmit};
use chelate::{Blueprint, Group, NodeId, Registry, Secret, Wire};
use chelate_bench::{Spec, Transport};
use chelate_core::wire::{Bundle, BundleHead, messages};
use zerocopy::{FromZeros, IntoBytes};

pub const REQUEST_BYTES: usize = 128;

pub fn spec(protocol: &str) -> Spec {
    Spec { protocol: protocol.into(), transport: Transport::Ring, ..Spec::default() }
}

pub fn blueprint(spec: &Spec) -> Blueprint {
    spec.blueprint(&Registry::default(), Secret([1; 32])).unwrap()
}

/// The first client's bundle with this number, without tags.
pub fn bundle(group: &Group, number: u64, requests: u16) -> Vec<u8> {
    let mut stream = Vec::new();
    (0..requests)
        .for_each(|_| messages::append(&mut stream, |request| request.fill(7, REQUEST_BYTES)));
    let head = BundleHead {
        requests: requests.into(),
        stream_len: (stream.len() as u16).into(),
        number: number.into(),
        acknowledged: number.into(),
        ..BundleHead::new_zeroed()
    };
    let mut bytes = [head.as_bytes(), &stream].concat();
    bytes.resize(Bundle::covered_len(stream.len(), group), 0);
    bytes
}

/// Lets every frame be written, and sends none.
pub struct Void(Vec<u8>);

impl Default for Void {
    fn default() -> Self {
        Self(vec![0; 9000])
    }
}

impl Wire for Void {
    fn frame(&mut self, _: NodeId, len: usize) -> Option<&mut [u8]> {
        Some(&mut self.0[..len])
    }
}

impl Transmit for Void {
    fn flush(&mut self) -> bool {
        false
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }
}
