//! Records the commit, for the records of benchmark runs.

use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn main() {
    let commit = git(&["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]);
    println!("cargo::rustc-env=CHELATE_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    // The commit changes with the reflog, and whether the tree is clean with the sources.
    let reflog = git(&["rev-parse", "--git-path", "logs/HEAD"]);
    let watched = ["src", "../bench/src", "../dpdk-shim/src", "../engine", "../switch-p4"]
        .into_iter()
        .chain(reflog.as_deref());
    for path in watched.filter(|path| std::path::Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={path}");
    }
}
