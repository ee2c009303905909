//! A writer's claim on the name of a backup.
//!
//! It shows whose an object without a manifest is, and it names the unfinished upload, so that
//! whoever comes after a kill can clear both. A store may forbid overwriting, so each state is a
//! file of its own: `NAME.pending.json`, then `NAME.pending.1.json` and so on. The last one counts.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Entry, Folder, manifest};

const FORMAT: u32 = 1;
/// A run adds up to three.
const MAX_FILES: usize = 300;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    format: u32,
    /// Differs for every run.
    writer: String,
    pub uid: Option<String>,
    pub object: String,
    pub upload: Option<String>,
    /// Set just before the object appears.
    pub size: Option<u64>,
    /// How many files the name has so far.
    #[serde(skip)]
    files: usize,
}

pub(super) fn file_name(name: &str, index: usize) -> String {
    match index {
        0 => format!("{name}.pending.json"),
        _ => format!("{name}.pending.{index}.json"),
    }
}

/// The backup's name and the index in the name of a claim's file.
pub(super) fn parse_file_name(file: &str) -> Option<(&str, usize)> {
    let (name, rest) = file.strip_suffix(".json")?.rsplit_once(".pending")?;
    let index = rest.trim_start_matches('.').parse().unwrap_or(0);
    (file_name(name, index) == file).then_some((name, index))
}

impl Claim {
    pub fn new(object: &str, uid: Option<&str>, files: usize) -> Self {
        Self {
            format: FORMAT,
            writer: super::random_token(),
            uid: uid.map(Into::into),
            object: object.into(),
            upload: None,
            size: None,
            files,
        }
    }

    /// The claim on `name`, and how many files the name has.
    pub async fn load(folder: &Folder, name: &str) -> Result<(Option<Self>, usize)> {
        let (mut last, mut files) = (None, 0);
        while let Some(bytes) = (folder.get(&file_name(name, files), manifest::SIZE_LIMIT)).await? {
            (last, files) = (Self::parse(name, &bytes).or(last), files + 1);
            ensure!(
                files < MAX_FILES,
                "too many runs have failed to write {}; use another name",
                folder.uri(name)
            );
        }
        Ok((last, files))
    }

    /// A file that does not parse, or names another backup, is no claim.
    pub fn parse(name: &str, bytes: &[u8]) -> Option<Self> {
        let claim = serde_json::from_slice::<Self>(bytes).ok()?;
        (claim.format == FORMAT && manifest::backup_name(&claim.object) == Some(name))
            .then_some(claim)
    }

    pub fn name(&self) -> &str {
        manifest::backup_name(&self.object).unwrap_or(&self.object)
    }

    /// Whether this claim's writer made the object.
    pub fn wrote(&self, entry: &Entry) -> bool {
        self.object == entry.name && self.size == Some(entry.size)
    }

    pub async fn save(&mut self, folder: &Folder) -> Result<()> {
        let file = file_name(self.name(), self.files);
        // Counted first: a write that fails or is dropped may still arrive.
        self.files += 1;
        let is_new = folder.create(&file, serde_json::to_vec(self)?.into());
        ensure!(is_new.await?, self.lost(folder));
        Ok(())
    }

    pub fn lost(&self, folder: &Folder) -> String {
        let uri = folder.uri(&self.object);
        format!("another run took over {uri}; give each snapshot its own name")
    }

    pub async fn is_held(&self, folder: &Folder) -> Result<bool> {
        let (last, _) = Self::load(folder, self.name()).await?;
        Ok(last.is_some_and(|claim| claim.writer == self.writer))
    }

    /// From the last file back, so that no gap hides the rest.
    pub async fn remove(&self, folder: &Folder) -> Result<()> {
        for index in (0..self.files).rev() {
            folder.delete(&file_name(self.name(), index)).await?;
        }
        Ok(())
    }

    pub async fn abort_upload(&self, folder: &Folder) -> Result<()> {
        let Some(upload) = &self.upload else {
            return Ok(());
        };
        let key = folder.key(&self.object);
        let aborted = folder.backend.abort(&key, upload).await;
        aborted.with_context(|| format!("abort the upload of {}", folder.uri(&self.object)))
    }
}
