//! When each certificate in use expires, as a metric.

use crate::runtime::{
    active_tls::{ActiveTls, Port},
    gauges::{Metric, Sample},
};

const EXPIRY: Metric = Metric::gauge(
    "etcd_operator_certificate_expiry_timestamp_seconds",
    "When a certificate that the cluster uses expires.",
);

pub fn samples(active_tls: &ActiveTls) -> Vec<Sample> {
    let (client, peer) = (active_tls.client.as_ref(), active_tls.peer.as_ref());
    let operator = client.and_then(|port| port.operator.as_ref());
    let of_ca = |port: &Port| port.trust.expiry_for(&port.leaf);
    let all = [
        ("server", client.map(|port| port.leaf.not_after())),
        ("operator-client", operator.map(|leaf| leaf.not_after())),
        ("peer", peer.map(|port| port.leaf.not_after())),
        ("client-ca", client.and_then(of_ca)),
        ("peer-ca", peer.and_then(of_ca)),
    ];
    let known = all.into_iter().filter_map(|(certificate, expiry)| {
        let seconds = expiry?.as_second() as f64;
        Some(EXPIRY.is(seconds).with("certificate", certificate))
    });
    known.collect()
}
