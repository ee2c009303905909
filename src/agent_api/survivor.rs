//! The settings of `survivor-agent`, and its report.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Contract, Env, Values, Var};

#[derive(Clone, Debug, PartialEq)]
pub struct SurvivorJob {
    /// Of a stopped member. Nothing in it is changed.
    pub data_dir: PathBuf,
    /// Without this, the database is checked and its revision reported.
    pub serve: Option<SurvivorLink>,
}

/// Where a `survivor-agent` listens, and the age identity that both ends hold.
#[derive(Clone, Debug, PartialEq)]
pub struct SurvivorLink {
    pub address: String,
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
    pub(super) fn variables(flag: &str, help: &'static str) -> Vec<Var> {
        vec![
            Var::value("SURVIVOR_ADDRESS", flag, help),
            Var::value(
                "SURVIVOR_KEY_PATH",
                "survivor-key",
                "File with the age identity that survivor-agent and restore-agent share",
            ),
        ]
    }

    pub(super) fn read(values: &Values) -> Result<Option<Self>> {
        let Some(address) = values.text("SURVIVOR_ADDRESS") else {
            return Ok(None);
        };
        let key_path = values.path("SURVIVOR_KEY_PATH").with_context(|| {
            let key = values.label("SURVIVOR_KEY_PATH");
            format!("a survivor's data is sent only encrypted; set {key}")
        })?;
        Ok(Some(Self { address, key_path }))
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
        let own = vec![Var::value(
            "ETCD_DATA_DIR",
            "data-dir",
            "The stopped member's data directory",
        )];
        let help = "Serve the database on HOST:PORT or :PORT, instead of checking it";
        [own, SurvivorLink::variables("listen", help)].concat()
    }

    fn read(values: &Values) -> Result<Self> {
        let missing = || format!("set {}", values.label("ETCD_DATA_DIR"));
        Ok(Self {
            data_dir: values.path("ETCD_DATA_DIR").with_context(missing)?,
            serve: SurvivorLink::read(values)?,
        })
    }

    fn write(&self, env: &mut Env) {
        env.set("ETCD_DATA_DIR", self.data_dir.display());
        if let Some(link) = &self.serve {
            link.write(env);
        }
    }
}
