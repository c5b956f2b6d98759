//! The durable record of the epochs that have been started.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path};

use chelate_core::Group;

use super::ControlError;

/// Whether the file says that the group's epoch has been started.
pub fn was_started(path: &Path, group: &Group) -> Result<bool, ControlError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.lines().any(|recorded| recorded == line(group))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(ControlError::Record(path.into(), error)),
    }
}

/// Makes it say so, durably.
pub fn record(path: &Path, group: &Group) -> Result<(), ControlError> {
    let append = || -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(path)?;
        file.write_all((line(group) + "\n").as_bytes())?;
        file.sync_all()?;
        path::absolute(path)?.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
    };
    if was_started(path, group)? {
        return Ok(());
    }
    append().map_err(|error| ControlError::Record(path.into(), error))
}

fn line(group: &Group) -> String {
    format!("cluster {} epoch {}", group.cluster, group.epoch.0)
}
