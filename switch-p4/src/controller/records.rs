//! What must outlive the controller and is not in the chip, in files beside the config.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use chelate_core::Group;

use super::ControlError;

/// The epochs that have been started, and the latest stable snapshot.
pub struct Records {
    /// A line for each epoch.
    epochs: PathBuf,
    /// One `STABLE` frame, which names its own format's version, cluster and epoch.
    snapshot: PathBuf,
}

impl Records {
    pub fn beside(config: &Path) -> Self {
        Self {
            epochs: config.with_added_extension("epochs"),
            snapshot: config.with_added_extension("snapshot"),
        }
    }

    /// Whether the group's epoch has been started.
    pub fn was_started(&self, group: &Group) -> Result<bool, ControlError> {
        let text = read(&self.epochs)?;
        Ok(String::from_utf8_lossy(&text).lines().any(|recorded| recorded == line(group)))
    }

    /// Records that it has.
    pub fn start(&self, group: &Group) -> Result<(), ControlError> {
        if self.was_started(group)? {
            return Ok(());
        }
        write(&self.epochs, |mut file| {
            // The last line may have been left open.
            let start = if file.seek(SeekFrom::End(0))? > 0 { "\n" } else { "" };
            file.write_all(format!("{start}{}\n", line(group)).as_bytes())
        })
    }

    /// The frame that was last kept, or nothing.
    pub fn snapshot(&self) -> Result<Vec<u8>, ControlError> {
        read(&self.snapshot)
    }

    /// Keeps a frame. It is smaller than a sector, so a crash leaves it or the one before.
    pub fn keep_snapshot(&self, frame: &[u8]) -> Result<(), ControlError> {
        write(&self.snapshot, |file| {
            file.write_all_at(frame, 0).and_then(|()| file.set_len(frame.len() as u64))
        })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ControlError> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| ControlError::Record(path.into(), error)),
    }
}

/// Changes a file durably, making it if need be.
fn write(path: &Path, change: impl FnOnce(&File) -> io::Result<()>) -> Result<(), ControlError> {
    let write = || {
        let is_new = !path.exists();
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        change(&file)?;
        file.sync_data()?;
        match path::absolute(path)?.parent() {
            Some(dir) if is_new => File::open(dir)?.sync_all(),
            _ => Ok(()),
        }
    };
    write().map_err(|error| ControlError::Record(path.into(), error))
}

fn line(group: &Group) -> String {
    format!("cluster {} epoch {}", group.cluster, group.epoch.0)
}
