//! A partition between chosen Pods, which leaves their kubelets and all other tests alone.

use anyhow::{Context, Result, ensure};

use super::{Harness, node_of};
use crate::testbed::Node;

/// Heals when it is dropped.
#[derive(Default)]
pub struct Partition(Vec<(Node, String)>);

impl Harness {
    /// Drops the packets between two groups of Pods, which must have no node in common.
    pub async fn partition(&self, these: &[&str], those: &[&str]) -> Result<Partition> {
        let mut partition = Partition::default();
        for this in these {
            for that in those {
                let ((node, from), (other, to)) =
                    (self.place(this).await?, self.place(that).await?);
                ensure!(node != other, "{this} and {that} are both on {node}");
                partition.block(node, format!("from {from} to {to}"))?;
            }
        }
        Ok(partition)
    }

    /// Drops what a Pod sends to one TCP port of any address, as a NetworkPolicy would.
    pub async fn block_port(&self, pod: &str, port: u16) -> Result<Partition> {
        let (node, from) = self.place(pod).await?;
        let mut partition = Partition::default();
        partition.block(node, format!("from {from} ipproto 6 dport {port}"))?;
        Ok(partition)
    }

    async fn place(&self, pod: &str) -> Result<(Node, String)> {
        let pod = self.get("Pod", pod).await?;
        let address = pod["status"]["podIP"].as_str().context("no address")?;
        Ok((node_of(&pod)?, address.to_owned()))
    }
}

impl Partition {
    fn block(&mut self, node: Node, selector: String) -> Result<()> {
        node.pass_packets(&selector, false)?;
        self.0.push((node, selector));
        Ok(())
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        for (node, selector) in &self.0 {
            if let Err(error) = node.pass_packets(selector, true) {
                eprintln!("the partition did not heal: {error:#}");
            }
        }
    }
}
