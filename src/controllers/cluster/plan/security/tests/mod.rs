mod auth;
mod peers;
mod rotation;
mod tls_migration;
mod users;

use crate::{
    api::EtcdCluster,
    pki::{Bundle, Leaf},
    runtime::{active_tls::Port, secrets::data},
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use testkit::local::{Issued, Order};

fn cluster(tls: Value) -> EtcdCluster {
    let spec = json!({"version": "3.5.30", "tls": tls});
    let object = json!({"metadata": {"name": "c", "namespace": "n"}, "spec": spec});
    serde_json::from_value(object).unwrap()
}

pub fn secret(name: &str, values: &[(&str, &str)]) -> Secret {
    let mut secret = Secret {
        data: Some(data(values.iter().map(|(k, v)| (*k, (*v).to_owned())))),
        ..Secret::default()
    };
    secret.metadata.name = Some(name.into());
    secret
}

pub fn member() -> Order {
    Order::new("member", &["*.c.n.svc"])
}

fn port(issued: &Issued) -> Port {
    Port {
        trust: Bundle::parse(issued.ca.as_bytes()).unwrap(),
        leaf: Leaf::parse(issued.cert.as_bytes(), issued.key.as_bytes()).unwrap(),
        operator: None,
        retiring_since: None,
    }
}
