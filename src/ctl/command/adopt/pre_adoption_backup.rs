//! What undoing an adoption needs: a snapshot, and the objects as they were.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::source::Source;
use crate::ctl::{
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

    let member = source.members.iter().min_by_key(|r| r.status.is_leader());
    let mut file = draft()?;
    let streamed = snapshot::stream(
        &member.context("there are no members")?.link,
        file.as_file_mut(),
    )
    .await;
    let size = streamed
        .context("no snapshot was saved, so nothing was changed")?
        .size;
    keep(file, "snapshot.db")?;

    let related = &source.related;
    let workload = related.budgets.iter().chain([&source.set.raw]);
    let of_aenix = source.aenix.iter().flat_map(|old| {
        [&old.cluster.raw]
            .into_iter()
            .chain(old.schedule.iter().map(|it| &it.raw))
    });
    for (name, objects) in [
        ("statefulset.yaml", Vec::from_iter(workload)),
        (
            "services.yaml",
            Vec::from_iter(related.services.iter().map(|it| &it.raw)),
        ),
        ("aenix.yaml", Vec::from_iter(of_aenix)),
    ] {
        if objects.is_empty() || (resumes && folder.join(name).exists()) {
            continue;
        }
        let mut file = draft()?;
        for object in objects {
            let yaml = crate::api::to_yaml(&portable(&json!(object)))?;
            write!(file, "---\n{yaml}").with_context(unwritable)?;
        }
        keep(file, name)?;
    }
    let (size, folder) = (units::size(size), folder.display());
    term::info(format_args!(
        "Saved a snapshot ({size}) and the old manifests in {folder}"
    ));
    Ok(())
}

/// An object as it can be created again.
pub fn portable(object: &Value) -> Value {
    let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| matches!(&**key, "name" | "namespace" | "labels" | "annotations"));
    json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "metadata": metadata,
        "spec": object["spec"],
    })
}
