//! The `chelate` command: arguments and printing. A program with protocols of its own calls
//! [`run`] with a registry that has them.

mod bench;
mod list;
mod output;
mod sim;

use std::io;
use std::process::ExitCode;

use chelate::{Protocol, Registry};
use clap::{Parser, Subcommand};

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
