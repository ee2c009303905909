//! Taking one snapshot, and every way in which that fails.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use etcd_operator::store::Manifest;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testkit::local::{Etcd, Minio, Pki};
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, wait_for};

use crate::proxy::{Action, Proxy};
use crate::support::{AgeKey, Agent, Store, fill, sha256, stdout, unfinished_uploads, write};

/// Restores with stock `etcdutl`, hash check on, and returns the revision that etcd starts at.
async fn revision_by_etcdutl(source: &Etcd, snapshot: &[u8]) -> Result<i64> {
    let scratch = TempDir::new()?;
    let file = scratch.path().join("snapshot.db");
    std::fs::write(&file, snapshot)?;
    let etcd = Etcd::new(&source.build)?;
    source.etcdutl([
        "snapshot".into(),
        "restore".into(),
        file.display().to_string(),
        format!("--data-dir={}", etcd.data_dir.display()),
        format!("--name={}", etcd.name),
        format!("--initial-cluster={}", etcd.initial_cluster()),
        format!("--initial-advertise-peer-urls={}", etcd.peer_url()),
    ])?;
    Ok(write(&etcd.started().await?, 1).await? - 1)
}

/// Whether this user may make the namespaces that a test needs.
fn can_unshare(test: &str) -> bool {
    let can = stdout(Command::new("unshare").args(["-rmpf", "true"])).is_ok();
    if !can {
        eprintln!("skipped, since `unshare` is not allowed here: {test}");
    }
    can
}

