//! Why a run did not start or did not finish.

use std::io;

use chelate::SettingsError;
use chelate::transport::dpdk::DpdkError;

/// Why a run did not start or did not finish.
#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    /// A setting cannot work. Its field is named as the flag is.
    #[error("--{0}")]
    Setting(SettingsError),
    /// DPDK is missing, or cannot do what is asked.
    #[error("--transport dpdk: {0}")]
    Dpdk(DpdkError),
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

// Not `#[from]`: that makes the cause a source as well, and it would be printed twice.
impl From<SettingsError> for BenchError {
    fn from(cause: SettingsError) -> Self {
        Self::Setting(cause)
    }
}

impl From<DpdkError> for BenchError {
    fn from(cause: DpdkError) -> Self {
        Self::Dpdk(cause)
    }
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
