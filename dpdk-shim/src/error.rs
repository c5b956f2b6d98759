//! Failures, with what DPDK logged before them.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io, slice};

use crate::sys;

const LOG_LINES: usize = 16;

static LOG: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// A call to DPDK that failed.
#[derive(Debug)]
pub struct Error {
    /// What was being done, such as "start net_memif0".
    pub action: String,
    /// Why it failed.
    pub cause: io::Error,
    /// DPDK's last log lines, oldest first.
    pub log: Vec<String>,
}

impl Error {
    pub(crate) fn new(action: impl fmt::Display, cause: io::Error) -> Self {
        let log = LOG.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect();
        Self { action: action.to_string(), cause, log }
    }

    /// Takes the cause from this thread's `rte_errno`.
    pub(crate) fn last(action: impl fmt::Display) -> Self {
        // SAFETY: it reads a thread-local integer.
        Self::new(action, io::Error::from_raw_os_error(unsafe { sys::shim_errno() }))
    }

    pub(crate) fn invalid(action: impl fmt::Display, why: &str) -> Self {
        Self::new(action, io::Error::new(io::ErrorKind::InvalidInput, why))
    }

    /// Turns a negated errno into an error.
    pub(crate) fn check(status: c_int, action: impl fmt::Display) -> Result<(), Self> {
        match status {
            0.. => Ok(()),
            // Drivers return -1 for any failure, which would read as EPERM.
            -1 => Err(Self::new(action, io::Error::other("the driver refused"))),
            _ => Err(Self::new(action, io::Error::from_raw_os_error(-status))),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DPDK cannot {}: {}", self.action, self.cause)
    }
}

impl std::error::Error for Error {}

/// Keeps the last lines of DPDK's log.
///
/// # Safety
/// `text` points to `len` bytes.
pub(crate) unsafe extern "C" fn record(text: *const c_char, len: usize) {
    // SAFETY: the caller's promise.
    let text = String::from_utf8_lossy(unsafe { slice::from_raw_parts(text.cast(), len) });
    let mut log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if log.back().is_some_and(|last| last == line) {
            continue;
        }
        if log.len() == LOG_LINES {
            log.pop_front();
        }
        log.push_back(line.to_owned());
    }
}
