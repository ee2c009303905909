//! Each node's disk for the class `fillable`: a tmpfs, since that can shrink until it is full.
//!
//! They are mounted before any daemon starts, so that every mount namespace has them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{NODES, Node, state_dir};
use crate::process::output;

const SIZE: &str = "4g";

impl Node {
    pub fn disk(self) -> PathBuf {
        state_dir().join("disks").join(self.to_string())
    }

    /// Leaves no free block, until [`Node::free_disk`].
    pub fn fill_disk(self) -> Result<()> {
        // It cannot shrink below what is in use, which a member may raise meanwhile.
        super::retry("the disk to fill", || {
            let disk = rustix::fs::statvfs(self.disk())?;
            let used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
            // A size of 0 means no limit.
            self.mount(&format!("remount,size={}", used.max(1)))
        })
    }

    pub fn free_disk(self) -> Result<()> {
        self.mount(&format!("remount,size={SIZE}"))
    }

    fn mount(self, options: &str) -> Result<()> {
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", options, "tmpfs"]);
        output(mount.arg(self.disk())).map(drop)
    }
}

pub fn create() -> Result<()> {
    NODES.into_iter().try_for_each(|node| {
        fs::create_dir_all(node.disk())?;
        node.mount(&format!("size={SIZE}"))
    })
}

pub fn remove() {
    for node in NODES {
        // It may not be mounted. If it still is, removing the state says so.
        let _ = output(Command::new("umount").arg("--lazy").arg(node.disk()));
    }
}
