//! The settings of `restore-agent`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::{Contract, Env, EtcdAccess, Location, Rollback, SurvivorLink, Values, Var, text};

const DEFAULT_DATA_DIR: &str = "/var/lib/etcd";

/// Of the sources (`location` and those named `from_`), the newest is used.
#[derive(Clone, Debug, PartialEq)]
pub struct RestoreJob {
    /// One object or, ending in `/`, a backup folder.
    pub location: Option<Location>,
    /// Running members, which need no quorum.
    pub from_members: Option<EtcdAccess>,
    /// The data directories of stopped members.
    pub from_data_dirs: Vec<PathBuf>,
    /// A stopped member on another host.
    pub from_survivor: Option<SurvivorLink>,
    /// Go on although a source that may be the newest cannot be used.
    pub force: bool,
    /// The cluster ID that a folder's backups and running members must have.
    pub timeline: Option<u64>,
    /// Unless `timeline` is set, a folder's backups must be of this cluster's past.
    pub rollback: Option<Rollback>,
    pub data_dir: PathBuf,
    pub member_name: Option<String>,
    pub initial_cluster: Option<String>,
    pub initial_cluster_token: Option<String>,
    pub peer_urls: Vec<String>,
    pub target: Target,
    /// The bump counts from at least here, and from the highest revision that any source knows
    /// in any timeline. Without a floor, a bump that is given counts from the restored revision.
    pub revision_floor: Option<i64>,
    /// Unless given, at least 10^9, and more with the clock.
    pub bump_revision: Option<u64>,
    /// Accept a snapshot whose trailer is missing.
    pub skip_hash_check: bool,
    pub identity_path: Option<PathBuf>,
    /// The version of the etcd that will run on the result.
    pub etcd_version: Option<String>,
    pub etcdutl_path: Option<PathBuf>,
    /// The quota of the etcd that will run on the result.
    pub quota_bytes: Option<u64>,
    /// Restore into scratch space under `data_dir`, check the result, and remove it.
    pub restore_test: bool,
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
            location: Some(location),
            ..Self::default()
        }
    }

    pub fn has_survivors(&self) -> bool {
        self.from_members.is_some()
            || self.from_survivor.is_some()
            || !self.from_data_dirs.is_empty()
    }
}

