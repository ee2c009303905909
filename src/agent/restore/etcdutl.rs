//! For an etcd newer than those whose data directory is known, its own `etcdutl` writes it.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tokio::process::Command;

use crate::agent::say;
use crate::datadir::{Membership, Staging};

const IN_THE_OFFICIAL_IMAGE: &str = "/usr/local/bin/etcdutl";

pub struct Etcdutl(PathBuf);

impl Etcdutl {
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let on_path = |name: &Path| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
            folders
                .map(|folder| folder.join(name))
                .find(|candidate| is_executable(candidate))
        };
        let exactly = |path: &Path| is_executable(path).then(|| std::path::absolute(path).ok())?;
        let found = match given {
            Some(path) => (exactly(path).or_else(|| on_path(path))).with_context(|| {
                format!(
                    "ETCDUTL_PATH is {}, which is not an executable file",
                    path.display()
                )
            }),
            None => exactly(IN_THE_OFFICIAL_IMAGE.as_ref())
                .or_else(|| on_path("etcdutl".as_ref()))
                .context(
                    "an etcd newer than 3.7 is restored by its own etcdutl, and none was found; \
                 run the agent in that etcd's image, or set ETCDUTL_PATH (--etcdutl)",
                ),
        };
        found.map(Self)
    }

    /// Builds a data directory from the staged database, in the staging folder.
    pub async fn restore(&self, staging: &Staging, membership: &Membership) -> Result<()> {
        let local = membership.local();
        let output = Command::new(&self.0)
            // The trailer has been checked and cut off.
            .args(["snapshot", "restore", "--skip-hash-check"])
            .arg(std::path::absolute(staging.database_path())?)
            .arg("--data-dir")
            .arg(std::path::absolute(staging.external_dir())?)
            .arg(format!("--name={}", local.name))
            .arg(format!(
                "--initial-cluster={}",
                membership.initial_cluster()
            ))
            .arg(format!("--initial-cluster-token={}", membership.token()))
            .arg(format!(
                "--initial-advertise-peer-urls={}",
                local.peer_urls.join(",")
            ))
            // It has no use for the store's keys.
            .env_clear()
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await
            .with_context(|| format!("run {}", self.0.display()))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let cause = stderr
            .lines()
            .find(|line| line.starts_with("Error:") || line.starts_with("panic:"));
        let cause = cause.or(stderr.lines().last()).unwrap_or_default();
        ensure!(
            output.status.success(),
            "etcdutl snapshot restore failed ({}): {cause}",
            output.status
        );
        Ok(())
    }
}

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Copies this executable to DIR/manager, for a container of the etcd image to run
#[derive(Parser)]
#[command(name = "install-tools", version, no_binary_name = true)]
struct InstallTools {
    /// The folder to copy to
    #[arg(long, env = "TOOLS_DEST_DIR", value_name = "DIR")]
    dest: Option<OsString>,
}

/// The `install-tools` role.
pub fn install_tools(args: Vec<OsString>) -> ExitCode {
    let install = |dest: Option<OsString>| {
        let dest = PathBuf::from(
            dest.filter(|dest| !dest.is_empty())
                .context("TOOLS_DEST_DIR (--dest) is not set")?,
        );
        let (this, partial, copy) = (
            std::env::current_exe()?,
            dest.join(".manager"),
            dest.join("manager"),
        );
        let copied = fs::create_dir_all(&dest)
            .and_then(|()| fs::copy(&this, &partial))
            .and_then(|_| fs::set_permissions(&partial, Permissions::from_mode(0o755)))
            .and_then(|()| fs::rename(&partial, &copy));
        copied.with_context(|| format!("copy {} to {}", this.display(), copy.display()))?;
        say(format_args!(
            "install-tools: copied {} to {}",
            this.display(),
            copy.display()
        ));
        anyhow::Ok(())
    };
    match install(InstallTools::parse_from(args).dest) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("install-tools failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}
