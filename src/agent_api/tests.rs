use std::fmt::Debug;
use std::time::Duration;

use secrecy::ExposeSecret;

use super::*;

fn parse<C: Contract>(args: &[&str], env: &[(&str, &str)]) -> anyhow::Result<C> {
    let lookup = |name: &str| {
        env.iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.into())
    };
    Ok(Invocation::<C>::parse(args.iter().map(Into::into), lookup)?.job)
}

fn survives<C: Contract + Debug>(job: C) {
    let env = job.to_env();
    let env: Vec<_> = env
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect();
    let parsed = parse::<C>(&[], &env).unwrap();
    assert_eq!(format!("{parsed:?}"), format!("{job:?}"));
}

fn locations() -> Vec<Location> {
    let endpoint = Some("https://store.test:9000".to_owned());
    let s3 = S3 {
        endpoint: endpoint.clone(),
        bucket: "b".into(),
        region: Some("r".into()),
        force_path_style: true,
        checksum: Checksum::Sha256,
        encryption: Some(ServerSideEncryption::Kms {
            key_id: Some("k".into()),
        }),
    };
    let places = [
        Place::S3(s3),
        Place::Gcs {
            bucket: "b".into(),
            endpoint: endpoint.clone(),
        },
        Place::Azure {
            account: "a".into(),
            container: "c".into(),
            endpoint,
        },
        Place::Pvc {
            mount: "/mnt".into(),
        },
    ];
    let location = |place| Location {
        ca_path: Some("/ca".into()),
        insecure_skip_verify: true,
        workload_identity: true,
        retry_for: Some(Duration::from_millis(90_500)),
        parallel: Some(3),
        ..Location::new(place, "a b/ü%20#?/")
    };
    places.map(location).into()
}

#[test]
fn an_agent_reads_what_the_controller_wrote() {
    let retention = Retention {
        max_count: Some(3),
        max_age: Some(Duration::from_hours(720)),
        hourly: Some(24),
        daily: Some(7),
        weekly: Some(4),
        monthly: Some(12),
        time_zone: Some("Europe/Berlin".into()),
        log_max_age: Some(Duration::from_hours(48)),
    };
    let ancestry = Ancestry {
        parent: Some(Parent {
            timeline: ClusterId(u64::MAX),
            revision: 5,
            time: "2026-12-25T10:00:00Z".parse().unwrap(),
        }),
        predecessors: vec![ClusterId(0xb), ClusterId(0xa)],
    };
    for (location, other) in locations().into_iter().zip(locations().into_iter().rev()) {
        survives(SnapshotJob {
            etcd: EtcdAccess {
                endpoints: vec!["https://a:2379".into(), "https://[::1]:2379".into()],
                ca_path: Some("/ca".into()),
                cert_path: Some("/crt".into()),
                key_path: Some("/key".into()),
                username: Some("root".into()),
                password: None,
                password_path: Some("/password".into()),
            },
            location: location.clone(),
            name: "n".into(),
            uid: Some("u".into()),
            codecs: Codecs {
                compression: Compression::Zstd,
                recipients: vec!["age1a".into(), "age1b".into()],
            },
            cluster: Some("ns/c".into()),
            lineage: Some("l".into()),
            ancestry: ancestry.clone(),
            take_over_from: Some(ClusterId(0xc)),
            exclusive: true,
            is_final: true,
            retention: retention.clone(),
        });
        let etcd = EtcdAccess {
            endpoints: vec!["a:2379".into()],
            ..EtcdAccess::default()
        };
        survives(RestoreJob {
            from_members: Some(etcd.clone()),
            from_data_dirs: vec!["/old, first".into(), "/old 2".into()],
            timeline: Some(u64::MAX),
            rollback: Some(Rollback {
                timeline: ClusterId(1),
                lineage: Some("l".into()),
                ancestry: ancestry.clone(),
            }),
            revision_floor: Some(0),
            skip_hash_check: true,
            ..RestoreJob::default()
        });
        survives(LogJob {
            flush_interval: Duration::from_millis(1500),
            lineage: Some("l".into()),
            ..LogJob::new(etcd.clone(), location.clone())
        });
        survives(RestoreJob {
            mirrors: vec![Mirror {
                location: other.clone(),
                name: Some("offsite".into()),
                identity_path: Some("/other".into()),
                held_up_to: Some(0),
            }],
            held_up_to: Some(7),
            data_dir: "/d".into(),
            member_name: Some("m".into()),
            initial_cluster: Some("m=http://m:2380".into()),
            initial_cluster_token: Some("t".into()),
            peer_urls: vec!["http://m:2380".into()],
            target: Target::Time("2026-12-25T10:00:00.5Z".parse().unwrap()),
            bump_revision: Some(0),
            identity_path: Some("/id".into()),
            etcd_version: Some("3.5.1".into()),
            etcdutl_path: Some("/etcdutl".into()),
            quota_bytes: Some(9),
            restore_test: true,
            ..RestoreJob::new(location.clone())
        });
        survives(CopyJob {
            source: location,
            target: other,
            limits: retention.clone(),
            wait_for_final: Some(Duration::from_mins(30)),
        });
    }
}

