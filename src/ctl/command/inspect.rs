//! `inspect`: checks a snapshot and sums it up, with no etcd and no Kubernetes.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::store;
use crate::{
    agent_api::Target,
    ctl::{
        options::Options,
        term::{self, GOOD, PLAIN, Progress, Table, WARN, paint, units},
    },
    datadir::Database,
    store::{Choice, Download, Found, Identities, Selection},
};

#[derive(Args)]
pub struct Inspect {
    /// A snapshot, packed or encrypted too; a member's db file; or a backup folder, for its
    /// newest. A path, s3://BUCKET/KEY, gs://, az:// or https:// [default: $SNAPSHOT_URL]
    #[arg(value_name = "FILE|URL")]
    file: Option<String>,
    /// The age identity that decrypts it
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Inspect {
    pub async fn run(self, options: &Options) -> Result<()> {
        let identities = Identities::load(self.identity.as_deref())?;
        let location = store::at(self.file.as_deref())?;
        let selection =
            Selection::find(&location, Target::Newest, Choice::Newest, identities).await?;
        let fetch = async |download: Download| {
            let origin = (download.uri.clone(), download.manifest.clone());
            let progress = Progress::bytes(download.size.unwrap_or(0));
            let in_place = self.file.as_ref().map(Path::new).map(Database::open);
            let (database, verified) = match in_place {
                Some(Ok(in_place)) => {
                    let sink = progress.bar.wrap_write(io::sink());
                    (in_place, download.write_to(sink).await?.1)
                }
                _ => {
                    let scratch =
                        NamedTempFile::new().context("make a scratch file; set TMPDIR")?;
                    let sink = progress.bar.wrap_write(scratch.reopen()?);
                    let (_, verified) = download.write_to(sink).await?;
                    (Database::open(scratch.path())?, verified)
                }
            };
            Ok((origin, progress, database, verified))
        };
        let (((uri, manifest), progress, database, verified), damage) =
            selection.download(fetch).await?;
        if let Some(damage) = damage {
            bail!("{damage:#}; a restore of the folder starts from {uri} instead");
        }
        progress.bar.set_message("reading the keys");
        let summary = spawn_blocking(move || database.verify().and_then(|()| database.summary()));
        let summary = summary.await?.with_context(|| format!("read {uri}"))?;
        drop(progress);

        let integrity = match verified.has_trailer {
            true => paint(GOOD, "matches the hash that etcd appended"),
            false => paint(WARN, "its structure is sound; it has no hash to check"),
        };
        let mut lines = vec![("Snapshot", paint(PLAIN, &uri)), ("Integrity", integrity)];
        if let Some(manifest) = &manifest {
            let (time, version) = (units::moment(manifest.time), &manifest.etcd_version);
            let origin = format!(
                "{time}, from etcd {version}, timeline {}",
                manifest.timeline
            );
            lines.push(("Taken", paint(PLAIN, origin)));
        }
        let history = match summary.compact_revision {
            ..=0 => "never compacted".into(),
            revision => format!("compacted at {revision}"),
        };
        lines.extend([
            ("Revision", format!("{}, {history}", summary.revision)),
            ("Keys", summary.keys.to_string()),
            ("Size", units::size(summary.size)),
            (
                "Auth",
                if summary.auth_enabled { "on" } else { "off" }.into(),
            ),
        ]);
        let log_end = match &selection.found {
            Found::Route(_, route) if route.last_revision > summary.revision => {
                Some(route.last_revision)
            }
            _ => None,
        };
        lines.extend(log_end.map(|end| {
            (
                "Log",
                format!("a restore of the folder goes on to revision {end}"),
            )
        }));
        let lines = String::from_iter(
            lines
                .iter()
                .map(|(name, text)| format!("{name:<11}{text}\n")),
        );
        let mut table = Table::new("PREFIX, KEYS, SIZE WITH HISTORY");
        for usage in &summary.largest_prefixes {
            let prefix = paint(PLAIN, &usage.prefix);
            table.row(vec![
                prefix,
                usage.keys.to_string(),
                units::size(usage.bytes),
            ]);
        }
        let mut data = json!(summary);
        data["uri"] = json!(uri);
        data["sha256"] = json!(verified.snapshot.sha256);
        data["hashVerified"] = json!(verified.has_trailer);
        data["manifest"] = json!(manifest);
        data["logRevision"] = json!(log_end);
        term::show(options, &data, format!("{lines}\n{table}"))
    }
}
