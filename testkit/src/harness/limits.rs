//! Starves one member of CPU or of disk operations, through its container's control group.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Harness;

impl Harness {
    /// `None` lifts the limit.
    pub async fn limit_cpu(&self, member: &str, millicores: Option<u32>) -> Result<()> {
        let quota = millicores.map(|it| (it * 100).to_string());
        let settings = [
            ("cpu.cfs_quota_us", quota.clone().unwrap_or("-1".into())),
            ("cpu.max", quota.unwrap_or("max".into())),
        ];
        self.set_control_group(member, settings).await
    }

    /// In writes a second to the disk that holds its volume. `None` lifts the limit.
    pub async fn limit_disk(&self, member: &str, writes: Option<u32>) -> Result<()> {
        let folder = self.claim_folder(&format!("data-{member}")).await?;
        // The type is narrower on macOS.
        let device = fs::metadata(folder)?.dev() as rustix::fs::Dev;
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        // Only a whole disk takes a limit.
        let block = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
        let is_partition = block.join("partition").exists();
        let disk = fs::read_to_string(block.join(if is_partition { "../dev" } else { "dev" }))?;
        let (disk, limit) = (disk.trim(), writes.map(|it| it.to_string()));
        let settings = [
            (
                "blkio.throttle.write_iops_device",
                format!("{disk} {}", writes.unwrap_or(0)),
            ),
            (
                "io.max",
                format!("{disk} wiops={}", limit.unwrap_or("max".into())),
            ),
        ];
        self.set_control_group(member, settings).await
    }

    /// `settings` has the file and its content for each version of control groups.
    async fn set_control_group(&self, member: &str, settings: [(&str, String); 2]) -> Result<()> {
        let pod = self.get("Pod", member).await?;
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id
            .and_then(|it| it.rsplit('/').next())
            .context("it has not started")?;
        let groups = named(Path::new("/sys/fs/cgroup"), id);
        let mut files = (groups.iter()).flat_map(|group| {
            settings
                .iter()
                .map(|(file, value)| (group.join(file), value))
        });
        let (file, value) = files
            .find(|(file, _)| file.exists())
            .context("no such controller")?;
        fs::write(&file, value).with_context(|| format!("write {}", file.display()))
    }
}

fn named(folder: &Path, id: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
    Vec::from_iter(folders.flat_map(
        |entry| match entry.file_name().to_string_lossy().contains(id) {
            true => vec![entry.path()],
            false => named(&entry.path(), id),
        },
    ))
}
