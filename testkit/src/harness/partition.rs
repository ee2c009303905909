//! A partition between chosen Pods, which leaves their kubelets and all other tests alone.

use anyhow::{Context, Result, ensure};

use super::{Harness, node_of};
use crate::testbed::Node;

/// Heals when it is dropped.
pub struct Partition(Vec<(Node, String, String)>);

impl Harness {
    /// Drops the packets between two groups of Pods, which must have no node in common.
    pub async fn partition(&self, these: &[&str], those: &[&str]) -> Result<Partition> {
        let place = async |name: &str| {
            let pod = self.get("Pod", name).await?;
            let address = pod["status"]["podIP"].as_str().context("no address")?;
            anyhow::Ok((node_of(&pod)?, address.to_owned()))
        };
        let mut partition = Partition(Vec::new());
        for this in these {
            for that in those {
                let ((node, from), (other, to)) = (place(this).await?, place(that).await?);
                ensure!(node != other, "{this} and {that} are both on {node}");
                node.pass_packets(&from, &to, false)?;
                partition.0.push((node, from, to));
            }
        }
        Ok(partition)
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        for (node, from, to) in &self.0 {
            if let Err(error) = node.pass_packets(from, to, true) {
                eprintln!("the partition did not heal: {error:#}");
            }
        }
    }
}