#[test]
fn flags_win_and_untidy_values_are_cleaned() {
    let dir = tempfile::tempdir().unwrap();
    let password = dir.path().join("password");
    std::fs::write(&password, "\u{feff} hunter2 \r\n").unwrap();
    let job: SnapshotJob = parse(
        &[
            "s3://bucket//a/./b/",
            "--name=flag",
            "--s3-force-path-style",
            "--password-file",
            password.to_str().unwrap(),
        ],
        &[
            ("ETCD_ENDPOINTS", " http://a:1, http://b:1,\n"),
            ("SNAPSHOT_NAME", "variable"),
            ("SNAPSHOT_DEST_KIND", "pvc"),
            ("SNAPSHOT_COMPRESSION", ""),
            ("SNAPSHOT_AGE_RECIPIENTS", "# ops\r\nage1a\r\nage1b\r\n"),
            ("AWS_SECRET_ACCESS_KEY", "hunter3\n"),
        ],
    )
    .unwrap();
    assert_eq!(job.name, "flag");
    assert_eq!(job.etcd.endpoints, ["http://a:1", "http://b:1"]);
    assert_eq!(job.codecs.recipients, ["age1a", "age1b"]);
    assert_eq!(job.location.segments().unwrap(), ["a", "b"]);
    assert_eq!(
        job.location.place,
        Place::S3(S3 {
            bucket: "bucket".into(),
            force_path_style: true,
            ..S3::default()
        })
    );
    let secrets = [
        &job.etcd.password,
        &job.location.credentials.aws_secret_access_key,
    ];
    assert_eq!(
        secrets.map(|secret| secret.as_ref().unwrap().expose_secret()),
        [" hunter2 ", "hunter3"]
    );
    assert!(!format!("{job:?} {:?}", job.to_env()).contains("hunter"));
}

#[test]
fn mistakes_are_named() {
    for (args, cause) in [
        (&[][..], "no location"),
        (&["--kind=s3"], "S3_BUCKET (--s3-bucket) is not set"),
        (&["--kind=s3", "--s3-bucket=b"], "has no key"),
        (
            &["--kind=s3", "--s3-bucket=s3://b"],
            "not the name of a bucket",
        ),
        (&["--kind=ftp"], "want s3, gcs, azure, pvc or url"),
        (&["http://minio/b/k"], "--s3-endpoint"),
        (&["s3://b/../k"], "`..`"),
        (&["s3://b/k", "--time=2026-12-25 10:00"], "no zone"),
        (
            &["s3://b/k", "--time=2026-12-25T10:00:00Z", "--revision=4"],
            "not both",
        ),
        (&["s3://b/k", "--timeout=30"], "with a unit"),
        (&["s3://b/k", "--bump-revision=-1"], "not negative"),
        (
            &["s3://b/k", "--revision=x"],
            r#"RESTORE_REVISION (--revision) is "x": want a whole number"#,
        ),
        (&["s3://b/k", "--s3-checksum=md5"], "auto, sha256, none"),
        (&["s3://b/k", "--trial=maybe"], "want true or false"),
        (&["s3://b/k", "--timeline=xyz"], "in hex"),
        (
            &["--from-members"],
            "ETCD_ENDPOINTS (--endpoints) is not set",
        ),
        (&["--from-survivor=a:1"], "--survivor-key"),
    ] {
        let error = format!("{:#}", parse::<RestoreJob>(args, &[]).unwrap_err());
        assert!(error.contains(cause), "{args:?}: {error}");
    }
}

#[test]
fn a_copy_names_the_side_that_is_wrong() {
    let args = ["s3://a/k", "s3://b/k", "--source-s3-checksum=SHA256"];
    let error = parse::<CopyJob>(&args, &[("TARGET_STORE_PARALLEL", "0")]).unwrap_err();
    let wanted = r#"TARGET_STORE_PARALLEL (--target-parallel) is "0": want 1 to 64"#;
    assert_eq!(error.to_string(), wanted);
}

#[test]
fn times_have_many_spellings() {
    for spelling in [
        "2026-12-25 10:00:00Z",
        "2026-12-25t10:00z",
        "2026-12-25 10:00:00 UTC",
        "2026-12-25 10:00:00 +0000 UTC",
        "2026-12-25 11:00:00 +0100",
        "2026-12-25T05:00:00-05:00",
        "Fri, 25 Dec 2026 10:00:00 GMT",
        "Fri, 25 Dec 2026 11:00:00 +0100 (CET)",
        "2026-12-25T11:00:00+01:00[Europe/Berlin]",
    ] {
        assert_eq!(
            text::time(spelling).expect(spelling).to_string(),
            "2026-12-25T10:00:00Z"
        );
    }
}

