//! Lets many processes, from many checkouts, share one testbed.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{NODES, Node, is_up, kubectl, state_dir};
use crate::{deploy, digest, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Stays within its own namespace.
    Shared,
    /// Faults, drains or taints nodes, or acts on the whole cluster.
    Exclusive,
}

/// The right to use the testbed, with sound nodes and this checkout's CRDs.
/// A thread that holds one must not wait for another.
pub struct Lease {
    access: Access,
    _users: File,
}

/// Exists from the start of an exclusive lease until the nodes are repaired.
fn fault_marker() -> PathBuf {
    state_dir().join("faulted")
}

pub(super) fn is_faulted() -> bool {
    fault_marker().exists()
}

fn crd_marker() -> PathBuf {
    state_dir().join("crds")
}

impl Lease {
    /// Blocks until the testbed is free for this kind of use.
    pub fn acquire(access: Access) -> Result<Self> {
        Self::acquire_with(access, &deploy::crds()?)
    }

    /// A shared lease for one who needs sound nodes, and does not care which CRDs are installed.
    pub(super) fn on_nodes() -> Result<Self> {
        Self::acquire_with(Access::Shared, "")
    }

    fn acquire_with(access: Access, crds: &str) -> Result<Self> {
        // Whoever waits to be alone holds the turnstile, so that newcomers cannot starve it.
        let _turnstile = tools::lock("turnstile")?;
        let users = tools::lock_file("users")?;
        users.lock_shared()?;
        ensure!(is_up(), "the testbed is down: run `cargo xtask testbed up`");

        let wanted = digest(crds.as_bytes());
        let crds_differ =
            !crds.is_empty() && fs::read_to_string(crd_marker()).ok() != Some(wanted.clone());
        if access == Access::Exclusive || crds_differ || is_faulted() {
            users.unlock()?;
            users.lock()?;
        }
        if is_faulted() {
            repair()?;
        }
        if crds_differ {
            apply_crds(crds)?;
            fs::write(crd_marker(), wanted)?;
        }
        match access {
            Access::Exclusive => fs::write(fault_marker(), "")?,
            Access::Shared => users.lock_shared()?,
        }
        Ok(Self {
            access,
            _users: users,
        })
    }

    pub fn access(&self) -> Access {
        self.access
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.access == Access::Exclusive
            && let Err(error) = repair()
        {
            eprintln!("cannot repair the testbed's nodes: {error:#}");
        }
    }
}

fn repair() -> Result<()> {
    NODES.into_iter().try_for_each(Node::repair)?;
    NODES.into_iter().try_for_each(Node::wait_until_ready)?;
    Ok(fs::remove_file(fault_marker())?)
}

fn apply_crds(crds: &str) -> Result<()> {
    let _ = fs::remove_file(crd_marker());
    let path = state_dir().join("crds.yaml");
    fs::write(&path, crds)?;
    let file = format!("--filename={}", path.display());
    kubectl(&["apply", "--server-side", "--force-conflicts", &file])?;
    // Until a new CRD has any condition, this fails at once.
    super::retry("the CRDs to be served", || {
        kubectl(&["wait", "--for=condition=Established", &file]).map(drop)
    })
}
