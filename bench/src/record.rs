//! A run's record on disk: its settings, the commit, the host, its results and its latency log.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use chelate::usable_cores;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use nix::sys::utsname::uname;
use serde_json::json;

use crate::error::Doing;
use crate::{BenchError, Measured, Spec};

/// Saves runs under one directory, each in a new folder, so that none replaces another.
pub struct Recorder {
    dir: PathBuf,
    commit: String,
}

impl Recorder {
    /// Makes the directory and checks that it can be written, so that no finished run is lost.
    pub fn new(dir: &Path, commit: &str) -> Result<Self, BenchError> {
        let usable = fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
        usable.doing(format!(
            "write to --out {}; name a directory that you can write",
            dir.display()
        ))?;
        Ok(Self { dir: dir.into(), commit: commit.into() })
    }

    /// Writes `record.json` and `latency.hlog`, and returns their folder.
    pub fn save(&self, spec: &Spec, measured: &Measured) -> Result<PathBuf, BenchError> {
        let save = || -> io::Result<PathBuf> {
            let folder = self.new_folder(&format!("{}-{}", spec.protocol, spec.transport))?;
            let record = json!({
                "version": env!("CARGO_PKG_VERSION"),
                "commit": self.commit,
                "started_unix_s": measured.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
                "host": host()?,
                "settings": spec,
                "results": measured.report,
            });
            fs::write(folder.join("record.json"), format!("{record:#}\n"))?;
            write_log(&folder.join("latency.hlog"), measured)?;
            Ok(folder)
        };
        save().doing(format!("save the run under {}", self.dir.display()))
    }

    fn new_folder(&self, name: &str) -> io::Result<PathBuf> {
        let mut number = 1;
        loop {
            let folder = self.dir.join(format!("{name}-{number}"));
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                made => return made.map(|()| folder),
            }
        }
    }
}

fn host() -> io::Result<serde_json::Value> {
    let system = uname()?;
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpuinfo
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    Ok(json!({
        "name": system.nodename().to_string_lossy(),
        "kernel": system.release().to_string_lossy(),
        "cpu": cpu,
        "cores": usable_cores(),
    }))
}

fn write_log(path: &Path, measured: &Measured) -> io::Result<()> {
    let (mut file, mut serializer) =
        (BufWriter::new(File::create(path)?), V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Latencies in nanoseconds. Each interval's maximum is in milliseconds.")
        .with_start_time(measured.started)
        .with_base_time(measured.started)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut file, &mut serializer)?;
    let mut start = Duration::ZERO;
    for (length, histogram) in &measured.intervals {
        log.write_histogram(histogram, start, *length, None).map_err(io::Error::other)?;
        start += *length;
    }
    file.flush()
}