#[test]
fn no_part_of_a_time_is_ignored() {
    for zone in ["CEST", "MSK", "BST", "JST", "CST", "est", "A", "CEST (UTC)"] {
        for date in ["Fri, 25 Dec 2026", "2026-12-25"] {
            let typed = format!("{date} 12:00:00 {zone}");
            let error = text::time(&typed).expect_err(&typed).to_string();
            assert!(error.contains("+02:00"), "{typed}: {error}");
        }
    }
    for typed in [
        "2026-12-25T12:00:00+02:00[Asia/Tokyo]",
        "2026-12-25 12:00:00 UTC+2",
        "Fri, 25 Dec 2026 12:00:00 GMT+2",
        "Fri, 25 Dec 2026 12:00:00 +0000 MSK",
    ] {
        text::time(typed).expect_err(typed);
    }
}

#[test]
fn a_value_that_went_missing_turns_nothing_off() {
    const RECIPIENTS: &str = "SNAPSHOT_AGE_RECIPIENTS";
    for (flag, variable) in [
        ("--age-recipients=", (RECIPIENTS, "age1a")),
        ("--age-recipients=", ("OTHER", "")),
        ("--age-recipients= \n", (RECIPIENTS, "age1a")),
        ("--age-recipients=\u{feff}", ("OTHER", "")),
        ("--name=n", (RECIPIENTS, "")),
        ("--name=n", (RECIPIENTS, "\r\n")),
        ("--name=n", (RECIPIENTS, "# nobody")),
        ("--lineage=", ("BACKUP_LINEAGE", "ours")),
    ] {
        let env = [("ETCD_ENDPOINTS", "http://a:1"), variable];
        let job = parse::<SnapshotJob>(&["s3://b/k", flag], &env);
        let error = job.expect_err(flag).to_string();
        assert!(
            error.contains(RECIPIENTS) || error.contains(variable.0),
            "{error}"
        );
    }
    let log = parse::<LogJob>(&["s3://b/k", "--endpoints=http://a:1"], &[(RECIPIENTS, "")]);
    assert!(log.unwrap_err().to_string().contains(RECIPIENTS));

    // Nor does it restore the newest state in place of an older one.
    for flag in ["--time=", "--revision=", "--timeline="] {
        let error = parse::<RestoreJob>(&["s3://b/k/", flag], &[]).expect_err(flag);
        assert!(error.to_string().contains("is empty"), "{error}");
    }
    let no_time = [("RESTORE_TIME", "")];
    parse::<RestoreJob>(&["s3://b/k/"], &no_time).unwrap_err();
    let job = parse::<RestoreJob>(&["s3://b/k/", "--revision=4"], &no_time);
    assert_eq!(job.unwrap().target, Target::Revision(4));
}

#[test]
fn recipients_are_read_as_editors_save_them() {
    for saved in [
        "# ops\rage1a\rage1b\r",
        "age1a # Ann's, since May\nage1b#Bob\n",
        "\u{feff}age1a\r\n\u{feff}# a second file\r\nage1b",
    ] {
        assert_eq!(text::list(saved), ["age1a", "age1b"], "{saved:?}");
    }
}

#[test]
fn any_unit_of_a_duration_takes_a_fraction() {
    for (typed, minutes) in [
        ("1.5d", 36 * 60),
        ("0.5w", 84 * 60),
        ("1.5 days", 36 * 60),
        ("1w0.25d30m", 174 * 60 + 30),
        ("1.5h10m", 100),
    ] {
        let read = text::duration(typed).expect(typed);
        assert_eq!(read, Duration::from_mins(minutes), "{typed}");
    }
    for typed in [
        "1.5", "-1.5d", "1.5d ago", "1.5.5d", "1.5mo", "0.0d", "d", "",
    ] {
        text::duration(typed).expect_err(typed);
    }
}

#[test]
fn a_termination_message_is_a_report_or_a_cause() {
    let sample = r#"{"format":1,"snapshot":{"uri":"s3://b/n.db","size":5,"later":true}}"#;
    let report = Report::Snapshot(SnapshotReport {
        uri: "s3://b/n.db".into(),
        size: 5,
        ..Default::default()
    });
    assert_eq!(Report::from_message(sample), Ok(report.clone()));
    assert_eq!(Report::from_message(&report.to_message()), Ok(report));
    assert_eq!(
        Report::from_message("copy agent failed: disk full\n"),
        Err("disk full".into())
    );
}
