use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use etcd_client::{Client, GetOptions};
use etcd_operator::agent_api::{Report, RestoreReport};
use testkit::local::Etcd;

pub fn agent(role: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO_BIN_EXE_etcd-operator").unwrap());
    command.env_clear().arg(role).stdin(Stdio::null());
    command
}

/// Runs an agent to its end. A failure carries its last line of error.
pub fn run(command: &mut Command) -> Result<Report> {
    let report = tempfile::NamedTempFile::new()?;
    let output = command.env("AGENT_REPORT_PATH", report.path()).output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        assert_eq!(output.status.code(), Some(1), "{stderr}");
        bail!("{}", stderr.lines().last().unwrap_or_default());
    }
    Report::from_message(&std::fs::read_to_string(report.path())?).map_err(anyhow::Error::msg)
}

pub fn restored(command: &mut Command) -> Result<RestoreReport> {
    match run(command)? {
        Report::Restore(report) => Ok(report),
        other => bail!("not a restore's report: {other:?}"),
    }
}

/// Checks that a restore fails, names each of `causes`, and leaves nothing in `data_dir`.
#[track_caller]
pub fn assert_refused(command: &mut Command, data_dir: &Path, causes: &[&str]) {
    let message = run(command).expect_err("the restore succeeded").to_string();
    assert!(message.starts_with("restore agent failed: "), "{message}");
    assert!(
        causes.iter().all(|cause| message.contains(cause)),
        "{causes:?} not in: {message}"
    );
    assert_eq!(
        std::fs::read_dir(data_dir).map_or(0, Iterator::count),
        0,
        "{message}"
    );
}

/// A `restore-agent` that builds `member`'s data directory, but has no source yet.
/// It keeps the revisions, so that they can be compared with the source's.
pub fn restore_into(member: &Etcd) -> Command {
    let mut command = agent("restore-agent");
    command
        .env("ETCD_DATA_DIR", &member.data_dir)
        .env("ETCD_MEMBER_NAME", &member.name)
        .env("ETCD_INITIAL_CLUSTER", member.initial_cluster())
        .env("ETCD_INITIAL_CLUSTER_TOKEN", "restored")
        .env("RESTORE_BUMP_REVISION", "0")
        .env("ETCD_PEER_URLS", member.peer_url());
    command
}

/// Saves a snapshot with `etcdctl`.
pub fn save(etcd: &Etcd, dir: &Path) -> Result<PathBuf> {
    let path = dir.join("saved.db");
    etcd.etcdctl([OsStr::new("snapshot"), OsStr::new("save"), path.as_ref()])?;
    Ok(path)
}

/// A `snapshot-agent` for `etcd`, without a location yet.
pub fn snapshot_of(etcd: &Etcd, name: &str) -> Command {
    let mut command = agent("snapshot-agent");
    command
        .env("ETCD_ENDPOINTS", etcd.client_url())
        .env("SNAPSHOT_NAME", name);
    command
}

/// Returns the public key, and the file that holds the private one as Windows would save it.
pub fn age_key(dir: &Path, name: &str) -> Result<(String, PathBuf)> {
    use age::secrecy::ExposeSecret;
    let (identity, path) = (age::pq::Identity::generate(), dir.join(name));
    std::fs::write(
        &path,
        format!("# key\r\n{}\r\n", identity.to_string().expose_secret()),
    )?;
    Ok((identity.to_public().to_string(), path))
}

/// Key, value, and create revision, mod revision, version and lease.
pub type Contents = Vec<(Vec<u8>, Vec<u8>, [i64; 4])>;

/// Every key at `revision`, or now for 0.
pub async fn contents(client: &Client, revision: i64) -> Result<Contents> {
    let mut kv = client.kv_client().max_decoding_message_size(usize::MAX);
    let all = GetOptions::new().with_all_keys().with_revision(revision);
    let reply = kv.get("", Some(all)).await?;
    ensure!(!reply.more());
    let row = |kv: &etcd_client::KeyValue| {
        let metadata = [
            kv.create_revision(),
            kv.mod_revision(),
            kv.version(),
            kv.lease(),
        ];
        (kv.key().to_vec(), kv.value().to_vec(), metadata)
    };
    Ok(reply.kvs().iter().map(row).collect())
}

pub async fn revision(client: &Client) -> Result<i64> {
    let reply = client.clone().get("any", None).await?;
    Ok(reply.header().map_or(0, |header| header.revision()))
}

/// Writes one key, and returns the revision of that.
pub async fn put(client: &Client, key: &str, value: &str) -> Result<i64> {
    let reply = client.clone().put(key, value, None).await?;
    Ok(reply.header().map_or(0, |header| header.revision()))
}

pub fn database(member: &Etcd) -> Result<etcd_operator::datadir::Database> {
    Ok(etcd_operator::datadir::Database::open(
        &member.data_dir.join("member/snap/db"),
    )?)
}

/// A file system of a fixed size, unmounted on drop.
pub struct Volume(tempfile::TempDir);

impl Volume {
    /// `None` without the right to mount, in which case it says that the test skips.
    pub fn mount(bytes: u64) -> Result<Option<Self>> {
        let volume = Self(tempfile::tempdir()?);
        let mounted = volume.mount_with(&format!("size={bytes}"));
        let mounted = mounted.inspect_err(|_| eprintln!("skipped: mounting a tmpfs needs root"));
        Ok(mounted.ok().map(|()| volume))
    }

    pub fn remount(&self, options: &str) -> Result<()> {
        self.mount_with(&format!("remount,{options}"))
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.path().join("data")
    }

    fn mount_with(&self, options: &str) -> Result<()> {
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", options, "tmpfs"]);
        testkit::process::output(mount.arg(self.0.path())).map(drop)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(self.0.path()).output();
    }
}
