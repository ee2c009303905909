//! The settings of `copy-agent`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::{Contract, Env, Location, Retention, Values, Var, text};

#[derive(Args, Clone, Debug)]
pub struct CopyJob {
    #[arg(skip)]
    pub source: Location,
    #[arg(skip)]
    pub target: Location,
    /// Which of the source's backups to copy. A copy deletes nothing.
    #[command(flatten)]
    pub limits: Retention,
    /// Wait this long for a snapshot marked final, such as 30m
    #[arg(long, env = "COPY_WAIT_FOR_FINAL", value_parser = text::duration)]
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
        let side = |prefix| {
            Location::variables()
                .into_iter()
                .map(move |var| var.prefixed(prefix))
        };
        let sides = side(Self::SOURCE).chain(side(Self::TARGET));
        Var::of::<Self>().into_iter().chain(sides).collect()
    }

    fn read(values: &Values) -> Result<Self> {
        Ok(Self {
            source: Location::read(&values.prefixed(Self::SOURCE))?,
            target: Location::read(&values.prefixed(Self::TARGET))?,
            ..values.parse()?
        })
    }

    fn write(&self, env: &mut Env) {
        env.prefixed(Self::SOURCE, |env| self.source.write(env));
        env.prefixed(Self::TARGET, |env| self.target.write(env));
        self.limits.write(env);
        env.duration("COPY_WAIT_FOR_FINAL", self.wait_for_final);
    }
}
