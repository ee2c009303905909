//! `keys`: reads, compares and restores part of a cluster, at any moment.

mod diff;
mod get;
mod log;
mod origin;
mod output;
mod restore;
mod selection;
mod show;
mod top;

use anyhow::Result;
use clap::Subcommand;

use crate::ctl::options::Options;

#[derive(Subcommand)]
pub enum Keys {
    /// Print keys or objects, as they are or were
    Get(get::Get),
    /// List keys or objects, as they are or were
    List(get::List),
    /// Show each create, update and delete, with its time and revision
    Log(log::Log),
    /// Compare two moments or two sources
    Diff(diff::Diff),
    /// Show what fills the database, and what is written most
    Top(top::Top),
    /// Write a prefix, some keys or a namespace back into the running cluster
    ///
    /// Shows what it would create, change and delete, and asks first.
    Restore(restore::Restore),
}

impl Keys {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Get(command) => command.run(options).await,
            Self::List(command) => command.run(options).await,
            Self::Log(command) => command.run(options).await,
            Self::Diff(command) => command.run(options).await,
            Self::Top(command) => command.run(options).await,
            Self::Restore(command) => command.run(options).await,
        }
    }
}
