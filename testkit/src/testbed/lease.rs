//! Lets many processes, from many checkouts, share one testbed.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{NODES, Node, is_up, state_dir};
use crate::{deploy, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Stays within its own namespace.
    Shared,
    /// Faults, drains or taints nodes, or acts on the whole cluster.
    Exclusive,
}

/// The right to use the testbed, with healthy nodes and this checkout's CRDs.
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

impl Lease {
    /// Blocks until the testbed is free for this kind of use.
    pub fn acquire(access: Access) -> Result<Self> {
        let lease = Self::acquire_nodes(access)?;
        super::crds::install(&deploy::crds()?)?;
        Ok(lease)
    }

    /// A shared lease for one who needs healthy nodes, and does not care which CRDs are installed.
    pub(super) fn on_nodes() -> Result<Self> {
        Self::acquire_nodes(Access::Shared)
    }

    fn acquire_nodes(access: Access) -> Result<Self> {
        // Whoever waits to be alone holds the turnstile, so that later ones cannot starve it.
        let _turnstile = tools::lock("turnstile")?;
        let users = tools::lock_file("users")?;
        users.lock_shared()?;
        ensure!(is_up(), "the testbed is down: run `cargo xtask testbed up`");

        if access == Access::Exclusive || is_faulted() {
            users.unlock()?;
            users.lock()?;
        }
        if is_faulted() {
            repair()?;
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
    super::control_plane::start()?;
    NODES.into_iter().try_for_each(Node::repair)?;
    NODES.into_iter().try_for_each(Node::wait_until_ready)?;
    Ok(fs::remove_file(fault_marker())?)
}
