//! `check-image`: runs in a member's image, and fails unless its etcd is the expected release.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Fails unless the etcd on the PATH has this version
#[derive(Parser)]
#[command(name = "check-image", version, no_binary_name = true)]
struct CheckImage {
    /// Such as 3.6.14
    release: String,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    let expected = CheckImage::parse_from(args).release;
    match ask().and_then(|output| compare(&output, &expected)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn ask() -> Result<String> {
    let output = Command::new("etcd").arg("--version").output();
    let output = output.context("spec.image must have etcd on its PATH")?;
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn compare(output: &str, expected: &str) -> Result<()> {
    let mut lines = output.lines();
    let found = lines.find_map(|line| line.strip_prefix("etcd Version:"));
    let found = (found.map(str::trim))
        .context("`etcd --version` names no version in spec.image; use an image of etcd")?;
    // A vendor may add to the version, as in 3.5.21-k3s1.
    ensure!(
        found.split(['-', '+']).next() == Some(expected),
        "spec.image holds etcd {found}, and spec.version is {expected}; make them agree"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::compare;

    #[test]
    fn only_the_same_release_passes() {
        let says = |version: &str| format!("etcd Version: {version}\nGit SHA: 1a2b\n");
        assert!(compare(&says("3.5.21"), "3.5.21").is_ok());
        assert!(compare(&says("3.5.21-k3s1"), "3.5.21").is_ok());
        for other in ["3.5.2", "3.5.210", "3.6.21"] {
            let error = compare(&says(other), "3.5.21").unwrap_err().to_string();
            assert!(error.contains(other) && error.contains("3.5.21"), "{error}");
        }
        assert!(compare("", "3.5.21").is_err());
    }
}
