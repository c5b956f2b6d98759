//! Digests of bundles, alone and side by side, beside plain BLAKE3 over as many bytes.

use std::hint::black_box;

use chelate::{Digest, Digester, HashKind};
use criterion::{Criterion, Throughput};

pub fn benches(criterion: &mut Criterion) {
    let mut digests = criterion.benchmark_group("digests");
    // One request, a frame at MTU 1,500 and one at 9,000: each alone, and as a turn's worth.
    for (len, count) in [(192, 1), (192, 400), (1280, 1), (1280, 44), (8640, 1), (8640, 7)] {
        let bytes = vec![7; len * count];
        digests.throughput(Throughput::Bytes(bytes.len() as u64));
        for kind in [HashKind::Blake3, HashKind::Sha256] {
            let mut digester = Digester::new(kind);
            digests.bench_function(format!("{kind:?}/{count}x{len}"), |b| {
                b.iter(|| digester.digests(black_box(&bytes).chunks(len))[0])
            });
        }
    }
    let bytes = vec![7; 64 << 10];
    digests.throughput(Throughput::Bytes(bytes.len() as u64));
    digests.bench_function("plain/65536", |b| b.iter(|| Digest::of(black_box(&bytes))));
}
