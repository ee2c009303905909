//! The settings of `inspect-agent`, and its report.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Contract, Env, Location, Values, Var};

#[derive(Clone, Debug)]
pub struct InspectJob {
    pub location: Location,
}

impl Contract for InspectJob {
    const AGENT: &'static str = "inspect";
    const ABOUT: &'static str = "Count the backups in a folder";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_mins(10));

    fn variables() -> Vec<Var> {
        Location::variables()
    }

    fn read(values: &Values) -> Result<Self> {
        Location::read(values).map(|location| Self { location })
    }

    fn write(&self, env: &mut Env) {
        self.location.write(env);
    }
}

/// No field has a default, so that a report which lacks the count never reads as an empty folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InspectReport {
    pub uri: String,
    /// Damaged ones too, and snapshots that other programs have stored.
    pub backups: usize,
}
