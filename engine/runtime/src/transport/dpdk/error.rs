//! Why DPDK did not start, and what to do about it.

/// A failure to start. Each message names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DpdkError {
    /// The `dpdk` feature is off.
    #[error(
        "this build has no DPDK: install libdpdk-dev, clang and pkg-config, and build with \
         `--features dpdk`"
    )]
    NotBuilt,
    /// No host could carry out the plan.
    #[error("{0}")]
    Plan(String),
    /// The host, a peer or DPDK itself is not ready.
    #[error("{cause}; {cure}{}", quote(log))]
    Start {
        /// What went wrong.
        cause: String,
        /// What to do.
        cure: String,
        /// DPDK's last log lines, if it was DPDK that refused.
        log: Vec<String>,
    },
}

fn quote(log: &[String]) -> String {
    log.iter().map(|line| format!("\n  DPDK: {line}")).collect()
}
