//! The volume of a standby. Each snapshot that it takes up is a numbered generation under
//! `standby/`, and the highest one that has a record is current.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::error::{IoContext, Result};
use super::file::{create_dirs, remove_all, rename_durably, sync, sync_tree};
use super::membership::Membership;
use super::receive::Receiver;
use super::staging;

const ROOT: &str = "standby";
const RECORD: &str = "standby.json";

pub struct StandbyDir {
    data_dir: PathBuf,
    last: u64,
    _lock: File,
}

#[derive(Clone)]
pub struct Generation(PathBuf);

/// A generation with the text of its record.
type Recorded = (Generation, Vec<u8>);

impl StandbyDir {
    /// Also gives the current generation with its record, and removes every other.
    pub fn open(data_dir: &Path) -> Result<(Self, Option<Recorded>)> {
        let (_lock, root) = (staging::lock(data_dir)?, data_dir.join(ROOT));
        create_dirs(&root)?;
        sync(data_dir)?;
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&root).during("list", &root)? {
            let name = entry.during("list", &root)?.file_name();
            numbers.extend(name.to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        let mut current = None;
        for number in numbers.iter().rev() {
            let generation = Generation(root.join(number.to_string()));
            let record = generation.0.join(RECORD);
            match current.is_none() && record.try_exists().during("inspect", &record)? {
                true => current = Some((generation, fs::read(&record).during("read", &record)?)),
                false => generation.remove()?,
            }
        }
        let (data_dir, last) = (data_dir.into(), numbers.pop().unwrap_or(0));
        Ok((
            Self {
                data_dir,
                last,
                _lock,
            },
            current,
        ))
    }

    pub fn begin(&mut self) -> Result<(Generation, Receiver)> {
        self.last = self.last.saturating_add(1);
        let generation = Generation(self.data_dir.join(ROOT).join(self.last.to_string()));
        create_dirs(&generation.0.join("member/snap"))?;
        let receiver = Receiver::create(&generation.database_path())?;
        Ok((generation, receiver))
    }

    /// Turns a generation into the data directory. After a crash it can be repeated.
    pub fn promote(
        &self,
        generation: &Generation,
        draft: Draft,
        membership: &Membership,
        report: &str,
    ) -> Result<()> {
        let member = generation.0.join("member");
        remove_all(&generation.database_path().with_extension("rewrite"))?;
        staging::complete(&member, draft, membership)?;
        staging::publish(&member, &self.data_dir, report)?;
        remove_all(&self.data_dir.join(ROOT))
    }
}

impl Generation {
    pub fn database_path(&self) -> PathBuf {
        self.0.join("member/snap/db")
    }

    /// The first record makes it current, so all else is on the disk by then.
    pub fn save(&self, record: &[u8]) -> Result<()> {
        let next = self.0.join(RECORD).with_extension("new");
        staging::write(&next, record)?;
        sync_tree(&self.0)?;
        rename_durably(&next, &self.0.join(RECORD))?;
        sync(self.0.parent().unwrap_or(&self.0))
    }

    pub fn remove(&self) -> Result<()> {
        remove_all(&self.0.join(RECORD))?;
        remove_all(&self.0)
    }
}
