//! The `chelate` command: arguments and printing. A program with protocols of its own calls
//! [`run`] with a registry that has them.

mod bench;
mod list;
mod output;
mod sim;
mod tofino;

use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;
use chelate::config::Config;
use chelate::{Protocol, Registry};
use chelate_switch_p4::Cabling;
use clap::{Parser, Subcommand};
use signal_hook::consts::{SIGINT, SIGTERM};

/// Runs, compares and simulates replication protocols on one kernel-bypass data path.
#[derive(Parser)]
#[command(name = "chelate", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object a line in place of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the protocols
    List,
    /// Run protocols under load and compare them
    Bench(Box<bench::Arguments>),
    /// Check protocols in the deterministic simulator
    Sim(sim::Arguments),
    /// Set up a Tofino for a cluster, and be its controller
    Tofino(tofino::Arguments),
    /// Be one process of a benchmark run
    #[command(hide = true)]
    Worker,
}

/// Does what this process's arguments say.
pub fn run(registry: &Registry) -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let outcome = match command {
        Command::List => list::run(registry, json),
        Command::Bench(arguments) => bench::run(&arguments, registry, json),
        Command::Sim(arguments) => sim::run(&arguments, registry, json),
        Command::Tofino(arguments) => tofino::run(&arguments, registry, json),
        Command::Worker => {
            chelate_bench::serve(registry);
            Ok(())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the results has seen enough, as `head` does.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The protocols that a `--protocol` list names.
fn select(names: &[String], registry: &Registry) -> anyhow::Result<Vec<Protocol>> {
    let mut protocols = Vec::new();
    for name in names {
        match name.trim() {
            "all" => protocols.extend(registry.all()),
            name => protocols
                .push(registry.find(name).map_err(|error| anyhow::anyhow!("--{error}, or all"))?),
        }
    }
    Ok(protocols)
}

/// The cluster that a config describes, if the Tofino program can serve it.
fn cabling(path: &Path, registry: &Registry) -> anyhow::Result<Cabling> {
    let read = || anyhow::Ok(Cabling::new(Config::read(path)?, registry)?);
    read().with_context(|| path.display().to_string())
}

/// A flag that Ctrl-C and `kill` set, in place of ending the process.
fn interruption() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}
