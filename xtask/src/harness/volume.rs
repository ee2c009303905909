//! The files behind claims, to read them or to damage them.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Harness;
use crate::testbed::volumes;

impl Harness {
    /// The folder that holds a bound claim's files.
    pub async fn claim_folder(&self, claim: &str) -> Result<PathBuf> {
        let object = self.get("PersistentVolumeClaim", claim).await?;
        let volume = object["spec"]["volumeName"].as_str();
        Ok(volumes::folder(
            volume.with_context(|| format!("{claim} is not bound"))?,
        ))
    }

    /// Empties a member's volume and crashes its etcd, which comes back to a blank disk.
    pub async fn wipe_member(&self, member: &str) -> Result<()> {
        self.damage_member(member, Damage::Wipe).await
    }

    /// Crashes a member's etcd, which comes back to a database whose meta pages are garbage.
    pub async fn corrupt_member(&self, member: &str) -> Result<()> {
        self.damage_member(member, Damage::Database).await
    }

    async fn damage_member(&self, member: &str, damage: Damage) -> Result<()> {
        damage.inflict(&self.claim_folder(&format!("data-{member}")).await?)?;
        self.kill_container(member, "etcd").await
    }
}

/// What a member finds on its volume at its next start.
#[derive(Clone, Copy)]
pub enum Damage {
    Wipe,
    /// Garbage in the database's meta pages.
    Database,
    /// Garbage among the first records of the newest write-ahead log.
    Log,
}

impl Damage {
    pub fn inflict(self, folder: &Path) -> Result<()> {
        let database = || find_database(folder).context("the volume holds no database");
        match self {
            Self::Wipe => {
                // Moved first, since a running etcd may add files.
                let bin = tempfile::tempdir_in(folder.parent().context("no parent")?)?;
                for entry in fs::read_dir(folder)? {
                    let entry = entry?;
                    fs::rename(entry.path(), bin.path().join(entry.file_name()))?;
                }
            }
            Self::Database => {
                // A copy takes its place, since a running etcd would write sound meta pages again.
                let database = database()?;
                let damaged = database.with_file_name("damaged");
                fs::copy(&database, &damaged)?;
                let file = fs::File::options().write(true).open(&damaged)?;
                file.write_all_at(&[0xa5; 2 * 4096], 0)?;
                std::os::unix::fs::chown(&damaged, Some(65532), Some(65532))?;
                fs::rename(damaged, database)?;
            }
            Self::Log => {
                let logs = fs::read_dir(database()?.with_file_name("../wal"))?.flatten();
                let logs = logs.map(|entry| entry.path());
                let newest = logs
                    .filter(|log| log.extension() == Some("wal".as_ref()))
                    .max();
                let file = fs::File::options()
                    .write(true)
                    .open(newest.context("no log")?)?;
                file.write_all_at(&[0xa5; 64], fastrand::u64(100..400))?;
            }
        }
        Ok(())
    }
}

fn find_database(folder: &Path) -> Option<PathBuf> {
    let database = folder.join("member/snap/db");
    if database.exists() {
        return Some(database);
    }
    (fs::read_dir(folder).ok()?.flatten()).find_map(|entry| find_database(&entry.path()))
}
