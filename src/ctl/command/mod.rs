//! The subcommands, one file for each family.

mod adopt;
mod backups;
mod connect;
mod doctor;
mod fleet;
mod inspect;
mod keys;
mod maintain;
mod members;
mod report;
mod restore;
mod rollout;
mod snapshot;
mod standby;
mod status;
mod store;

use anyhow::Result;
use clap::Subcommand;

use super::{
    completion::{self, Shell},
    options::{Options, Which},
    term,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show a cluster's health, and what the operator is doing or waiting for
    Status(status::Status),
    /// Find why a cluster is slow, and what keeps it from being fit for production
    ///
    /// Watches the members for three seconds, and changes nothing. Exits with 3 if there is a finding.
    Doctor(Which),
    /// Show or steer upgrades and other voluntary work
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    /// On a hub: list every cluster of every site, worst first
    Fleet,
    /// List the members as etcd knows them
    Members(Which),
    /// Take a snapshot into the cluster's backup folder, or into a local file
    Snapshot(snapshot::Snapshot),
    /// List the backups, and the times that can be restored
    Backups(backups::Backups),
    /// Check a snapshot and show what it holds; needs no cluster
    Inspect(inspect::Inspect),
    /// Read, compare and restore some keys or Kubernetes objects, at any moment
    #[command(subcommand)]
    Keys(Box<keys::Keys>),
    /// Roll a cluster back to a backup, in place
    Restore(restore::Restore),
    /// Rebuild a cluster that has lost its quorum, from the newest data that is left
    Recover(restore::Recover),
    /// Make the standby at another site serve, and this cluster follow it; no write is lost
    Switchover(standby::Switchover),
    /// Make a standby serve what it has, when its primary is gone
    ///
    /// This cannot stop a primary that still runs. If it runs, use `switchover`.
    Promote(standby::Promote),
    /// Replace a member with a new one on a new volume
    Replace(members::Replace),
    /// Restart the members one at a time, the leader last
    Restart(members::Restart),
    /// Give free space back, one member at a time
    ///
    /// With -p, that member is defragmented at once and by no operator, and stalls its clients.
    Defrag(maintain::Defrag),
    /// Discard the history of all keys
    Compact(maintain::Compact),
    /// List or disarm etcd's alarms
    #[command(subcommand)]
    Alarm(maintain::Alarm),
    /// Make the leader transfer leadership to another member
    ///
    /// With -p, nothing happens unless that member leads.
    ForfeitLeadership(maintain::Forfeit),
    /// Open a local port to the cluster, with the variables for etcdctl
    Connect(connect::Connect),
    /// Write a support archive that holds no Secrets
    Report(report::Report),
    /// Grow the cluster by one member
    AddMember(members::Add),
    /// Take a member out of the cluster
    RemoveMember(members::Remove),
    /// Take the member that -p names out of the cluster
    Leave(members::Removal),
    /// Take over a running StatefulSet of etcd, or a cluster of the aenix operator
    ///
    /// Without --apply it only prints the manifest, the steps, and what does not carry over.
    Adopt(adopt::Adopt),
    /// Print a completion script for `kubectl-etcd`
    Completion { shell: Shell },
}

pub async fn run(command: Command, options: &Options) -> Result<()> {
    match command {
        Command::Status(command) => command.run(options).await,
        Command::Doctor(which) => doctor::run(which, options).await,
        Command::Rollout(command) => command.run(options).await,
        Command::Fleet => fleet::list(options).await,
        Command::Members(which) => members::list(which, options).await,
        Command::Snapshot(command) => command.run(options).await,
        Command::Backups(command) => command.run(options).await,
        Command::Inspect(command) => command.run(options).await,
        Command::Keys(command) => command.run(options).await,
        Command::Restore(command) => command.run(options).await,
        Command::Recover(command) => command.run(options).await,
        Command::Switchover(command) => command.run(options).await,
        Command::Promote(command) => command.run(options).await,
        Command::Replace(command) => command.run(options).await,
        Command::Restart(command) => command.run(options).await,
        Command::Defrag(command) => command.run(options).await,
        Command::Compact(command) => command.run(options).await,
        Command::Alarm(command) => command.run(options).await,
        Command::ForfeitLeadership(command) => command.run(options).await,
        Command::Connect(command) => command.run(options).await,
        Command::Report(command) => command.run(options).await,
        Command::AddMember(command) => command.run(options).await,
        Command::RemoveMember(command) => command.run(options).await,
        Command::Leave(removal) => removal.leave(options).await,
        Command::Adopt(command) => command.run(options).await,
        Command::Completion { shell } => term::say(completion::script(shell)),
    }
}
