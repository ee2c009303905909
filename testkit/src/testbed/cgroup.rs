//! Each node's control groups. They nest under those of whoever started the testbed, so that
//! the limits on that user still hold.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{NODES, Node, network, retry, state_dir};

#[derive(Serialize, Deserialize)]
pub struct Hierarchy {
    pub mount_point: String,
    /// Empty for the unified hierarchy.
    pub controllers: String,
    parent: PathBuf,
}

impl Hierarchy {
    fn of(&self, node: Node) -> PathBuf {
        self.parent.join(network::namespace(node))
    }

    /// Makes the node's group if it is missing.
    pub fn create(&self, node: Node) -> Result<PathBuf> {
        let group = self.of(node);
        if !group.exists() {
            fs::create_dir_all(&group).with_context(|| format!("cannot create {group:?}"))?;
            // A new version 1 cpuset is empty, and takes no process.
            for setting in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(value) = fs::read(self.parent.join(setting)) {
                    let _ = fs::write(group.join(setting), value);
                }
            }
        }
        Ok(group)
    }
}

fn record_file() -> PathBuf {
    state_dir().join("cgroups.json")
}

/// Notes this process's groups, for the nodes that any process starts later.
pub fn record() -> Result<()> {
    let mounts = fs::read_to_string("/proc/mounts")?;
    let mut hierarchies = Vec::new();
    for membership in fs::read_to_string("/proc/self/cgroup")?.lines() {
        let [_, controllers, path] = membership.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        let mount_point = mounts.lines().find_map(|mount| {
            let [_, at, kind, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let has = |controller| options.split(',').any(|option| option == controller);
            let matches = match controllers {
                "" => kind == "cgroup2",
                _ => kind == "cgroup" && controllers.split(',').all(has),
            };
            matches.then_some(at)
        });
        hierarchies.extend(mount_point.map(|at| Hierarchy {
            mount_point: at.into(),
            controllers: controllers.into(),
            parent: format!("{at}{path}").into(),
        }));
    }
    Ok(fs::write(record_file(), serde_json::to_vec(&hierarchies)?)?)
}

pub fn hierarchies() -> Result<Vec<Hierarchy>> {
    Ok(serde_json::from_slice(&fs::read(record_file())?)?)
}

pub fn remove() -> Result<()> {
    for hierarchy in hierarchies().unwrap_or_default() {
        for node in NODES {
            retry("a control group to empty", || {
                remove_tree(&hierarchy.of(node))
            })?;
        }
    }
    Ok(())
}

fn remove_tree(group: &Path) -> Result<()> {
    let Ok(entries) = fs::read_dir(group) else {
        return Ok(());
    };
    for entry in entries.flatten().filter(|entry| entry.path().is_dir()) {
        remove_tree(&entry.path())?;
    }
    fs::remove_dir(group).with_context(|| format!("cannot remove {}", group.display()))
}
