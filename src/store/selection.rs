//! Chooses the backup that a location stands for. Every reader of backups starts here.

use anyhow::{Context, Result, ensure};

use super::{Choice, Damaged, Download, Folder, History, Identities, Route};
use crate::agent_api::{Location, Place, Target};

pub struct Selection {
    pub identities: Identities,
    pub found: Found,
    location: Location,
}

pub enum Found {
    /// The location names this object of this folder.
    Object(Folder, String),
    Url,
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
        let located = (location.place != Place::Url).then(|| Folder::locate(location));
        let found = match located.transpose()? {
            None => {
                ensure!(
                    target == Target::Newest,
                    "a revision or a time needs a backup folder, and a URL names one snapshot"
                );
                Found::Url
            }
            Some((folder, Some(name))) => {
                ensure!(
                    target == Target::Newest,
                    "a revision or a time needs a backup folder, and {} names one object; end the folder's name with `/`",
                    folder.uri(&name)
                );
                Found::Object(folder, name)
            }
            Some((folder, None)) => {
                ensure!(
                    location.sha256.is_none(),
                    "a SHA-256 is that of one file, and {} is a folder; name the object",
                    folder.uri("")
                );
                let history = History::read(&folder).await?;
                let route = history.route(target, choice, &identities).await?;
                Found::Route(history.into(), route)
            }
        };
        Ok(Self {
            identities,
            found,
            location: location.clone(),
        })
    }

    /// Hands the snapshot to `consume`. If it proves damaged, tries each older one from which the
    /// log leads to the same state, and returns the first damage beside the result.
    pub async fn download<T>(
        &self,
        consume: impl AsyncFn(Download) -> Result<T>,
    ) -> Result<(T, Option<anyhow::Error>)> {
        let (catalog, route) = match &self.found {
            Found::Object(folder, name) => {
                let sha256 = self.location.sha256.clone();
                let download = Download::open_object(folder, name, sha256, &self.identities);
                return Ok((consume(download.await?).await?, None));
            }
            Found::Url => {
                let download = Download::open_url(&self.location, &self.identities);
                return Ok((consume(download.await?).await?, None));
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