#[tokio::test]
async fn etcdutl_restores_what_the_documented_variables_store() -> Result<()> {
    let (minio, volume) = (Minio::start().await?, TempDir::new()?);
    let on_volume = [
        ("SNAPSHOT_DEST_KIND", "pvc".into()),
        ("PVC_MOUNT_PATH", volume.path().display().to_string()),
    ];
    for build in tools::etcds()? {
        let etcd = Etcd::new(&build)?.started().await?;
        let revision = fill(&etcd, 11).await?;
        for (store, env, key) in [
            (Store::s3(&minio.s3), minio.s3.agent_env(), "S3_KEY"),
            (
                Store::disk(volume.path()),
                on_volume.to_vec(),
                "PVC_SUBPATH",
            ),
        ] {
            let agent = Agent::new("snapshot")
                .envs("", &env)
                .env("ETCD_ENDPOINTS", etcd.client_url());
            let printed = agent
                .env(key, "/prod//etcd/\n")
                .env("SNAPSHOT_NAME", &build.version)
                .succeeds()
                .await?
                .stdout;

            let (folder, object) = (store.folder("prod/etcd")?, format!("{}.db", build.version));
            let bytes = folder.get(&object, u64::MAX).await?.context("no object")?;
            let uri = format!(
                "{}{}/prod/etcd/{object}",
                if key == "S3_KEY" { "" } else { "file://" },
                store.root
            );
            assert_eq!(
                printed,
                format!(
                    "snapshot uploaded: uri=\"{uri}\" size={} sha256={}\n",
                    bytes.len(),
                    sha256(&bytes)
                )
            );
            assert_eq!(revision_by_etcdutl(&etcd, &bytes).await?, revision);

            let manifest = Manifest::load(&folder, &build.version)
                .await?
                .context("no manifest")?;
            let cluster_id = etcd
                .client()
                .await?
                .status()
                .await?
                .header()
                .context("no header")?
                .cluster_id();
            assert_eq!(
                (manifest.revision.at_least, manifest.revision.at_most),
                (revision, revision)
            );
            assert_eq!(
                (manifest.etcd_version, manifest.timeline),
                (build.version.clone(), format!("{cluster_id:x}"))
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn stock_tools_and_every_recipient_open_an_encrypted_snapshot() -> Result<()> {
    let (etcd, volume) = (Etcd::start().await?, TempDir::new()?);
    let (store, revision) = (Store::disk(volume.path()), fill(&etcd, 6).await?);
    let (first, second, stranger) = (AgeKey::new(&[])?, AgeKey::new(&[])?, AgeKey::new(&["-pq"])?);
    let encrypted = |name, recipients: &str| {
        store
            .snapshot(&etcd, "", name)
            .env("SNAPSHOT_AGE_RECIPIENTS", recipients)
    };

    let report = encrypted("both", &(first.recipient.clone() + &second.recipient))
        .args(["--compression=zstd"])
        .uploads()
        .await?;
    let file = volume.path().join("both.db.zst.age");
    assert_eq!(report.sha256, sha256(&std::fs::read(&file)?));
    let mut unpack = Command::new("sh");
    unpack
        .args(["-c", r#""$0" -d -i "$1" "$2" | "$3" -d"#])
        .arg(tools::conda_program("age", "age")?);
    unpack
        .arg(&second.identity)
        .arg(&file)
        .arg(tools::conda_program("zstd", "zstd")?);
    assert_eq!(
        revision_by_etcdutl(&etcd, &stdout(&mut unpack)?).await?,
        revision
    );

    // The codecs are known by content, and the identity may have been saved on Windows.
    std::fs::copy(&file, volume.path().join("renamed"))?;
    std::fs::write(
        &first.identity,
        format!(
            "\u{feff}{}",
            std::fs::read_to_string(&first.identity)?.replace('\n', " \r\n")
        ),
    )?;
    let restore = |object, key: &AgeKey| {
        store
            .restore(object)
            .env("RESTORE_AGE_IDENTITY_PATH", &key.identity)
    };
    assert_eq!(
        restore("renamed", &first).restores().await?.revision,
        revision
    );
    encrypted("quantum", &stranger.recipient).uploads().await?;
    assert_eq!(
        restore("quantum.db.age", &stranger)
            .restores()
            .await?
            .revision,
        revision
    );

    let target = volume.path().join("target");
    restore("both.db.zst.age", &stranger)
        .env("ETCD_DATA_DIR", &target)
        .fails("wrong age identity")
        .await?;
    assert_eq!(std::fs::read_dir(target).map_or(0, Iterator::count), 0);
    store
        .restore("both.db.zst.age")
        .fails("it is encrypted; give the age identity")
        .await?;
    store
        .restore("both.db")
        .fails("both.db.zst.age does")
        .await?;
    encrypted("bad", &std::fs::read_to_string(&second.identity)?)
        .fails("recipient 1 is a secret key")
        .await?;
    encrypted("bad", &first.recipient[..40])
        .fails("not an age public key")
        .await?;
    Ok(())
}

#[tokio::test]
async fn logs_in_over_tls() -> Result<()> {
    let (pki, volume) = (Pki::new()?, TempDir::new()?);
    let etcd = Etcd::new(&tools::etcd(Release::Newest)?)?
        .with_tls(pki.loopback("server")?)
        .started()
        .await?;
    let mut client = etcd.client().await?;
    client.user_add("root", "pass word", None).await?;
    client.user_grant_role("root", "root").await?;
    client.auth_enable().await?;
    let identity = pki.loopback("agent")?;
    let agent = |password: &str| {
        let agent = Store::disk(volume.path())
            .snapshot(&etcd, "", "s")
            .env("ETCD_USERNAME", "root")
            .env("ETCD_PASSWORD", password);
        agent
            .env("ETCD_TLS_CA_PATH", &identity.ca)
            .env("ETCD_TLS_CERT_PATH", &identity.cert)
            .env("ETCD_TLS_KEY_PATH", &identity.key)
    };
    agent("wrong").fails("password").await?;
    agent("pass word\n").uploads().await.map(drop)
}

#[tokio::test]
async fn a_run_that_breaks_off_leaves_nothing() -> Result<()> {
    let (mut etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    fill(&etcd, 48).await?;
    let store = Store::s3(&minio.s3).with("STORE_PARALLEL", 1);
    let stalled = async |etcd: &Etcd, wrapper: &[&str]| {
        let proxy = Proxy::holding_parts(&minio.s3.endpoint).await?;
        let agent = store
            .with("S3_ENDPOINT", &proxy.url)
            .snapshot(etcd, "f", "s")
            .under(wrapper)
            .spawn()?;
        proxy.until_holding().await?;
        assert_eq!(unfinished_uploads(&minio.s3).await?, 1);
        anyhow::Ok((proxy, agent))
    };
    let nothing_is_left = async || {
        assert_eq!(
            (
                store.names("f").await?,
                unfinished_uploads(&minio.s3).await?
            ),
            (vec![], 0)
        );
        anyhow::Ok(())
    };

    let as_pid_1 = can_unshare("SIGTERM as PID 1");
    let (_proxy, agent) = stalled(
        &etcd,
        if as_pid_1 {
            &["unshare", "-rpf", "--kill-child"]
        } else {
            &[]
        },
    )
    .await?;
    let mut pid = agent.child.id().context("ended")?;
    if as_pid_1 {
        pid = child_of(pid)?;
    }
    kill_process(Pid::from_raw(pid as i32).context("no pid")?, Signal::TERM)?;
    agent.fails("stopped by SIGTERM").await?;
    nothing_is_left().await?;

    let (proxy, agent) = stalled(&etcd, &[]).await?;
    etcd.kill();
    proxy.release();
    agent.fails("etcd's stream broke off").await?;
    nothing_is_left().await?;

    // After SIGKILL it is the next run that clears up.
    etcd.restart().await?;
    let (_proxy, mut agent) = stalled(&etcd, &[]).await?;
    agent.child.kill().await?;
    assert_eq!(
        store.names("f").await?,
        ["s.pending.1.json", "s.pending.json"]
    );
    store.restore("f/").fails("holds no backup").await?;
    store.snapshot(&etcd, "f", "s").uploads().await?;
    assert_eq!(store.names("f").await?, ["s.db", "s.manifest.json"]);
    assert_eq!(unfinished_uploads(&minio.s3).await?, 0);

    etcd.freeze(true)?;
    store
        .snapshot(&etcd, "g", "s")
        .args(["--timeout=1s"])
        .fails("gave up after 1s")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_snapshot_outlives_a_change_of_leader_and_holds_no_later_write() -> Result<()> {
    let members = Etcd::cluster(&tools::etcd(Release::Newest)?, 2).await?;
    let minio = Minio::start().await?;
    let revision = fill(&members[0], 32).await?;
    let (store, proxy) = (
        Store::s3(&minio.s3),
        Proxy::holding_parts(&minio.s3.endpoint).await?,
    );
    let agent = store
        .with("S3_ENDPOINT", &proxy.url)
        .with("STORE_PARALLEL", 1)
        .snapshot(&members[0], "f", "s")
        .spawn()?;
    proxy.until_holding().await?;

    let mut clients = [members[0].client().await?, members[1].client().await?];
    let mut ids = Vec::new();
    for client in &mut clients {
        let status = client.status().await?;
        ids.push(status.header().context("no header")?.member_id());
    }
    // In this order the source gains the leadership, if it lacks it, and then loses it.
    for (from, to) in [(1, 0), (0, 1)] {
        let moved = || async {
            let mut client = clients[from].clone();
            if client.status().await?.leader() != ids[to] {
                client.move_leader(ids[to]).await?;
            }
            Ok(())
        };
        wait_for("the other member to lead", TIMEOUT, moved).await?;
    }
    wait_for("a write", TIMEOUT, || write(&members[1], 1)).await?;
    proxy.release();
    agent.succeeds().await?;
    assert_eq!(store.restore("f/").restores().await?.revision, revision);
    Ok(())
}

fn child_of(parent: u32) -> Result<u32> {
    let is_child = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|status| status.contains(&format!("PPid:\t{parent}\n")))
    };
    std::fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .find(is_child)
        .context("no child")
}

#[tokio::test]
async fn only_the_same_uid_may_finish_what_a_run_began() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    fill(&etcd, 6).await?;
    let store = Store::s3(&minio.s3);
    let rule = |request: &mut object_store::client::HttpRequest| {
        if request.method() == "PUT" && request.uri().path().ends_with("manifest.json") {
            Action::Refuse(403, "AccessDenied")
        } else {
            Action::Pass
        }
    };
    let proxy = Proxy::start(&minio.s3.endpoint, rule).await?;
    store
        .with("S3_ENDPOINT", &proxy.url)
        .snapshot(&etcd, "f", "s")
        .args(["--uid=own"])
        .fails("AccessDenied")
        .await?;
    let left = [
        "s.db",
        "s.pending.1.json",
        "s.pending.2.json",
        "s.pending.json",
    ];
    assert_eq!(store.names("f").await?, left);
    assert_eq!(store.backups("f").await?, [""; 0]);
    store
        .snapshot(&etcd, "f", "s")
        .args(["--uid=other"])
        .fails("refusing to overwrite")
        .await?;
    store
        .snapshot(&etcd, "f", "s")
        .args(["--uid=own"])
        .uploads()
        .await?;

    // Of two runs with one name at once, the later wins and the earlier harms nothing.
    let proxy = Proxy::holding_parts(&minio.s3.endpoint).await?;
    let earlier = store
        .with("S3_ENDPOINT", &proxy.url)
        .snapshot(&etcd, "f", "twice")
        .spawn()?;
    proxy.until_holding().await?;
    let revision = write(&etcd, 1).await?;
    store.snapshot(&etcd, "f", "twice").uploads().await?;
    proxy.release();
    earlier.fails("twice.db").await?;
    assert_eq!(
        store.restore("f/twice.db").restores().await?.revision,
        revision
    );
    Ok(())
}

#[tokio::test]
async fn a_store_that_cannot_take_it_says_why() -> Result<()> {
    let (etcd, mut minio, volume) = (Etcd::start().await?, Minio::start().await?, TempDir::new()?);
    fill(&etcd, 11).await?;
    let store = Store::s3(&minio.s3).with("STORE_RETRY_FOR", "300ms");
    let missing_bucket = Store {
        root: "s3://missing".into(),
        ..store.clone()
    };
    for (store, cause) in [
        (
            store.with("AWS_SECRET_ACCESS_KEY", "revoked"),
            "403 SignatureDoesNotMatch",
        ),
        (
            store.with("AWS_ACCESS_KEY_ID", "two\nlines"),
            "AWS_ACCESS_KEY_ID holds a space, a line break",
        ),
        (
            store.with("S3_ENDPOINT", minio.s3.endpoint.replace("http", "https")),
            "does not speak TLS",
        ),
        (missing_bucket, "NoSuchBucket"),
    ] {
        store.snapshot(&etcd, "f", "s").fails(cause).await?;
        store.restore("f/s.db").fails(cause).await?;
    }
    // Each run reads its keys afresh, so the one after a rotation works.
    store.snapshot(&etcd, "f", "s").uploads().await?;
    store
        .restore("f")
        .fails("is a folder; end it with `/`")
        .await?;
    minio.kill();
    store
        .snapshot(&etcd, "f", "t")
        .fails("cannot reach the store: Connection refused")
        .await?;
    store
        .restore("f/s.db")
        .fails("cannot reach the store: Connection refused")
        .await?;

    if can_unshare("a full disk") {
        // `ls` would add to the standard output, which a failure must leave empty.
        let script = r#"mount -t tmpfs -o size=7m small "$0" || exit 9; "$@"; code=$?; ls -A "$0"; exit $code"#;
        let wrapper = [
            "unshare",
            "-rm",
            "sh",
            "-c",
            script,
            path_text(volume.path())?,
        ];
        Store::disk(volume.path())
            .snapshot(&etcd, "", "s")
            .under(&wrapper)
            .fails("No space left on device")
            .await?;
    }
    Ok(())
}

fn path_text(path: &Path) -> Result<&str> {
    path.to_str().context("not UTF-8")
}

#[tokio::test]
async fn a_snapshot_is_final_only_if_no_write_followed() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    fill(&etcd, 6).await?;
    let (store, mut client) = (Store::s3(&minio.s3), etcd.client().await?);
    let lease = client.lease_grant(600, None).await?.id();
    client
        .put(
            "leased",
            "",
            Some(etcd_client::PutOptions::new().with_lease(lease)),
        )
        .await?;
    for lease_ends in [false, true] {
        let proxy = Proxy::holding_parts(&minio.s3.endpoint).await?;
        let agent = store
            .with("S3_ENDPOINT", &proxy.url)
            .snapshot(&etcd, "f", "s")
            .args(["--final"])
            .spawn()?;
        proxy.until_holding().await?;
        if lease_ends {
            client.lease_revoke(lease).await?;
            proxy.release();
            agent.succeeds().await?;
        } else {
            let revision = write(&etcd, 1).await?;
            proxy.release();
            agent
                .fails(&format!(
                    "cannot be final: etcd took a write at revision {revision}"
                ))
                .await?;
            assert_eq!(store.names("f").await?, [""; 0]);
        }
    }
    assert!(
        Manifest::load(&store.folder("f")?, "s")
            .await?
            .context("no manifest")?
            .is_final
    );
    Ok(())
}
