//! Encoding and decoding.

use std::hint::black_box;

use chelate::{Slot, Time};
use chelate_core::wire::{Bundle, Entry, Frame, HEADER_BYTES, Header, Kind, entries, messages};
use criterion::{Criterion, Throughput};
use zerocopy::IntoBytes;

use crate::fixture::{REQUEST_BYTES, blueprint, bundle, spec};

const REQUESTS: u16 = 48;

pub fn benches(criterion: &mut Criterion) {
    let blueprint = blueprint(&spec("switchbft"));
    let group = blueprint.group();
    let mut codec = criterion.benchmark_group("codec");

    let (header, mut frame) = (Header::new(Kind::REPLY, Slot(9)), [0; HEADER_BYTES]);
    header.write(group, 0, &mut frame);
    codec.bench_function("header/write", |b| {
        b.iter(|| black_box(&header).write(group, 0, black_box(&mut frame)))
    });
    codec.bench_function("header/parse", |b| {
        b.iter(|| Frame::parse(black_box(&frame), group).unwrap())
    });

    codec.throughput(Throughput::Elements(REQUESTS.into()));
    let mut stream = Vec::new();
    codec.bench_function("messages/append", |b| {
        b.iter(|| {
            stream.clear();
            (0..REQUESTS).for_each(|_| {
                messages::append(&mut stream, |out| out.put(black_box(&[7; REQUEST_BYTES])))
            });
        })
    });
    let full = bundle(group, 0, REQUESTS);
    codec.bench_function("bundle/parse", |b| {
        b.iter(|| {
            let mut stream = Bundle::parse(black_box(&full), group).unwrap().stream;
            std::iter::from_fn(|| messages::next(&mut stream)).map(black_box).count()
        })
    });
    let single = bundle(group, 0, 1);
    let entry = Entry { time: Time(1), ends_batch: false, bundle: &single };
    let body = [entry.prefix().as_bytes(), entry.bundle].concat().repeat(REQUESTS.into());
    codec.bench_function("entries/parse", |b| {
        b.iter(|| entries(black_box(&body)).map(black_box).count())
    });
}