impl Default for RestoreJob {
    fn default() -> Self {
        Self {
            location: None,
            from_members: None,
            from_data_dirs: Vec::new(),
            from_survivor: None,
            force: false,
            timeline: None,
            rollback: None,
            revision_floor: None,
            skip_hash_check: false,
            data_dir: DEFAULT_DATA_DIR.into(),
            member_name: None,
            initial_cluster: None,
            initial_cluster_token: None,
            peer_urls: Vec::new(),
            target: Target::Newest,
            bump_revision: None,
            identity_path: None,
            etcd_version: None,
            etcdutl_path: None,
            quota_bytes: None,
            restore_test: false,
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
                "Raise the revision by this much, and mark it compacted; 0 keeps the revisions (default: at least 1000000000)",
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
                "Let this etcdutl write the directory (default: only for an etcd newer than 3.7)",
            ),
            Var::value(
                "RESTORE_QUOTA_BYTES",
                "quota-backend-bytes",
                "Compact a database that nearly fills this quota, and refuse one that is still larger",
            ),
            Var::switch(
                "RESTORE_TRIAL",
                "trial",
                "Restore into scratch space under the data directory, check the result and remove it",
            ),
            Var::value(
                "RESTORE_TIMELINE",
                "timeline",
                "Restore the backups or members of this cluster ID, in hex",
            ),
            Var::value(
                "RESTORE_REVISION_FLOOR",
                "revision-floor",
                "Bump from at least this revision, and from the highest that any source knows",
            ),
            Var::switch(
                "RESTORE_SKIP_HASH_CHECK",
                "skip-hash-check",
                "Accept a snapshot that lacks etcd's SHA-256 trailer",
            ),
            Var::switch(
                "RESTORE_FROM_MEMBERS",
                "from-members",
                "Take the running members at --endpoints as sources too; the newest source wins",
            ),
            Var::value(
                "RESTORE_FROM_DATA_DIRS",
                "from-data-dirs",
                "Take these stopped members' data directories, separated by `:`, as sources too",
            ),
            Var::switch(
                "RESTORE_FORCE",
                "force",
                "Go on although a source that may be the newest cannot be used",
            ),
        ];
        let help = "Take the survivor-agent at HOST:PORT as a source too";
        [
            own,
            SurvivorLink::variables("from-survivor", help),
            Rollback::variables(),
            EtcdAccess::variables(),
            Location::variables(),
        ]
        .concat()
    }

    fn read(values: &Values) -> Result<Self> {
        // A switch, because ETCD_ENDPOINTS may be left in a shell from taking the snapshot.
        let from_members = values
            .switch("RESTORE_FROM_MEMBERS")?
            .then(|| EtcdAccess::read(values))
            .transpose()?;
        let dirs = values.text("RESTORE_FROM_DATA_DIRS").unwrap_or_default();
        let from_data_dirs: Vec<_> = dirs
            .split(':')
            .filter(|dir| !dir.is_empty())
            .map(PathBuf::from)
            .collect();
        let from_survivor = SurvivorLink::read(values)?;
        let has_survivors =
            from_members.is_some() || from_survivor.is_some() || !from_data_dirs.is_empty();
        let has_location = values
            .text("STORE_URL")
            .or(values.text("SNAPSHOT_DEST_KIND"))
            .is_some();
        let location = (has_location || !has_survivors)
            .then(|| Location::read(values))
            .transpose()?;
        ensure!(
            location
                .as_ref()
                .is_none_or(|location| !location.key.is_empty()),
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
            (None, None) => {
                for name in ["RESTORE_REVISION", "RESTORE_TIME"] {
                    values.refuse_empty(name, "to restore the newest state")?;
                }
                Target::Newest
            }
        };
        values.refuse_empty("RESTORE_TIMELINE", "to restore the newest timeline")?;
        ensure!(
            target == Target::Newest || !has_survivors,
            "a member has only its newest state; restore to a revision or a time from the backup folder alone"
        );
        let hex = |text: &str| {
            u64::from_str_radix(text.trim_start_matches("0x"), 16)
                .ok()
                .context("want a cluster ID in hex")
        };
        Ok(Self {
            location,
            from_members,
            from_data_dirs,
            from_survivor,
            force: values.switch("RESTORE_FORCE")?,
            timeline: values.parse("RESTORE_TIMELINE", hex)?,
            rollback: Rollback::read(values)?,
            revision_floor: values.number("RESTORE_REVISION_FLOOR")?,
            skip_hash_check: values.switch("RESTORE_SKIP_HASH_CHECK")?,
            data_dir: values
                .path("ETCD_DATA_DIR")
                .unwrap_or_else(|| DEFAULT_DATA_DIR.into()),
            member_name: values.text("ETCD_MEMBER_NAME"),
            initial_cluster: values.text("ETCD_INITIAL_CLUSTER"),
            initial_cluster_token: values.text("ETCD_INITIAL_CLUSTER_TOKEN"),
            peer_urls: values.list("ETCD_PEER_URLS"),
            target,
            bump_revision: values.number("RESTORE_BUMP_REVISION")?,
            identity_path: values.path("RESTORE_AGE_IDENTITY_PATH"),
            etcd_version: values.text("RESTORE_ETCD_VERSION"),
            etcdutl_path: values.path("ETCDUTL_PATH"),
            quota_bytes: values.number("RESTORE_QUOTA_BYTES")?,
            restore_test: values.switch("RESTORE_TRIAL")?,
        })
    }

    fn write(&self, env: &mut Env) {
        if let Some(location) = &self.location {
            location.write(env);
        }
        if let Some(members) = &self.from_members {
            env.switch("RESTORE_FROM_MEMBERS", true);
            members.write(env);
        }
        let dirs: Vec<_> = self
            .from_data_dirs
            .iter()
            .map(|dir| dir.to_string_lossy())
            .collect();
        env.set("RESTORE_FROM_DATA_DIRS", dirs.join(":"));
        if let Some(link) = &self.from_survivor {
            link.write(env);
        }
        env.switch("RESTORE_FORCE", self.force);
        env.maybe(
            "RESTORE_TIMELINE",
            self.timeline.map(|id| format!("{id:x}")),
        );
        if let Some(rollback) = &self.rollback {
            rollback.write(env);
        }
        env.maybe("RESTORE_REVISION_FLOOR", self.revision_floor);
        env.switch("RESTORE_SKIP_HASH_CHECK", self.skip_hash_check);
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
        env.maybe("RESTORE_BUMP_REVISION", self.bump_revision);
        env.path("RESTORE_AGE_IDENTITY_PATH", &self.identity_path);
        env.maybe("RESTORE_ETCD_VERSION", self.etcd_version.as_ref());
        env.path("ETCDUTL_PATH", &self.etcdutl_path);
        env.maybe("RESTORE_QUOTA_BYTES", self.quota_bytes);
        env.switch("RESTORE_TRIAL", self.restore_test);
    }
}
