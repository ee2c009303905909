//! The settings of `survivor-agent`, and its report.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Contract, Env, Values, Var};

#[derive(Args, Clone, Debug, PartialEq)]
pub struct SurvivorJob {
    /// The stopped member's data directory
    #[arg(long, env = "ETCD_DATA_DIR")]
    pub data_dir: PathBuf,
    /// Without this, the database is checked and its revision reported.
    #[arg(skip)]
    pub serve: Option<SurvivorLink>,
}

/// Where a `survivor-agent` listens, and the age identity that both ends hold.
#[derive(Args, Clone, Debug, PartialEq)]
pub struct SurvivorLink {
    /// Serve the database on HOST:PORT or :PORT, instead of checking it
    #[arg(long = "listen", env = "SURVIVOR_ADDRESS")]
    pub address: String,
    /// File with the age identity that survivor-agent and restore-agent share
    #[arg(long = "survivor-key", env = "SURVIVOR_KEY_PATH")]
    pub key_path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SurvivorReport {
    Revision(i64),
    /// Why the volume, which could be read, holds nothing to restore.
    NoData(String),
}

impl SurvivorJob {
    pub const PORT: u16 = 8080;
}

impl SurvivorLink {
    /// The receiving end has another flag for the address.
    pub(super) fn client_variables() -> Vec<Var> {
        let mut variables = Var::of::<Self>();
        variables[0].flag = "from-survivor".into();
        variables[0].help = "Take the survivor-agent at HOST:PORT as a source too".into();
        variables
    }

    pub(super) fn read(values: &Values) -> Result<Option<Self>> {
        ensure!(
            values.get("SURVIVOR_ADDRESS").is_none() || values.get("SURVIVOR_KEY_PATH").is_some(),
            "a survivor's data is sent only encrypted; set {}",
            values.label("SURVIVOR_KEY_PATH")
        );
        values.parse_if("SURVIVOR_ADDRESS")
    }

    pub(super) fn write(&self, env: &mut Env) {
        env.set("SURVIVOR_ADDRESS", &self.address);
        env.set("SURVIVOR_KEY_PATH", self.key_path.display());
    }
}

impl Contract for SurvivorJob {
    const AGENT: &'static str = "survivor";
    const ABOUT: &'static str = "Check a stopped member's database, or serve it to a restore-agent";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_hours(1));

    fn variables() -> Vec<Var> {
        [Var::of::<Self>(), Var::of::<SurvivorLink>()].concat()
    }

    fn read(values: &Values) -> Result<Self> {
        Ok(Self {
            serve: SurvivorLink::read(values)?,
            ..values.parse()?
        })
    }

    fn write(&self, env: &mut Env) {
        env.set("ETCD_DATA_DIR", self.data_dir.display());
        if let Some(link) = &self.serve {
            link.write(env);
        }
    }
}
