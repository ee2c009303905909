//! The settings of `restore-agent`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;

use super::{
    ClusterId, Contract, Env, EtcdAccess, Location, Mirror, Place, Rollback, SurvivorLink, Values,
    Var, text,
};

const DEFAULT_DATA_DIR: &str = "/var/lib/etcd";

/// Of the sources (`location` and those named `from_`), the newest is used.
#[derive(Args, Clone, Debug)]
pub struct RestoreJob {
    /// One object or, ending in `/`, a backup folder.
    #[arg(skip)]
    pub location: Option<Location>,
    /// Further folders with the same cluster's backups.
    #[arg(skip)]
    pub mirrors: Vec<Mirror>,
    /// With mirrors (--mirror1-url, and so on): should the folder be unreadable or emptied, it held no later revision than this
    #[arg(long, env = "RESTORE_HELD_UP_TO")]
    pub held_up_to: Option<i64>,
    /// Running members, which need no quorum.
    #[arg(skip)]
    pub from_members: Option<EtcdAccess>,
    /// A stopped member on another host.
    #[arg(skip)]
    pub from_survivor: Option<SurvivorLink>,
    /// Unless `timeline` is set, a folder's backups must be of this cluster's past.
    #[arg(skip)]
    pub rollback: Option<Rollback>,
    #[arg(skip)]
    pub target: Target,
    /// The data directory to create (default: /var/lib/etcd)
    #[arg(long, env = "ETCD_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// The member's name
    #[arg(long = "name", env = "ETCD_MEMBER_NAME")]
    pub member_name: Option<String>,
    /// NAME=PEER_URL of each member, comma-separated
    #[arg(long, env = "ETCD_INITIAL_CLUSTER")]
    pub initial_cluster: Option<String>,
    /// Makes the new cluster's ID differ from others
    #[arg(long, env = "ETCD_INITIAL_CLUSTER_TOKEN")]
    pub initial_cluster_token: Option<String>,
    /// The member's peer URLs, comma-separated
    #[arg(long = "initial-advertise-peer-urls", env = "ETCD_PEER_URLS")]
    pub peer_urls: Vec<String>,
    /// Raise the revision by this much, and mark it compacted; 0 keeps the revisions (default: at least 1000000000)
    #[arg(long, env = "RESTORE_BUMP_REVISION")]
    pub bump_revision: Option<u64>,
    /// Bump from at least this revision, and from the highest that any source knows
    #[arg(long, env = "RESTORE_REVISION_FLOOR")]
    pub revision_floor: Option<i64>,
    /// File with the age identity that decrypts the backup
    #[arg(long = "age-identity", env = "RESTORE_AGE_IDENTITY_PATH")]
    pub identity_path: Option<PathBuf>,
    /// Version of the etcd that will use the directory
    #[arg(long, env = "RESTORE_ETCD_VERSION")]
    pub etcd_version: Option<String>,
    /// Let this etcdutl write the directory (default: only for an etcd newer than 3.7)
    #[arg(long = "etcdutl", env = "ETCDUTL_PATH")]
    pub etcdutl_path: Option<PathBuf>,
    /// Compact a database that nearly fills this quota, and refuse one that is still larger
    #[arg(long = "quota-backend-bytes", env = "RESTORE_QUOTA_BYTES")]
    pub quota_bytes: Option<u64>,
    /// Restore into scratch space under the data directory, check the result and remove it
    #[arg(long = "trial", env = "RESTORE_TRIAL")]
    pub restore_test: bool,
    /// Restore the backups or members of this cluster ID, in hex
    #[arg(long, env = "RESTORE_TIMELINE")]
    #[arg(value_parser = |hex: &str| hex.parse().map(|ClusterId(id)| id))]
    pub timeline: Option<u64>,
    /// Accept a snapshot that lacks etcd's SHA-256 trailer
    #[arg(long, env = "RESTORE_SKIP_HASH_CHECK")]
    pub skip_hash_check: bool,
    /// Take these stopped members' data directories, separated by `:`, as sources too
    #[arg(long, env = "RESTORE_FROM_DATA_DIRS", value_delimiter = ':')]
    pub from_data_dirs: Vec<PathBuf>,
    /// Go on although a source that may be the newest cannot be used
    #[arg(long, env = "RESTORE_FORCE")]
    pub force: bool,
}

/// The settings that have no field of their own in [`RestoreJob`].
#[derive(Args)]
struct Selectors {
    /// Restore a folder to this revision
    #[arg(long, env = "RESTORE_REVISION")]
    revision: Option<i64>,
    /// Restore a folder to this time, such as 2026-12-25T10:00:00Z
    #[arg(long, env = "RESTORE_TIME", value_parser = text::time)]
    time: Option<Timestamp>,
    // A switch, because ETCD_ENDPOINTS may be left in a shell from taking the snapshot.
    /// Take the running members at --endpoints as sources too; the newest source wins
    #[arg(long, env = "RESTORE_FROM_MEMBERS")]
    from_members: bool,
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
            mirrors: Vec::new(),
            held_up_to: None,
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
        [
            Var::of::<Self>(),
            Var::of::<Selectors>(),
            SurvivorLink::client_variables(),
            Var::of::<Rollback>(),
            Var::of::<EtcdAccess>(),
            Location::variables(),
            Mirror::variables(),
        ]
        .concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let selectors: Selectors = values.parse()?;
        let target = match (selectors.revision, selectors.time) {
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
        let mut job = Self {
            from_members: selectors.from_members.then(|| values.parse()).transpose()?,
            from_survivor: SurvivorLink::read(values)?,
            rollback: values.parse_if("RESTORE_ROLLBACK_OF")?,
            mirrors: Mirror::read_all(values)?,
            target,
            ..values.parse()?
        };
        ensure!(
            target == Target::Newest || !job.has_survivors(),
            "a member has only its newest state; restore to a revision or a time from the backup folder alone"
        );
        if Location::is_given(values) || !job.has_survivors() {
            let location = job.location.insert(Location::read(values)?);
            ensure!(
                !location.key.is_empty() || location.place == Place::Url,
                "the source has no key: name the snapshot's object, or a backup folder ending in `/`"
            );
        }
        ensure!(
            job.mirrors.is_empty() || job.location.as_ref().is_some_and(Location::names_folder),
            "a mirror stands in for a backup folder; name that, ending in `/`, or restore from the mirror alone"
        );
        Ok(job)
    }

    fn write(&self, env: &mut Env) {
        if let Some(location) = &self.location {
            location.write(env);
        }
        Mirror::write_all(&self.mirrors, env);
        env.maybe("RESTORE_HELD_UP_TO", self.held_up_to);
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
