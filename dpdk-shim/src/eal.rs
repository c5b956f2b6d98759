//! DPDK's environment abstraction layer, which starts once in a process.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io, mem, process, ptr, thread};

use crate::{Error, error, sys};

const START: &str = "start";

/// Proof that DPDK has started.
#[derive(Clone, Copy, Debug)]
pub struct Eal(());

/// Where buffers live, which decides what devices can be used.
#[derive(Clone, Copy, Debug)]
pub enum Memory<'a> {
    /// Ordinary pages, for virtual devices. It needs no privilege and touches no PCI device.
    Plain {
        /// The sum of the pools' [footprints](crate::Pool::footprint).
        pool_bytes: usize,
    },
    /// Huge pages, taken as needed, for one NIC.
    Huge {
        /// The only PCI device that DPDK may probe, such as `0000:17:00.0`.
        pci: &'a str,
    },
}

/// What the control path shares. DPDK's control calls are not thread-safe, so each holds this.
pub(crate) struct Control {
    /// The ports that have an owner.
    pub attached: Vec<u16>,
    frozen: bool,
}

impl Eal {
    /// Starts DPDK, with its log captured for [`Error`]s and no files left behind.
    ///
    /// The caller's CPU affinity is unchanged. DPDK's control threads may run on any CPU that the
    /// caller may, so call this before pinning. The soft limit on open files is raised to the hard
    /// one, because memif takes descriptors for each ring.
    pub fn start(memory: Memory<'_>) -> Result<Self, Error> {
        static STARTED: AtomicBool = AtomicBool::new(false);

        let arguments = arguments(memory)?;
        if STARTED.swap(true, Ordering::SeqCst) {
            let cause = io::Error::new(io::ErrorKind::AlreadyExists, "it starts once in a process");
            return Err(Error::new(START, cause));
        }
        raise_file_limit();
        // `rte_eal_init` pins its thread and makes it the main lcore, so it gets one to itself.
        let thread = thread::Builder::new().spawn(|| initialise(arguments));
        thread.map_err(|cause| Error::new(START, cause))?.join().expect("DPDK's start panicked")?;
        Ok(Self(()))
    }

    pub(crate) fn control(self) -> MutexGuard<'static, Control> {
        static CONTROL: Mutex<Control> =
            Mutex::new(Control { attached: Vec::new(), frozen: false });
        CONTROL.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Control {
    /// Stops DPDK's interrupt thread for good.
    pub fn freeze_interrupts(&mut self) -> Result<(), Error> {
        if !self.frozen {
            // SAFETY: DPDK has started, and `frozen` keeps this from succeeding twice.
            Error::check(unsafe { sys::shim_freeze_interrupts() }, "stop its interrupt thread")?;
            self.frozen = true;
        }
        Ok(())
    }
}

fn arguments(memory: Memory<'_>) -> Result<Vec<String>, Error> {
    /// For DPDK's own tables and the drivers'. Pages count only once they are touched.
    const BASE_MIB: usize = 32;

    let mut arguments = vec![
        "dpdk-shim".to_owned(),
        "--no-telemetry".to_owned(),
        format!("--file-prefix=dpdk-shim-{}", process::id()),
        // With no CPU left over, the control threads get the main lcore's set: all of these.
        format!("--lcores=0@({})", allowed_cpus().map_err(|cause| Error::new(START, cause))?),
    ];
    match memory {
        Memory::Plain { pool_bytes } => {
            let flags = ["--no-pci", "--no-huge", "--no-shconf", "--iova-mode=va", "-m"];
            arguments.extend(flags.map(String::from));
            arguments.push((BASE_MIB + pool_bytes.div_ceil(1 << 20)).to_string());
        }
        Memory::Huge { pci } => {
            if pci.is_empty() || !pci.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c)) {
                return Err(Error::invalid(START, "not a PCI address"));
            }
            // A ceiling: drivers still ask the CPU what it has.
            let flags = ["--in-memory", "--force-max-simd-bitwidth=512", "-a", pci];
            arguments.extend(flags.map(String::from));
        }
    }
    Ok(arguments)
}

fn initialise(arguments: Vec<String>) -> Result<(), Error> {
    // SAFETY: stdio calls `record` with a buffer and its length.
    Error::check(unsafe { sys::shim_capture_log(Some(error::record)) }, "capture its log")?;

    let count = arguments.len() as c_int;
    let leak = |text| CString::new(text).expect("arguments hold no NUL").into_raw();
    let argv: Vec<*mut c_char> = arguments.into_iter().map(leak).chain([ptr::null_mut()]).collect();
    // SAFETY: this runs once. `argv` is `count` writable C strings and a null, and is never freed.
    let status = unsafe { sys::rte_eal_init(count, argv.leak().as_mut_ptr()) };
    let outcome = if status < 0 { Err(Error::last(START)) } else { Ok(()) };
    remove_runtime_dir();
    outcome
}

/// DPDK makes `dpdk/PREFIX` under `/var/run` or `/tmp` even when it has nothing to put there.
fn remove_runtime_dir() {
    // SAFETY: it returns a static C string, which is empty if no directory was made.
    let dir = unsafe { CStr::from_ptr(sys::rte_eal_get_runtime_dir()) };
    for dir in Path::new(OsStr::from_bytes(dir.to_bytes())).ancestors().take(2) {
        // This fails on a directory that another process is using, as it should.
        let _ = fs::remove_dir(dir);
    }
}

/// This thread's CPUs, such as `0,1,4`.
fn allowed_cpus() -> io::Result<String> {
    // SAFETY: a CPU set is plain bits.
    let mut set: libc::cpu_set_t = unsafe { mem::zeroed() };
    // SAFETY: the size is that of `set`.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: every index is below `CPU_SETSIZE`.
    let cpus = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &set) });
    Ok(cpus.map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(","))
}

fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
