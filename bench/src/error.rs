//! Why a run did not start or did not finish.

use std::io;

use chelate::SettingsError;
use chelate::transport::dpdk::DpdkError;

/// Why a run did not start or did not finish.
#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    /// A setting cannot work. Its field is named as the flag is.
    #[error("--{0}")]
    Setting(#[from] SettingsError),
    /// DPDK is missing, or cannot do what is asked.
    #[error("--transport dpdk: {0}")]
    Dpdk(#[from] DpdkError),
    /// A worker process could not start its nodes, or died.
    #[error("{0}")]
    Worker(String),
    /// The system refused something.
    #[error("cannot {doing}: {cause}")]
    Io {
        /// What was being done.
        doing: String,
        /// The system's error.
        cause: io::Error,
    },
    /// The user stopped the run.
    #[error("interrupted")]
    Interrupted,
}

/// Says what was being done when an I/O error arose.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl Into<String>) -> Result<T, BenchError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Into<String>) -> Result<T, BenchError> {
        self.map_err(|cause| BenchError::Io { doing: what.into(), cause: cause.into() })
    }
}
