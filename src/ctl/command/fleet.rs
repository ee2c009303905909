//! `fleet`: every cluster of every site, as a hub knows them.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{ClusterHealth, ClusterReport, EtcdSite, SiteState},
    controllers::fleet::{self, view},
    ctl::{
        client::Kube,
        objects::{Meta, kind, readable},
        options::Options,
        term::{self, BAD, GOOD, PLAIN, Table, WARN, paint, units},
    },
};

/// A cluster, or a site that reports none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    site: String,
    site_state: SiteState,
    #[serde(flatten)]
    cluster: Option<ClusterReport>,
}

pub async fn list(options: &Options) -> Result<()> {
    let kube = Kube::connect(options).await?;
    let sites = kube.within("").list_raw(&kind::<EtcdSite>(), "").await?;
    if sites.is_empty() {
        term::info("No site has registered here; --context must name the hub.");
        return match options.output {
            Some(_) => term::show(options, &json!({"items": []}), ""),
            None => Ok(()),
        };
    }

    let leases = kube.within(fleet::NAMESPACE).list::<Lease>("").await?;
    let (now, mut rows) = (Timestamp::now(), Vec::new());
    for site in readable::<EtcdSite>(&sites) {
        let name = site.name();
        let lease = leases.iter().find(|lease| lease.name() == name);
        let state = view::state(&site, lease.map(|lease| &lease.typed), now);
        let mut clusters = Vec::from_iter(view::clusters(&site, state).into_iter().map(Some));
        if clusters.is_empty() {
            clusters.push(None);
        }
        rows.extend(clusters.into_iter().map(|cluster| Row {
            site: name.into(),
            site_state: state,
            cluster,
        }));
        if let Some(omitted @ 1..) = site.status.as_ref().map(|it| it.omitted) {
            term::warn(&format!(
                "{name} left its {omitted} healthiest clusters out of its report"
            ));
        }
    }
    rows.sort_by_cached_key(Row::rank);
    let mut table =
        Table::new("SITE, NAMESPACE, NAME, HEALTH, READY, VERSION, SIZE, BACKUP, REASON");
    rows.iter().for_each(|row| table.row(row.cells(now)));
    term::show(options, &json!({"items": rows}), table)
}

impl Row {
    fn rank(&self) -> (ClusterHealth, Option<Timestamp>) {
        match (&self.cluster, self.site_state) {
            (Some(cluster), _) => cluster.rank(),
            (None, SiteState::Connected) => (ClusterHealth::Healthy, Some(Timestamp::MAX)),
            (None, _) => (ClusterHealth::Unknown, None),
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let health = self.rank().0;
        let style = match health {
            ClusterHealth::Unavailable | ClusterHealth::Unknown => BAD,
            ClusterHealth::Healthy => GOOD,
            _ => WARN,
        };
        let mut cells = vec![String::new(); 9];
        cells[8] = view::reason(self.site_state).into();
        if let Some(cluster) = &self.cluster {
            let size = cluster
                .size_bytes
                .map(|bytes| units::decimal_size(bytes.unsigned_abs()));
            cells = vec![
                String::new(),
                paint(PLAIN, &cluster.namespace),
                paint(PLAIN, &cluster.name),
                String::new(),
                format!("{}/{}", cluster.ready, cluster.replicas),
                paint(PLAIN, &cluster.version),
                size.unwrap_or_default(),
                (cluster.backup_time()).map_or("never".into(), |time| units::age(time, now)),
                paint(PLAIN, &cluster.reason),
            ];
        }
        (cells[0], cells[3]) = (self.site.clone(), paint(style, format!("{health:?}")));
        cells
    }
}
