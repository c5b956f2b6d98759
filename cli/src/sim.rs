//! `chelate sim`.

use std::ops::Range;

use anyhow::ensure;
use chelate::{Counters, Protocol, Registry};
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::Serialize;

use crate::{output, select};

/// Beyond this many violations of one protocol, only their number is given.
const MOST_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Protocols, parted by commas, or all
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "all")]
    protocol: Vec<String>,
    /// The seeds from A up to but not including B, or one seed
    #[arg(long, value_name = "A..B", default_value = "0..100", value_parser = seeds)]
    seeds: Range<u64>,
}

fn seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let range = || match text.split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => text.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?)),
    };
    range()
        .filter(|range| !range.is_empty())
        .ok_or("use A..B with A below B, such as 0..1000, or one seed")
}

#[derive(Default, Serialize)]
struct Summary {
    protocol: &'static str,
    seeds: u64,
    violations: u64,
    faults_injected: u64,
    requests_completed: u64,
    counters: Counters,
    /// The lowest seeds that broke a check, and how.
    #[serde(skip)]
    shown: Vec<(u64, String)>,
}

impl Summary {
    fn of(protocol: Protocol, seeds: Range<u64>, bar: &ProgressBar) -> Self {
        let one = |seed| {
            let report = chelate_sim::run(protocol, seed);
            bar.inc(1);
            Self {
                protocol: protocol.name,
                seeds: 1,
                violations: report.violation.is_some().into(),
                faults_injected: report.faults_injected,
                requests_completed: report.requests_completed,
                counters: report.counters,
                shown: report
                    .violation
                    .iter()
                    .map(|violation| (seed, violation.to_string()))
                    .collect(),
            }
        };
        seeds.into_par_iter().map(one).reduce_with(Self::merge).unwrap_or_default()
    }

    fn merge(mut self, later: Self) -> Self {
        self.seeds += later.seeds;
        self.violations += later.violations;
        self.faults_injected += later.faults_injected;
        self.requests_completed += later.requests_completed;
        self.counters += &later.counters;
        self.shown.extend(later.shown);
        self.shown.truncate(MOST_SHOWN);
        self
    }
}

pub fn run(arguments: &Arguments, registry: &Registry, json: bool) -> anyhow::Result<()> {
    let protocols = select(&arguments.protocol, registry)?;
    let Range { start, end } = arguments.seeds;
    let bar = output::progress((end - start).saturating_mul(protocols.len() as u64));
    let mut summaries = Vec::new();
    for protocol in protocols {
        bar.set_message(protocol.name);
        let summary = Summary::of(protocol, start..end, &bar);
        bar.suspend(|| {
            for (seed, violation) in &summary.shown {
                eprintln!(
                    "{violation}\nreplay it with: chelate sim --protocol {} --seeds {seed}\n",
                    protocol.name
                );
            }
            if json { output::json(&summary) } else { Ok(()) }
        })?;
        summaries.push(summary);
    }
    drop(bar);

    if !json {
        let row = |summary: &Summary| {
            let [seeds, violations, faults, requests] = [
                summary.seeds,
                summary.violations,
                summary.faults_injected,
                summary.requests_completed,
            ]
            .map(output::count);
            [summary.protocol.into(), seeds, violations, faults, requests]
        };
        output::table(
            ["protocol", ">seeds", ">violations", ">faults injected", ">requests completed"],
            summaries.iter().map(row),
        )?;
    }
    let violations: u64 = summaries.iter().map(|summary| summary.violations).sum();
    ensure!(violations == 0, "{violations} seeds broke a check");
    Ok(())
}
