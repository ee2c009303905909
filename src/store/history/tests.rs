//! Whatever a folder's manifests and names say, choosing from it ends in a result or an error.

use std::path::Path;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::agent_api::{Location, Place};
use crate::fuzz;

const TIMES: [&str; 5] = [
    "2026-12-25T06:00:00Z",
    "2026-12-25T07:00:00Z",
    "1970-01-01T00:00:00Z",
    "-009999-01-02T02:00:00Z",
    "9999-12-30T22:00:00Z",
];

/// Valid in form, and often absurd in its values and its ancestry.
fn manifest(name: &str, rng: &mut Rng) -> Value {
    let sample = include_str!("../../../testdata/manifest-v1-retention.json");
    let mut manifest: Value = serde_json::from_str(sample).unwrap();
    (manifest["object"], manifest["stored"]["size"]) = (format!("{name}.db").into(), 1.into());
    for _ in 0..rng.usize(..8) {
        let [time, id] = [&TIMES[..], &["a", "b", "c"]].map(|all| all[rng.usize(..all.len())]);
        let (number, other) = (fuzz::edge(rng), fuzz::edge(rng));
        let rules = ["maxCount", "hourly", "daily", "weekly", "monthly"];
        let (field, value) = match rng.u8(..11) {
            0 | 1 => ("timeline", json!(id)),
            2 => (
                "parent",
                json!({"timeline": id, "revision": number, "time": time}),
            ),
            3 => (["predecessors", "replaces"][rng.usize(..2)], json!([id])),
            4 => ("revision", json!({"atLeast": number, "atMost": other})),
            5 | 6 => (["time", "started"][rng.usize(..2)], json!(time)),
            7 => ("sequence", json!(number as u64)),
            8 => ("final", json!(true)),
            9 => ("retention", json!({rules[rng.usize(..5)]: number as u32})),
            _ => (
                "retention",
                json!({["maxAge", "logMaxAge"][rng.usize(..2)]: format!("{number}s")}),
            ),
        };
        manifest[field] = value;
    }
    manifest
}

fn fill(root: &Path, rng: &mut Rng) {
    for name in (0..rng.u8(1..5)).map(|number| number.to_string()) {
        let mut bytes = manifest(&name, rng).to_string().into_bytes();
        if rng.u8(..4) == 0 {
            fuzz::mutate(&mut bytes, rng);
        }
        std::fs::write(root.join(Manifest::file_name(&name)), bytes).unwrap();
        std::fs::write(root.join(format!("{name}.db")), "x").unwrap();
    }
    for _ in 0..rng.u8(..4) {
        let until: Timestamp = TIMES[rng.usize(..TIMES.len())].parse().unwrap();
        let (first, last) = (fuzz::edge(rng), fuzz::edge(rng));
        let hour = root.join(format!("log/a/{}", until.strftime("%Y-%m-%dT%H")));
        let name = format!("{first:019}-{last:019}-{}.seg", until.as_microsecond());
        std::fs::create_dir_all(&hour).unwrap();
        std::fs::write(hour.join(name), "x").unwrap();
    }
}

async fn choose(folder: &Folder, rng: &mut Rng) -> Result<Route> {
    let (history, now) = (History::read(folder).await?, TIMES[1].parse()?);
    let catalog = &history.catalog;
    for manifest in &catalog.manifests {
        let retention = manifest.retention.clone().unwrap_or_default();
        assert_eq!(
            catalog.kept_by(&retention, now).len(),
            catalog.manifests.len()
        );
        catalog.log_needed_from(manifest.cluster_id(), &retention, now);
    }
    for timeline in history.timelines() {
        let _ = (timeline.windows(), timeline.resume_point(None));
    }
    let _ = catalog.ends_with_final().await;
    let target = match rng.u8(..3) {
        0 => Target::Newest,
        1 => Target::Revision(fuzz::edge(rng)),
        _ => Target::Time(TIMES[rng.usize(..TIMES.len())].parse()?),
    };
    let _ = history.check_holds(target, None);
    history
        .route(target, Choice::Newest, &Identities::default())
        .await
}

#[test]
fn fuzz() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    fuzz::run(200, |rng| {
        let root = tempfile::tempdir().unwrap();
        fill(root.path(), rng);
        let place = Place::Pvc {
            mount: root.path().into(),
        };
        let folder = Folder::open(&Location::new(place, "")).unwrap();
        runtime.block_on(choose(&folder, rng)).is_ok()
    });
}
