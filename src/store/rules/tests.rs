use std::fs;
use std::path::Path;

use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::agent_api::{Location, Place, Target};
use crate::store::{Catalog, Folder, History};

/// A time that ends in `'` is of the timeline before.
fn kept(times: &[&str], retention: &Retention) -> Vec<String> {
    let dated = Vec::from_iter(times.iter().map(|time| {
        let timeline = ClusterId(time.ends_with('\'').into());
        let time = time.trim_end_matches('\'');
        let time = format!("2026-{time}:00Z").parse().unwrap();
        Dated {
            latest: time,
            taken: time,
            is_whole: true,
            timeline,
        }
    }));
    let kept = apply(&dated, retention, dated[0].latest).into_iter();
    Vec::from_iter(kept.map(|rules| Vec::from_iter(rules.iter().map(Rule::to_string)).join(",")))
}

#[test]
fn a_tier_counts_the_periods_that_have_a_backup_in_its_zone() {
    // The 28th is a Monday.
    let times = [
        "12-28T00:30",
        "12-27T23:30",
        "12-27T22:30",
        "12-03T10:00",
        "11-30T23:30",
        "11-02T10:00",
    ];
    let mut retention = Retention {
        daily: Some(3),
        weekly: Some(2),
        monthly: Some(3),
        ..Retention::default()
    };
    let newest = "newest,daily,weekly,monthly";
    assert_eq!(
        kept(&times, &retention),
        [newest, "daily,weekly", "", "daily", "monthly", "monthly"]
    );
    retention.time_zone = Some("Europe/Berlin".into());
    assert_eq!(
        kept(&times, &retention),
        [newest, "", "daily,weekly", "daily", "", "monthly"]
    );
}

#[test]
fn the_limits_narrow_each_other_and_no_tier() {
    let retention = Retention {
        max_count: Some(3),
        max_age: Some(Duration::from_hours(24)),
        monthly: Some(2),
        ..Retention::default()
    };
    assert_eq!(
        kept(
            &[
                "12-28T10:00",
                "12-28T09:00",
                "12-20T10:00",
                "11-30T10:00",
                "10-01T10:00"
            ],
            &retention
        ),
        [
            "newest,maxCount,maxAge,monthly",
            "maxCount,maxAge",
            "",
            "monthly",
            ""
        ]
    );
}

#[test]
fn the_snapshot_that_undoes_a_rollback_outlives_the_older_ones() {
    let times = [
        "12-28T10:25",
        "12-28T10:20'",
        "12-28T10:00'",
        "12-28T09:00'",
    ];
    let hourly = |count| Retention {
        hourly: Some(count),
        ..Retention::default()
    };
    assert_eq!(
        kept(&times, &hourly(2)),
        ["newest,hourly", "beforeRestore", "", "hourly"]
    );
    assert_eq!(kept(&times, &hourly(1)), ["newest,hourly", "", "", ""]);
}

fn write(path: &Path, bytes: &[u8], time: Timestamp) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
    fs::File::open(path)
        .unwrap()
        .set_modified(time.into())
        .unwrap();
}

fn add_backup(root: &Path, revision: i64, time: Timestamp, is_whole: bool) {
    let digest = json!({"size": 2, "sha256": ""});
    let manifest = json!({
        "format": 1, "object": format!("{revision}.db"), "lineage": "l", "timeline": "a",
        "etcdVersion": "3.6.0", "revision": {"atLeast": revision, "atMost": revision}, "time": time,
        "final": false, "compression": "none", "recipients": [], "stored": digest, "snapshot": digest,
    });
    write(
        &root.join(format!("{revision}.db")),
        if is_whole { b"db" } else { b"d" },
        time,
    );
    write(
        &root.join(format!("{revision}.manifest.json")),
        manifest.to_string().as_bytes(),
        time,
    );
}

fn any_retention(rng: &mut fastrand::Rng) -> Retention {
    let mut count = |most| Some(rng.usize(1..=most)).filter(|_| rng.bool());
    let days = |days: usize| Duration::from_hours(days as u64 * 24);
    Retention {
        max_count: count(6),
        max_age: count(20).map(days),
        hourly: count(4),
        daily: count(7),
        weekly: count(3),
        monthly: count(3),
        log_max_age: count(12).or(count(3)).map(days),
        time_zone: count(1).map(|_| "Pacific/Chatham".into()),
    }
}

/// Through a real folder, with a prune after each snapshot.
#[tokio::test]
async fn no_prune_takes_the_newest_good_backup_or_what_the_window_needs() {
    let mut cut_logs = 0;
    for seed in 0..40 {
        let (mut rng, root) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (retention, root) = (any_retention(&mut rng), root.path());
        let folder = Folder::open(&Location::new(Place::Pvc { mount: root.into() }, "")).unwrap();
        let (mut now, mut moments) = (
            "2026-10-01T00:00:00Z".parse::<Timestamp>().unwrap(),
            Vec::new(),
        );
        let mut newest_good = None;
        for revision in 1..30 {
            let hours = [1, 9, 70, 300][rng.usize(..4)];
            now += SignedDuration::from_mins(rng.i64(1..hours * 60));
            let name = format!("{revision:019}-{revision:019}-{}.seg", now.as_microsecond());
            write(
                &root.join(format!("log/a/{}/{name}", now.strftime("%Y-%m-%dT%H"))),
                b"",
                now,
            );
            moments.push(now);
            let is_whole = revision == 1 || rng.u8(..5) > 0;
            add_backup(root, revision, now, is_whole);
            newest_good = Some(format!("{revision}.db"))
                .filter(|_| is_whole)
                .or(newest_good);
            let mut catalog = Catalog::read(&folder).await.unwrap();
            let report = catalog.prune("l", &retention, "", now).await.unwrap();
            assert_eq!(report.warning, None);

            let history = History::read(&folder).await.unwrap();
            let left = Vec::from_iter(history.catalog.backups());
            assert_eq!(Some(&left[0].object), newest_good.as_ref(), "seed {seed}");
            let oldest = left[left.len() - 1].time;
            let from = retention
                .log_max_age
                .map_or(oldest, |age| oldest.max(now - age));
            let timeline = &history.timelines()[0];
            for &moment in moments.iter().chain([&from]).filter(|&&it| it >= from) {
                let bases = timeline.bases(Target::Time(moment));
                assert!(
                    !bases.is_empty(),
                    "seed {seed}: {moment} at {now} under {retention:?}"
                );
            }
            // No more log than from the segment that ends at the last backup before the window.
            let base = left.iter().map(|it| it.time).find(|&time| time < from);
            let start = timeline.windows().last().unwrap().from.time;
            let base = base.unwrap_or(oldest);
            let before = moments.iter().rfind(|&&it| it < base);
            assert!(start == base || Some(&start) == before, "seed {seed}");
            cut_logs += usize::from(start > oldest);
        }
    }
    assert!(cut_logs > 100, "{cut_logs}");
}
