//! One generation of a standby's data: a snapshot, and the log that has been appended to it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::source::Source;
use crate::agent::replay;
use crate::agent_api::{Promoted, StandbyData};
use crate::datadir::{self, Database, Draft, Generation};

const FORMAT: u32 = 1;
/// A long replay saves and shows its progress this often.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// The file `standby.json`. It is written after the database, and so may be behind it.
#[derive(Debug, Serialize, Deserialize)]
struct Record {
    format: u32,
    #[serde(flatten)]
    data: StandbyData,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    promoting: Option<Promoted>,
}

pub struct Replica {
    pub generation: Generation,
    pub data: StandbyData,
    /// A promotion has begun to change the database, and must be finished.
    pub promoting: Option<Promoted>,
    pub keeps_history: bool,
    /// It has a record.
    is_current: bool,
    quota: u64,
    /// Dropped after a failure, so that the next use starts from what is on the disk.
    draft: Option<Draft>,
}

impl Replica {
    pub fn new(generation: Generation, data: StandbyData, quota: u64) -> Self {
        Self {
            generation,
            data,
            promoting: None,
            keeps_history: false,
            is_current: false,
            quota,
            draft: None,
        }
    }

    /// `None` if it is damaged.
    pub fn resume(generation: Generation, record: &[u8], quota: u64) -> Result<Option<Self>> {
        let read = || {
            let database = Database::open(&generation.database_path())?;
            database.verify().and_then(|()| database.revision())
        };
        let Record {
            mut data,
            promoting,
            ..
        } = parse(record)?;
        match read() {
            Ok(revision) => data.revision = revision,
            Err(error @ datadir::Error::Io { .. }) => return Err(error.into()),
            Err(error) => {
                tracing::warn!("starting again from a snapshot: {error}");
                return Ok(generation.remove().map(|()| None)?);
            }
        }
        Ok(Some(Self {
            promoting,
            is_current: true,
            ..Self::new(generation, data, quota)
        }))
    }

    pub fn database(&self) -> Result<Database> {
        Ok(Database::open(&self.generation.database_path())?)
    }

    pub fn take_draft(&mut self) -> Result<Draft> {
        let mut draft = match self.draft.take() {
            Some(draft) => draft,
            None => {
                let mut draft = Draft::open_durable(&self.generation.database_path())?;
                draft.set_quota(self.quota)?;
                draft
            }
        };
        if self.keeps_history {
            draft.keep_history();
        }
        Ok(draft)
    }

    /// Takes the place of `old`, whose room it may then use.
    pub fn replace(&mut self, old: Option<&Self>) -> Result<()> {
        (self.is_current, self.draft) = (true, None);
        self.save()?;
        Ok(old.map_or(Ok(()), |old| old.generation.remove())?)
    }

    pub fn save(&self) -> Result<()> {
        if self.is_current {
            let (data, promoting) = (self.data.clone(), self.promoting.clone());
            let record = Record {
                format: FORMAT,
                data,
                promoting,
            };
            self.generation.save(&serde_json::to_vec(&record)?)?;
        }
        Ok(())
    }

    /// Appends all that the log has. It can be cancelled.
    pub async fn catch_up(&mut self, source: &Source, show: impl Fn(&StandbyData)) -> Result<()> {
        let mut draft = self.take_draft()?;
        // A compaction writes out what has been appended, whatever then becomes of the rest.
        self.data.revision = draft.revision();
        let Some((mut segments, end)) = source.tail(&self.data).await? else {
            self.draft = Some(draft);
            return Ok(());
        };
        let (mut saved, mut time) = (Instant::now(), self.data.time);
        let outcome = loop {
            let segment = match segments.next().await {
                Ok(Some(segment)) => segment,
                Ok(None) => {
                    time = end.time;
                    break Ok(());
                }
                Err(error) => break Err(error),
            };
            replay::segment(&mut draft, &segment, end.revision)?;
            let last = segment.revisions.last().map(|last| last.not_before);
            time = last
                .and_then(|at| Timestamp::from_microsecond(at).ok())
                .unwrap_or(time);
            if saved.elapsed() > SAVE_EVERY {
                self.advance(&mut draft, time)?;
                show(&self.data);
                saved = Instant::now();
            }
            tokio::task::yield_now().await;
        };
        self.advance(&mut draft, time)?;
        show(&self.data);
        self.draft = Some(draft);
        outcome
    }

    fn advance(&mut self, draft: &mut Draft, time: Timestamp) -> Result<()> {
        let has_grown = draft.revision() > self.data.revision;
        if has_grown {
            draft.flush()?;
        }
        if has_grown || time > self.data.time {
            (self.data.revision, self.data.time) = (draft.revision(), self.data.time.max(time));
            self.save()?;
        }
        Ok(())
    }
}

fn parse(record: &[u8]) -> Result<Record> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    const DAMAGED: &str = "standby.json is damaged; give the standby a blank volume";
    let Versioned { format } = serde_json::from_slice(record).context(DAMAGED)?;
    ensure!(
        format == FORMAT,
        "standby.json has format {format}, and this version reads {FORMAT}; use a newer one"
    );
    serde_json::from_slice(record).context(DAMAGED)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sample_is_read_and_a_later_format_is_not() {
        let sample = include_str!("../../../testdata/standby-v1.json");
        let record = super::parse(sample.as_bytes()).unwrap();
        assert_eq!(
            (record.data.revision, record.data.snapshot_revision),
            (5120, 4290)
        );
        assert_eq!(
            record.promoting.unwrap().promotion.token.unwrap().revision,
            5120
        );
        let later = sample.replace("\"format\": 1", "\"format\": 2");
        let error = super::parse(later.as_bytes()).unwrap_err();
        assert!(error.to_string().contains("use a newer one"), "{error}");
    }
}
