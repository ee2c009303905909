//! What a controller tells an agent, and what the agent answers.
//!
//! Each agent has one type here. A controller fills it and calls [`Contract::to_env`]; the agent
//! gets it back from [`Invocation::parse`]. Secrets are never rendered: the controller maps the
//! variables named in [`secret`] from Kubernetes Secrets.

mod ancestry;
mod check;
mod copy;
mod etcd;
mod inspect;
mod keys;
mod location;
mod location_vars;
mod log;
mod mirror;
mod report;
mod restore;
mod retention;
mod revision;
mod snapshot;
mod standby;
mod survivor;
pub mod text;
mod token;
mod vars;

pub use ancestry::{Ancestry, ClusterId, Parent, Rollback};
pub use check::{CheckJob, CheckReport};
pub use copy::CopyJob;
pub use etcd::EtcdAccess;
pub use inspect::{InspectJob, InspectReport};
pub use keys::{
    DEFAULT_ETCD_PREFIX, KeyCounts, KeyMode, KeyRestoreJob, KeyRestoreReport, KeySelection,
    LEFT_OUT, REFUSED_STATUS,
};
pub use location::{Checksum, Credentials, Location, Place, S3, ServerSideEncryption};
pub use log::{LogGap, LogJob, LogPoint, LogState, LogStatus, LogWindow};
pub use mirror::Mirror;
pub use report::{
    CopyReport, FolderReport, Report, RestoreReport, RestoreSource, RestoreTestReport,
    SnapshotReport,
};
pub use restore::{RestoreJob, Target};
pub use retention::Retention;
pub use revision::default_bump;
pub use snapshot::{Codecs, Compression, SnapshotJob};
pub use standby::{Promoted, Promotion, StandbyData, StandbyFailure, StandbyJob, StandbyReport};
pub use survivor::{SurvivorJob, SurvivorLink, SurvivorReport};
pub use token::{AuthRevision, DemotionToken};
pub use vars::{Contract, Env, Invocation, Values, Var};

/// The variables that carry secrets. A store's Secret uses the same names as its keys.
pub mod secret {
    pub const ETCD_PASSWORD: &str = "ETCD_PASSWORD";
    pub const AWS_ACCESS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
    pub const AWS_SECRET_ACCESS_KEY: &str = "AWS_SECRET_ACCESS_KEY";
    pub const AWS_SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
    pub const GCS_SERVICE_ACCOUNT_KEY: &str = "GCS_SERVICE_ACCOUNT_KEY";
    pub const AZURE_STORAGE_KEY: &str = "AZURE_STORAGE_KEY";
    pub const AZURE_STORAGE_SAS_TOKEN: &str = "AZURE_STORAGE_SAS_TOKEN";
    pub const URL: &str = "SNAPSHOT_URL";
}

#[cfg(test)]
mod tests;
