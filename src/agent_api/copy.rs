//! The settings of `copy-agent`.

use std::time::Duration;

use anyhow::Result;

use super::{Contract, Env, Location, Retention, Values, Var, text};

#[derive(Clone, Debug, PartialEq)]
pub struct CopyJob {
    pub source: Location,
    pub target: Location,
    /// Which of the source's backups to copy. A copy deletes nothing.
    pub limits: Retention,
    /// Wait this long for the source's newest snapshot to be a final one.
    pub wait_for_final: Option<Duration>,
}

impl CopyJob {
    /// Precedes each variable of the source, its secrets too.
    pub const SOURCE: &'static str = "SOURCE_";
    /// Precedes each variable of the target, its secrets too.
    pub const TARGET: &'static str = "TARGET_";
}

impl Contract for CopyJob {
    const AGENT: &'static str = "copy";
    const ABOUT: &'static str = "Copy the backups of one folder to another, checking their hashes";
    const TIME_LIMIT: Option<Duration> = Some(Duration::from_hours(6));

    fn variables() -> Vec<Var> {
        let mut variables = Retention::variables();
        variables.push(Var::value(
            "COPY_WAIT_FOR_FINAL",
            "wait-for-final",
            "Wait this long for a snapshot marked final, such as 30m",
        ));
        for prefix in [Self::SOURCE, Self::TARGET] {
            variables.extend(
                Location::variables()
                    .into_iter()
                    .map(|var| var.prefixed(prefix)),
            );
        }
        variables
    }

    fn read(values: &Values) -> Result<Self> {
        Ok(Self {
            source: Location::read(&values.prefixed(Self::SOURCE))?,
            target: Location::read(&values.prefixed(Self::TARGET))?,
            limits: Retention::read(values)?,
            wait_for_final: values.parse("COPY_WAIT_FOR_FINAL", text::duration)?,
        })
    }

    fn write(&self, env: &mut Env) {
        env.prefixed(Self::SOURCE, |env| self.source.write(env));
        env.prefixed(Self::TARGET, |env| self.target.write(env));
        self.limits.write(env);
        env.duration("COPY_WAIT_FOR_FINAL", self.wait_for_final);
    }
}
