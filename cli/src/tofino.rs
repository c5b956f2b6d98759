//! `chelate tofino`.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's config; switch-p4/examples has two
    #[arg(value_name = "CONFIG")]
    config: PathBuf,
    /// Compare the switch with the software switch, frame by frame, and leave it empty
    #[arg(long)]
    check: bool,
    /// Wipe the group that the switch holds, or start an epoch again. No node may be running
    #[arg(long)]
    reset: bool,
}

#[cfg(not(feature = "tofino"))]
pub fn run(_: &Arguments, _: &chelate::Registry, _: bool) -> anyhow::Result<()> {
    anyhow::bail!(
        "this build has no Tofino controller; build it with `cargo build --release --features tofino`"
    )
}

#[cfg(feature = "tofino")]
pub use built::run;

#[cfg(feature = "tofino")]
mod built {
    use std::io;

    use anyhow::bail;
    use chelate::Registry;
    use chelate_switch_p4::controller::{Counts, Round, Switch};

    use super::Arguments;
    use crate::{cabling, interruption, output};

    pub fn run(arguments: &Arguments, registry: &Registry, json: bool) -> anyhow::Result<()> {
        let cabling = cabling(&arguments.config, registry)?;
        let (config, stop) = (cabling.config(), interruption()?);
        let switch = Switch::connect(&cabling, &stop)?;
        if arguments.check {
            eprintln!("checking the switch at {}", config.tofino.grpc);
            return print_rounds(&switch.check(arguments.reset)?, json);
        }

        eprintln!("setting up the switch at {}", config.tofino.grpc);

        let controller = switch.start(&arguments.config, arguments.reset)?;
        if config.is_weakened() {
            eprintln!("warning: some nodes share a port, and can speak for each other");
        }
        let state = match controller.resumed() {
            Some(base) => format!("taken over at checkpoint {base}"),
            None => "started afresh".into(),
        };
        eprintln!("ready: {}, epoch {}, {state}", config.protocol, config.epoch.0);
        Ok(print_counts(&controller.run()?, json)?)
    }

    fn print_counts(counts: &Counts, json: bool) -> io::Result<()> {
        if json {
            return output::json(counts);
        }
        let steps = counts.steps.iter().map(|(step, count)| (step.to_string(), count));
        let lost = counts.lost.iter().map(|(port, count)| (format!("lost on {port}"), count));
        let rows = steps.chain(lost).map(|(name, &count)| [name, output::count(count)]);
        output::table(["counter", ">frames"], rows)
    }

    fn print_rounds(rounds: &[Round], json: bool) -> anyhow::Result<()> {
        if json {
            rounds.iter().try_for_each(output::json)?;
        } else {
            let row = |round: &Round| {
                [
                    round.protocol.into(),
                    round.replicas.to_string(),
                    output::count(round.start.0),
                    output::count(round.sent),
                    output::count(round.received),
                    if round.difference.is_none() { "yes" } else { "NO" }.into(),
                ]
            };
            let headings = ["protocol", ">n", ">after slot", ">sent", ">received", "same"];
            output::table(headings, rounds.iter().map(row))?;
        }
        if let Some(Round { protocol, sent, difference: Some(difference), .. }) = rounds.last() {
            bail!(
                "the chip differs from the software switch at frame {sent} of {protocol}:\n\
                 {difference}\nIf the next run names another frame, the cable is losing some."
            );
        }
        Ok(())
    }
}
