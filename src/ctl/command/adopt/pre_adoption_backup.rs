//! What the way back needs: a snapshot, and the objects as they were.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{BUDGET, SERVICE, STATEFUL_SET, aenix, source::Source};
use crate::ctl::{
    client::Kind,
    command::snapshot,
    term::{self, units},
};

/// A run that `resumes` may see objects that are changed already, and keeps the first copies.
pub async fn save(source: &Source, folder: &Path, resumes: bool) -> Result<()> {
    let unwritable = || {
        format!(
            "cannot write in {}; name another folder with --save-to",
            folder.display()
        )
    };
    std::fs::create_dir_all(folder).with_context(unwritable)?;
    let draft = || NamedTempFile::new_in(folder).with_context(unwritable);
    let keep = |draft: NamedTempFile, name: &str| {
        draft.as_file().sync_all().with_context(unwritable)?;
        let kept = draft.persist(folder.join(name)).map_err(|e| e.error);
        kept.map(drop).with_context(unwritable)
    };

    let source = source.members.iter().min_by_key(|r| r.status.is_leader());
    let mut file = draft()?;
    let streamed = snapshot::stream(
        &source.context("there are no members")?.link,
        file.as_file_mut(),
    )
    .await;
    let size = streamed
        .context("no snapshot was saved, so nothing was changed")?
        .size;
    keep(file, "snapshot.db")?;

    let each = |kind, objects: &[Value]| Vec::from_iter(objects.iter().map(|o| portable(kind, o)));
    let mut workload = each(BUDGET, &source.related.budgets);
    workload.push(portable(STATEFUL_SET, &source.set));
    let of_aenix = source.aenix.iter().flat_map(|old| {
        let schedule = each(aenix::SCHEDULE, old.schedule.as_slice());
        [portable(aenix::CLUSTER, &old.cluster)]
            .into_iter()
            .chain(schedule)
    });
    for (name, objects) in [
        ("statefulset.yaml", workload),
        ("services.yaml", each(SERVICE, &source.related.services)),
        ("aenix.yaml", Vec::from_iter(of_aenix)),
    ] {
        if objects.is_empty() || (resumes && folder.join(name).exists()) {
            continue;
        }
        let mut file = draft()?;
        for object in objects {
            write!(file, "---\n{}", crate::api::to_yaml(&object)?).with_context(unwritable)?;
        }
        keep(file, name)?;
    }
    let (size, folder) = (units::size(size), folder.display());
    term::note(format_args!(
        "Saved a snapshot ({size}) and the old manifests in {folder}"
    ));
    Ok(())
}

/// An object as it can be created again.
pub fn portable(kind: Kind, object: &Value) -> Value {
    let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| matches!(&**key, "name" | "namespace" | "labels" | "annotations"));
    serde_json::json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": metadata,
        "spec": object["spec"],
    })
}
