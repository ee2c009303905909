//! What a member's metrics port tells.
//!
//! That port needs no certificate, login or quorum, and answers while the client port does not
//! yet, after a restart.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use super::{Error, MemberId, Result, http, latency::Latencies};

/// etcd's page is about 150 KiB, and under 1 MiB with `--metrics=extensive`.
pub(super) const PAGE_LIMIT: usize = 8 << 20;
const LINE_LIMIT: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberMetrics {
    pub id: Option<MemberId>,
    /// Such as `3.5.30`.
    pub version: Option<String>,
    /// Such as `3.5`.
    pub cluster_version: Option<String>,
    pub has_leader: bool,
    pub is_leader: bool,
    pub is_learner: bool,
    /// Zero after a restart, until the member applies an entry.
    pub applied_index: u64,
    /// The members to which this one has an active peer connection.
    pub active_peers: BTreeSet<MemberId>,
    pub db_size: u64,
    pub db_size_in_use: u64,
    /// Zero if the history has never been compacted.
    pub compact_revision: Option<i64>,
    pub leader_changes: u64,
    pub latencies: Latencies,
}

/// Reads `http://ADDRESS/metrics`, a line at a time.
pub async fn scrape(address: SocketAddr, timeout: Duration) -> Result<MemberMetrics> {
    tokio::time::timeout(timeout, fetch(address))
        .await
        .unwrap_or_else(|_| Err(Error::Timeout(format!("no answer in {timeout:?}"))))
        .map_err(|error| error.map_message(|why| format!("etcd metrics at {address}: {why}")))
}

async fn fetch(address: SocketAddr) -> Result<MemberMetrics> {
    let mut page = Page::default();
    http::get(&address.to_string(), "/metrics", |data| page.feed(data)).await?;
    page.finish()
}

pub(super) fn parse(text: &[u8]) -> Result<MemberMetrics> {
    let mut page = Page::default();
    page.feed(text)?;
    page.finish()
}

#[derive(Default)]
struct Page {
    member_metrics: MemberMetrics,
    is_etcd: bool,
    line: Vec<u8>,
    size: usize,
}

impl Page {
    fn feed(&mut self, data: &[u8]) -> Result<()> {
        self.size += data.len();
        self.line.extend_from_slice(data);
        let mut pending = std::mem::take(&mut self.line);
        let whole = pending.iter().rposition(|&byte| byte == b'\n');
        let whole = whole.map_or(0, |newline| newline + 1);
        for line in String::from_utf8_lossy(&pending[..whole]).lines() {
            self.sample(line);
        }
        pending.drain(..whole);
        self.line = pending;
        if self.size > PAGE_LIMIT || self.line.len() > LINE_LIMIT {
            return Err(Error::Other("the page is too large to be etcd's".into()));
        }
        Ok(())
    }

    fn sample(&mut self, line: &str) -> Option<()> {
        // Most of the page is buckets, comments and other counters of gRPC.
        let is_read = line.starts_with("etcd_")
            || line.starts_with("process_")
            || line.starts_with("grpc_server_started_total");
        if !is_read || line.contains("_bucket{") {
            return None;
        }
        let (name, rest) = line.split_once('{').or_else(|| line.split_once(' '))?;
        let (labels, value) = rest.rsplit_once(' ').unwrap_or(("", rest));
        let label = |key: &str| {
            let (_, rest) = labels.split_once(key)?;
            Some(rest.strip_prefix("=\"")?.split_once('"')?.0)
        };
        // Large gauges are printed like 1.2345678e+07.
        let value = value.parse::<f64>().ok()?;
        let (number, set) = (value as u64, value >= 1.0);
        let member_metrics = &mut self.member_metrics;
        let peer = label("To").and_then(|id| id.parse().ok());
        member_metrics.latencies.sample(name, peer, value);
        match name.strip_prefix("etcd_")? {
            "server_has_leader" => (member_metrics.has_leader, self.is_etcd) = (set, true),
            "server_is_leader" => member_metrics.is_leader = set,
            "server_is_learner" => member_metrics.is_learner = set,
            "server_id" if set => member_metrics.id = label("server_id")?.parse().ok(),
            "server_version" if set => {
                member_metrics.version = Some(label("server_version")?.into())
            }
            "cluster_version" if set => {
                member_metrics.cluster_version = Some(label("cluster_version")?.into());
            }
            "server_proposals_applied_total" => member_metrics.applied_index = number,
            "server_leader_changes_seen_total" => member_metrics.leader_changes = number,
            "network_active_peers" if set => {
                member_metrics
                    .active_peers
                    .insert(label("Remote")?.parse().ok()?);
            }
            "mvcc_db_total_size_in_bytes" => member_metrics.db_size = number,
            "mvcc_db_total_size_in_use_in_bytes" => member_metrics.db_size_in_use = number,
            "debugging_mvcc_compact_revision" => {
                member_metrics.compact_revision = number.try_into().ok()
            }
            _ => {}
        }
        Some(())
    }

    fn finish(self) -> Result<MemberMetrics> {
        if self.is_etcd {
            Ok(self.member_metrics)
        } else {
            Err(Error::Other("the page holds no etcd metrics".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_page_however_it_is_split() {
        let text = "# HELP etcd_server_is_leader 1\n\
            etcd_cluster_version{cluster_version=\"3.5\"} 1\n\
            etcd_cluster_version{cluster_version=\"3.4\"} 0\n\
            etcd_mvcc_db_total_size_in_bytes 2.147483648e+09\n\
            etcd_network_active_peers{Local=\"a\",Remote=\"b\"} 0\n\
            etcd_network_active_peers{Local=\"a\",Remote=\"ffffffffffffffff\"} 1\n\
            etcd_server_has_leader 1\n";
        let expected = MemberMetrics {
            cluster_version: Some("3.5".into()),
            db_size: 1 << 31,
            active_peers: [MemberId(u64::MAX)].into(),
            has_leader: true,
            ..MemberMetrics::default()
        };
        for size in [1, 7, 4096] {
            let mut page = Page::default();
            for chunk in text.as_bytes().chunks(size) {
                page.feed(chunk).unwrap();
            }
            assert_eq!(page.finish().unwrap(), expected);
        }
    }

    #[test]
    fn refuses_a_foreign_or_endless_page() {
        let mut page = Page::default();
        page.feed(b"go_goroutines 12\n").unwrap();
        assert!(page.finish().is_err());
        assert!(Page::default().feed(&[b'x'; LINE_LIMIT + 1]).is_err());
        assert!(Page::default().feed(&b"x 1\n".repeat(3 << 20)).is_err());
    }
}
