//! The settings and the report of `check-agent`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Contract, Env, Values, Var};

#[derive(Args, Clone, Debug, PartialEq)]
pub struct CheckJob {
    /// The member's data directory
    #[arg(long, env = "ETCD_DATA_DIR")]
    pub data_dir: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CheckReport {
    /// What is wrong with the bytes of a file. One that cannot be read fails the agent instead.
    pub damage: Option<String>,
}

impl Contract for CheckJob {
    const AGENT: &'static str = "check";
    const ABOUT: &'static str = "Say whether the files of a member that does not run are damaged";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_mins(10));

    fn variables() -> Vec<Var> {
        Var::of::<Self>()
    }

    fn read(values: &Values) -> Result<Self> {
        values.parse()
    }

    fn write(&self, env: &mut Env) {
        env.set("ETCD_DATA_DIR", self.data_dir.display());
    }
}
