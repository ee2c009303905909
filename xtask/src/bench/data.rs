//! An etcd full of objects like a Kubernetes cluster's, generated once for each size and kept.

use std::fmt::Write;

use anyhow::{Context, Result};
use etcd_client::{Txn, TxnOp};
use fastrand::Rng;
use futures::future::try_join_all;

use testkit::local::{Etcd, Identity};
use testkit::tools::{self, Release};

const PUTS_PER_TRANSACTION: usize = 32;
const WRITERS: usize = 8;

/// A running member whose database has at least `gib` GiB. Only read from it: the data is kept.
pub async fn etcd(gib: u64, tls: Option<&Identity>) -> Result<Etcd> {
    let build = tools::etcd(Release::Newest)?;
    let folder = tools::home()
        .join("bench")
        .join(format!("{gib}gib-{}", build.version));
    let done = folder.join("generated");
    let member = || {
        let etcd = Etcd::new(&build)?
            .with_name("bench")
            .with_data_dir(folder.join("data"));
        anyhow::Ok(
            etcd.with_arg(format!("--quota-backend-bytes={}", (gib + 1) << 30))
                .with_arg("--snapshot-count=100"),
        )
    };
    let _lock = tools::lock(&format!("bench-data-{gib}"))?;
    if !done.exists() {
        eprintln!("Generating {gib} GiB in {}", folder.display());
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder)?;
        let mut etcd = member()?.with_arg("--unsafe-no-fsync").started().await?;
        fill(&etcd, gib << 30).await?;
        etcd.stop().await?;
        std::fs::write(done, "")?;
    }
    match tls {
        Some(tls) => member()?.with_tls(tls.clone()).started().await,
        None => member()?.started().await,
    }
}

async fn fill(etcd: &Etcd, size: u64) -> Result<()> {
    let (mut client, mut rng) = (etcd.client().await?, Rng::with_seed(1));
    while (client.status().await?.db_size() as u64) < size {
        let writes = (0..WRITERS).map(|_| {
            let puts: Vec<_> = (0..PUTS_PER_TRANSACTION)
                .map(|_| object(&mut rng))
                .map(|(key, value)| TxnOp::put(key, value, None))
                .collect();
            let mut client = client.kv_client();
            async move { client.txn(Txn::new().and_then(puts)).await }
        });
        try_join_all(writes).await.context("fill etcd")?;
    }
    Ok(())
}

/// Mostly Pods, with Secrets of random text and small Events between them.
pub fn object(rng: &mut Rng) -> (String, String) {
    let (namespace, app) = (
        format!("team-{}", rng.u8(..200)),
        format!("service-{}", rng.u16(..3000)),
    );
    let name = format!(
        "{app}-{:010x}-{:05x}",
        rng.u64(..1 << 40),
        rng.u32(..1 << 20)
    );
    let time = format!(
        "2026-{:02}-{:02}T{:02}:{:02}:{:02}Z",
        rng.u8(1..13),
        rng.u8(1..29),
        rng.u8(..24),
        rng.u8(..60),
        rng.u8(..60)
    );
    let mut value = format!(
        r#"{{"apiVersion":"v1","metadata":{{"name":"{name}","namespace":"{namespace}","uid":"{:032x}","creationTimestamp":"{time}","labels":{{"app.kubernetes.io/name":"{app}","app.kubernetes.io/managed-by":"Helm"}},"ownerReferences":[{{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"{app}","uid":"{:032x}","controller":true}}]}},"#,
        rng.u128(..),
        rng.u128(..)
    );
    let kind = match rng.u8(..10) {
        0 => {
            value += r#""kind":"Secret","type":"kubernetes.io/tls","data":{"tls.key":""#;
            for _ in 0..rng.usize(40..160) {
                let _ = write!(value, "{:032x}", rng.u128(..));
            }
            value += r#""}}"#;
            "secrets"
        }
        1 | 2 => {
            let _ = write!(
                value,
                r#""kind":"Event","reason":"Pulled","message":"Successfully pulled image in {}ms","lastTimestamp":"{time}","count":{}}}"#,
                rng.u16(..),
                rng.u8(..)
            );
            "events"
        }
        _ => {
            value += r#""kind":"Pod","containers":["#;
            (0..rng.usize(2..7)).for_each(|_| container(rng, &app, &time, &mut value));
            value += "]}";
            "pods"
        }
    };
    (format!("/registry/{kind}/{namespace}/{name}"), value)
}

fn container(rng: &mut Rng, app: &str, time: &str, value: &mut String) {
    let _ = write!(
        value,
        r#"{{"name":"{app}","image":"registry.example/{app}:v1.{}.{}","containerID":"containerd://{:032x}{:032x}","state":{{"running":{{"startedAt":"{time}"}}}},"resources":{{"limits":{{"memory":"{}Mi"}},"requests":{{"cpu":"{}m"}}}},"readinessProbe":{{"httpGet":{{"path":"/readyz","port":{},"scheme":"HTTP"}},"timeoutSeconds":1,"periodSeconds":10,"successThreshold":1,"failureThreshold":3}},"volumeMounts":[{{"name":"kube-api-access-{:05x}","readOnly":true,"mountPath":"/var/run/secrets/kubernetes.io/serviceaccount"}}],"terminationMessagePath":"/dev/termination-log","imagePullPolicy":"IfNotPresent","securityContext":{{"capabilities":{{"drop":["ALL"]}},"runAsNonRoot":true,"allowPrivilegeEscalation":false}},"fieldsV1":{{"f:image":{{}},"f:imagePullPolicy":{{}},"f:name":{{}},"f:resources":{{".":{{}},"f:limits":{{".":{{}},"f:memory":{{}}}},"f:requests":{{".":{{}},"f:cpu":{{}}}}}},"f:terminationMessagePath":{{}},"f:terminationMessagePolicy":{{}}}},"env":["#,
        rng.u8(..40),
        rng.u8(..20),
        rng.u128(..),
        rng.u128(..),
        64 << rng.u8(..6),
        rng.u16(1..40) * 50,
        rng.u16(8000..8100),
        rng.u32(..1 << 20),
    );
    for _ in 0..rng.usize(2..12) {
        let peer = rng.u16(..3000);
        let _ = write!(
            value,
            r#"{{"name":"SERVICE_{peer}_URL","value":"http://service-{peer}.team-{}.svc:8080"}},"#,
            peer % 200
        );
    }
    *value += "]},";
}
