//! The settings of `restore-agent`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::{Contract, Env, Location, Values, Var, text};

const DEFAULT_DATA_DIR: &str = "/var/lib/etcd";

#[derive(Clone, Debug, PartialEq)]
pub struct RestoreJob {
    /// One object or, ending in `/`, a backup folder.
    pub location: Location,
    pub data_dir: PathBuf,
    pub member_name: Option<String>,
    pub initial_cluster: Option<String>,
    pub initial_cluster_token: Option<String>,
    pub peer_urls: Vec<String>,
    pub target: Target,
    pub bump_revision: u64,
    pub identity_path: Option<PathBuf>,
    /// The version of the etcd that will run on the result.
    pub etcd_version: Option<String>,
    pub etcdutl_path: Option<PathBuf>,
    /// The quota of the etcd that will run on the result.
    pub quota_bytes: Option<u64>,
    /// Restore into scratch space under `data_dir`, check the result, and remove it.
    pub trial: bool,
}

/// Which state of a backup folder to restore.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Target {
    #[default]
    Newest,
    Revision(i64),
    Time(Timestamp),
}

impl RestoreJob {
    pub fn new(location: Location) -> Self {
        Self {
            location,
            data_dir: DEFAULT_DATA_DIR.into(),
            member_name: None,
            initial_cluster: None,
            initial_cluster_token: None,
            peer_urls: Vec::new(),
            target: Target::Newest,
            bump_revision: 0,
            identity_path: None,
            etcd_version: None,
            etcdutl_path: None,
            quota_bytes: None,
            trial: false,
        }
    }
}

impl Contract for RestoreJob {
    const AGENT: &'static str = "restore";
    const ABOUT: &'static str = "Build an etcd data directory from a snapshot or a backup folder";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_mins(30));

    fn variables() -> Vec<Var> {
        let own = vec![
            Var::value(
                "ETCD_DATA_DIR",
                "data-dir",
                "The data directory to create (default: /var/lib/etcd)",
            ),
            Var::value("ETCD_MEMBER_NAME", "name", "The member's name"),
            Var::value(
                "ETCD_INITIAL_CLUSTER",
                "initial-cluster",
                "NAME=PEER_URL of each member, comma-separated",
            ),
            Var::value(
                "ETCD_INITIAL_CLUSTER_TOKEN",
                "initial-cluster-token",
                "Makes the new cluster's ID differ from others",
            ),
            Var::value(
                "ETCD_PEER_URLS",
                "initial-advertise-peer-urls",
                "The member's peer URLs, comma-separated",
            ),
            Var::value(
                "RESTORE_REVISION",
                "revision",
                "Restore a folder to this revision",
            ),
            Var::value(
                "RESTORE_TIME",
                "time",
                "Restore a folder to this time, such as 2026-12-25T10:00:00Z",
            ),
            Var::value(
                "RESTORE_BUMP_REVISION",
                "bump-revision",
                "Raise the revision by this much, and mark it compacted",
            ),
            Var::value(
                "RESTORE_AGE_IDENTITY_PATH",
                "age-identity",
                "File with the age identity that decrypts the backup",
            ),
            Var::value(
                "RESTORE_ETCD_VERSION",
                "etcd-version",
                "Version of the etcd that will use the directory",
            ),
            Var::value(
                "ETCDUTL_PATH",
                "etcdutl",
                "The etcdutl to run for versions that are not restored natively",
            ),
            Var::value(
                "RESTORE_QUOTA_BYTES",
                "quota-backend-bytes",
                "Refuse a database larger than this quota",
            ),
            Var::switch(
                "RESTORE_TRIAL",
                "trial",
                "Restore into scratch space under the data directory, check the result and remove it",
            ),
        ];
        [own, Location::variables()].concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let location = Location::read(values)?;
        ensure!(
            !location.key.is_empty(),
            "the source has no key: name the snapshot's object, or a backup folder ending in `/`"
        );
        let target = match (
            values.number::<i64>("RESTORE_REVISION")?,
            values.parse("RESTORE_TIME", text::time)?,
        ) {
            (Some(_), Some(_)) => bail!(
                "set {} or {}, not both",
                values.label("RESTORE_REVISION"),
                values.label("RESTORE_TIME")
            ),
            (Some(..=0), None) => bail!("{} must be at least 1", values.label("RESTORE_REVISION")),
            (Some(revision), None) => Target::Revision(revision),
            (None, Some(time)) => Target::Time(time),
            (None, None) => Target::Newest,
        };
        Ok(Self {
            location,
            data_dir: values
                .path("ETCD_DATA_DIR")
                .unwrap_or_else(|| DEFAULT_DATA_DIR.into()),
            member_name: values.text("ETCD_MEMBER_NAME"),
            initial_cluster: values.text("ETCD_INITIAL_CLUSTER"),
            initial_cluster_token: values.text("ETCD_INITIAL_CLUSTER_TOKEN"),
            peer_urls: values.list("ETCD_PEER_URLS"),
            target,
            bump_revision: values.number("RESTORE_BUMP_REVISION")?.unwrap_or(0),
            identity_path: values.path("RESTORE_AGE_IDENTITY_PATH"),
            etcd_version: values.text("RESTORE_ETCD_VERSION"),
            etcdutl_path: values.path("ETCDUTL_PATH"),
            quota_bytes: values.number("RESTORE_QUOTA_BYTES")?,
            trial: values.switch("RESTORE_TRIAL")?,
        })
    }

    fn write(&self, env: &mut Env) {
        self.location.write(env);
        env.set("ETCD_DATA_DIR", self.data_dir.display());
        env.maybe("ETCD_MEMBER_NAME", self.member_name.as_ref());
        env.maybe("ETCD_INITIAL_CLUSTER", self.initial_cluster.as_ref());
        env.maybe(
            "ETCD_INITIAL_CLUSTER_TOKEN",
            self.initial_cluster_token.as_ref(),
        );
        env.set("ETCD_PEER_URLS", self.peer_urls.join(","));
        match self.target {
            Target::Newest => {}
            Target::Revision(revision) => env.set("RESTORE_REVISION", revision),
            Target::Time(time) => env.set("RESTORE_TIME", time),
        }
        env.maybe(
            "RESTORE_BUMP_REVISION",
            (self.bump_revision > 0).then_some(self.bump_revision),
        );
        env.path("RESTORE_AGE_IDENTITY_PATH", &self.identity_path);
        env.maybe("RESTORE_ETCD_VERSION", self.etcd_version.as_ref());
        env.path("ETCDUTL_PATH", &self.etcdutl_path);
        env.maybe("RESTORE_QUOTA_BYTES", self.quota_bytes);
        env.switch("RESTORE_TRIAL", self.trial);
    }
}
