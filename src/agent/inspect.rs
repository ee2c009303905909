//! `inspect-agent`: whether a folder holds backups.

use anyhow::Result;

use crate::agent_api::{InspectJob, InspectReport, Report};
use crate::store::{Catalog, Folder};

pub async fn run(job: InspectJob) -> Result<Report> {
    let folder = Folder::open(&job.location)?;
    let catalog = Catalog::read(&folder).await?;
    let with_manifest = catalog.backups().count() + catalog.flaws().count();
    // Other programs write no manifest.
    let objects = folder.list().await?;
    let plain = objects.iter().filter(|entry| entry.name.ends_with(".db"));
    let (uri, backups) = (folder.uri(""), with_manifest.max(plain.count()));
    super::say(format_args!(
        "folder inspected: uri={uri:?} backups={backups}"
    ));
    Ok(Report::Inspect(InspectReport { uri, backups }))
}
