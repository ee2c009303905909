//! Chooses the backup that a location stands for. Every reader of backups starts here.

use anyhow::{Context, Result, ensure};

use super::{Choice, Damaged, Download, Folder, History, Identities, Route};
use crate::agent_api::{Location, Target};

pub struct Selection {
    pub folder: Folder,
    pub identities: Identities,
    pub found: Found,
}

pub enum Found {
    /// The location names this object.
    Object(String),
    /// The location is a folder, and this route leads to the target.
    Route(Box<History>, Route),
}

impl Selection {
    /// Sends no request for a named object: a policy may allow that object alone.
    pub async fn find(
        location: &Location,
        target: Target,
        choice: Choice<'_>,
        identities: Identities,
    ) -> Result<Self> {
        let (folder, object) = Folder::locate(location)?;
        let found = match object {
            Some(name) => {
                ensure!(
                    target == Target::Newest,
                    "a revision or a time needs a backup folder, and {} names one object; end the folder's name with `/`",
                    folder.uri(&name)
                );
                Found::Object(name)
            }
            None => {
                let history = History::read(&folder).await?;
                let route = history.route(target, choice, &identities).await?;
                Found::Route(history.into(), route)
            }
        };
        Ok(Self {
            folder,
            identities,
            found,
        })
    }

    /// Hands the snapshot to `consume`. If it proves damaged, tries each older one from which the
    /// log leads to the same state, and returns the first damage beside the result.
    pub async fn download<T>(
        &self,
        consume: impl AsyncFn(Download) -> Result<T>,
    ) -> Result<(T, Option<anyhow::Error>)> {
        let (catalog, route) = match &self.found {
            Found::Object(name) => {
                let download = Download::open_object(&self.folder, name, &self.identities).await?;
                return Ok((consume(download).await?, None));
            }
            Found::Route(history, route) => (&history.catalog, route),
        };
        let mut damage = None;
        for base in &route.bases {
            let download = Download::open_backup(catalog, base, &self.identities);
            match async { consume(download.await?).await }.await {
                Ok(result) => return Ok((result, damage)),
                Err(error) if error.is::<Damaged>() => damage = damage.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        let error = damage.context("no snapshot leads to the target")?;
        Err(catalog.with_last_good(error, route.bases.first()).await)
    }
}
