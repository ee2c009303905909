//! The requests that a cluster has carried out. They are kept in an annotation of the EtcdCluster,
//! which outlives the requests, and which a backup of the namespace keeps.

use anyhow::Result;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::{EtcdCluster, EtcdKeyRestore, Reason, SnapshotPhase, names::KEY_RESTORES_ANNOTATION},
    runtime::{Context, Key, job::Outcome},
};

const FORMAT: u32 = 1;
/// The `asOfRevision` of an older one has most likely been compacted, and still guards each key.
const REMEMBERED: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Finished {
    format: u32,
    /// Fingerprints with their outcomes, the latest last.
    requests: Vec<(String, SnapshotPhase)>,
}

/// Under another name, the same spec is a new request.
fn fingerprint(request: &EtcdKeyRestore) -> String {
    crate::hash::short(json!([request.name_any(), request.spec]).to_string(), 8)
}

impl Finished {
    /// `None` if it cannot be read.
    fn of(cluster: &impl ResourceExt) -> Option<Self> {
        match cluster.annotations().get(KEY_RESTORES_ANNOTATION) {
            Some(text) => serde_json::from_str(text)
                .ok()
                .filter(|it: &Self| it.format == FORMAT),
            None => Some(Self::default()),
        }
    }

    /// The outcome of a request that has, or may have, run before.
    pub fn repeat(cluster: &EtcdCluster, request: &EtcdKeyRestore) -> Option<Outcome> {
        if request.spec.dry_run {
            return None;
        }
        let Some(finished) = Self::of(cluster) else {
            let cause = format!(
                "The annotation {KEY_RESTORES_ANNOTATION} of the EtcdCluster cannot be read, so this may have run before; \
                 upgrade the operator, or remove the annotation"
            );
            return Some(Outcome::new(
                SnapshotPhase::Pending,
                Reason::ObjectUnreadable,
                cause,
            ));
        };
        let own = fingerprint(request);
        let (_, phase) = finished.requests.into_iter().find(|it| it.0 == own)?;
        let message = format!(
            "Nothing was done: this very request has run before, and ended as {phase:?}; to run it again, use another name"
        );
        Some(Outcome::new(phase, Reason::AlreadyRestored, message))
    }
}

pub async fn record(
    context: &Context,
    cluster: &Key,
    request: &EtcdKeyRestore,
    phase: SnapshotPhase,
) -> Result<()> {
    let api = context.api::<EtcdCluster>(&cluster.namespace);
    let live = api.get(&cluster.name).await?;
    let own = fingerprint(request);
    // One that cannot be read holds up every request as it is.
    let finished = Finished::of(&live).filter(|it| it.requests.iter().all(|it| it.0 != own));
    let Some(mut finished) = finished else {
        return Ok(());
    };
    finished.format = FORMAT;
    finished.requests.push((own, phase));
    (finished.requests).drain(..finished.requests.len().saturating_sub(REMEMBERED));
    let annotations = json!({KEY_RESTORES_ANNOTATION: json!(finished).to_string()});
    let metadata = json!({"resourceVersion": live.resource_version(), "annotations": annotations});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    api.patch(&cluster.name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::stored::opens_whole;

    #[test]
    fn a_stored_request_is_known_again_by_its_stored_record() {
        let sample = include_str!("../../../testdata/key-restore-v1.yaml");
        let objects = testkit::deploy::parse(sample).unwrap();
        let mut cluster: EtcdCluster = serde_json::from_value(objects[0].clone()).unwrap();
        let mut request: EtcdKeyRestore = opens_whole(&objects[1]);
        let outcome = |cluster: &_, request: &_| {
            Finished::repeat(cluster, request).map(|it| (it.phase, it.reason))
        };
        assert_eq!(
            outcome(&cluster, &request),
            Some((SnapshotPhase::Complete, Reason::AlreadyRestored)),
            "{}",
            fingerprint(&request)
        );
        request.spec.as_of_revision = Some(1);
        assert_eq!(outcome(&cluster, &request), None);
        let newer = r#"{"format": 2, "requests": []}"#;
        (cluster.annotations_mut()).insert(KEY_RESTORES_ANNOTATION.into(), newer.into());
        assert_eq!(
            outcome(&cluster, &request),
            Some((SnapshotPhase::Pending, Reason::ObjectUnreadable))
        );
    }
}
