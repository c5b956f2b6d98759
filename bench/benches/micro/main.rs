//! Criterion benches: the codec, digests, each element, and each protocol's replica alone.

mod codec;
mod digests;
mod elements;
mod fixture;
mod replicas;

use std::time::Duration;

use criterion::Criterion;

fn main() {
    let brief = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    let mut criterion = brief.configure_from_args();
    codec::benches(&mut criterion);
    digests::benches(&mut criterion);
    elements::benches(&mut criterion);
    replicas::benches(&mut criterion);
    criterion.final_summary();
}
