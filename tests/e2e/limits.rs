//! Each limit of `docs/limits.md`: the API server takes the last value and refuses the next, and
//! the operator works at the longest names and the largest size.

use anyhow::{Context, Result, bail, ensure};
use kube::api::PostParams;
use serde_json::{Value, json};
use testkit::harness::{self, API_VERSION, Harness};
use testkit::testbed::Access;

use crate::support::{CLUSTER, ids, running};

const SNAPSHOT: &str = "EtcdSnapshot";
const COPY: &str = "EtcdBackupCopy";
const RESTORE: &str = "EtcdRestore";
const DEFRAG: &str = "EtcdDefrag";
const USER: &str = "EtcdUser";

fn text(length: usize) -> Value {
    "x".repeat(length).into()
}

fn map(entries: usize) -> Value {
    Value::from_iter((0..entries).map(|n| (format!("k{n}"), "v")))
}

fn list(item: Value, count: usize) -> Value {
    vec![item; count].into()
}

/// One entry whose key and value have so many characters together.
fn entry(length: usize) -> Value {
    json!({"k": text(length - 1)})
}

/// A valid object with `value` at a path such as `spec.backup.schedule`.
fn object(kind: &str, path: &str, value: Value) -> Value {
    let named = json!({"name": "c"});
    let s3 = json!({"s3": {"bucket": "b", "key": "k", "credentialsSecretRef": named}});
    let spec = match kind {
        CLUSTER => json!({
            "version": "3.5.30",
            "backup": {"destination": s3},
            "tls": {"client": {"managed": {}}},
        }),
        SNAPSHOT => json!({"clusterRef": named, "destination": s3}),
        COPY => json!({"source": {"pvc": {"claimName": "b"}}, "target": s3}),
        "EtcdSite" => json!({"key": "0".repeat(32)}),
        _ => json!({"clusterRef": named}),
    };
    let mut object =
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": named, "spec": spec});
    *path.split('.').fold(&mut object, |at, key| &mut at[key]) = value;
    object
}

/// The refusal must hold `cause`, so that no other rule passes for this one.
async fn judge(
    t: &Harness,
    kind: &str,
    path: &str,
    [last, next]: [Value; 2],
    cause: &str,
) -> Result<()> {
    let (api, mut params) = (t.api(kind)?, PostParams::default());
    params.dry_run = true;
    let create = async |value| {
        let object = serde_json::from_value(object(kind, path, value))?;
        anyhow::Ok(api.create(&params, &object).await)
    };
    (create(last).await?).with_context(|| format!("{kind} {path} at its limit"))?;
    match create(next).await? {
        Err(kube::Error::Api(no)) if no.code == 422 && no.message.contains(cause) => Ok(()),
        other => bail!("{kind} {path} past its limit: {:?}", other.map(drop)),
    }
}

/// A kind, a path, the limit, and what makes a value of a given size.
type Counted = (&'static str, &'static str, usize, fn(usize) -> Value);

#[rustfmt::skip]
const COUNTED: &[Counted] = &[
    (CLUSTER, "metadata.name", 56, text),
    (SNAPSHOT, "metadata.name", 236, text),
    (RESTORE, "metadata.name", 236, text),
    (COPY, "metadata.name", 236, text),
    (DEFRAG, "metadata.name", 253, text),
    (USER, "metadata.name", 64, text),
    ("EtcdSite", "metadata.name", 63, text),
    (CLUSTER, "spec.headlessServiceName", 63, text),
    (CLUSTER, "spec.priorityClassName", 253, text),
    (CLUSTER, "spec.storage.storageClassName", 253, text),
    (CLUSTER, "spec.tls.peer.certManager.issuerRef.name", 253, text),
    (CLUSTER, "spec.tls.peer.secretRef.name", 253, text),
    (USER, "spec.secretName", 253, text),
    (CLUSTER, "spec.replicas", 15, Value::from),
    (CLUSTER, "spec.additionalMetadata.labels", 256, map),
    (CLUSTER, "spec.additionalMetadata.labels.k", 63, text),
    (CLUSTER, "spec.additionalMetadata.labels", 63, |n| json!({"x".repeat(n): "v"})),
    (CLUSTER, "spec.additionalMetadata.annotations", 256, map),
    (CLUSTER, "spec.additionalMetadata.annotations", 245_760, entry),
    (CLUSTER, "spec.clientService.annotations", 245_760, entry),
    (COPY, "spec.agents.labels", 256, map),
    (CLUSTER, "spec.nodeSelector", 32, map),
    (CLUSTER, "spec.agents.nodeSelector", 32, map),
    (CLUSTER, "spec.tolerations", 32, |n| list(json!({"operator": "Exists"}), n)),
    (CLUSTER, "spec.agents.tolerations", 32, |n| list(json!({"operator": "Exists"}), n)),
    (CLUSTER, "spec.imagePullSecrets", 32, |n| list(json!({"name": "a"}), n)),
    (CLUSTER, "spec.topologySpreadConstraints", 32, |n| list(json!({"maxSkew": 1, "topologyKey": "k", "whenUnsatisfiable": "DoNotSchedule"}), n)),
    (CLUSTER, "spec.agents.env", 128, |n| list(json!({"name": "A"}), n)),
    (CLUSTER, "spec.options.extraArgs", 64, map),
    (CLUSTER, "spec.options.extraArgs", 8192, entry),
    (CLUSTER, "spec.options.autoCompactionRetention", 32, |n| "0".repeat(n).into()),
    (CLUSTER, "spec.healing.replaceAfter", 32, |n| format!("1.{}s", "0".repeat(n - 3)).into()),
    (CLUSTER, "spec.tls.client.extraSANs", 64, |n| list(text(1), n)),
    (CLUSTER, "spec.tls.client.extraSANs", 253, |n| list(text(n), 1)),
    (CLUSTER, "spec.tls.client.caSecretRefs", 8, |n| list(json!({"name": "a"}), n)),
    (CLUSTER, "spec.backup.schedule", 256, text),
    (CLUSTER, "spec.backup.timeZone", 64, text),
    (CLUSTER, "spec.maintenance.defrag.schedule", 128, text),
    (CLUSTER, "spec.backup.encryption.recipients", 32, |n| list("age1x".into(), n)),
    (CLUSTER, "spec.backup.destination.s3.bucket", 255, text),
    (CLUSTER, "spec.backup.destination.s3.endpoint", 2048, text),
    (CLUSTER, "spec.backup.destination.s3.key", 768, text),
    (COPY, "spec.target.s3.key", 768, |n| format!("é{}", "x".repeat(n - 2)).into()),
    (SNAPSHOT, "spec.destination.s3.key", 1009, |n| text(n - "c".len())),
    (COPY, "spec.source.pvc.subPath", 255, text),
    (COPY, "spec.source.pvc.subPath", 1024, |n| "x/".repeat(n)[..n].into()),
    (USER, "spec.permissions", 256, |n| list(json!({"key": "k", "access": "Read"}), n)),
    (USER, "spec.permissions", 1024, |n| json!([{"prefix": text(n), "access": "Read"}])),
];

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn admission_takes_each_limit_and_refuses_what_is_past_it() {
    harness::test_without_manager(Access::Shared, async |t| {
        let memory = |size| json!({"medium": "Memory", "size": size});
        let wait = |timeout| json!({"enabled": true, "timeout": timeout});
        let bump = |by: u64| json!({"source": {"pvc": {"claimName": "b", "subPath": "a/"}}, "bumpRevision": by});
        let skew = |by: i64| json!([{"maxSkew": by, "topologyKey": "k", "whenUnsatisfiable": "DoNotSchedule"}]);
        let flush = "spec.backup.continuous.flushInterval";
        #[rustfmt::skip]
        let others = [
            (CLUSTER, "metadata.name", json!(["c0", "0c"]), "starting with a letter"),
            (USER, "metadata.name", json!(["roots", "root"]), "root"),
            ("EtcdSite", "metadata.name", json!(["a-b", "a.b"]), "digits and dashes"),
            (CLUSTER, "spec.replicas", json!([0, -1]), "greater than or equal to 0"),
            (CLUSTER, "spec.version", json!(["3.4.0", "3.3.27"]), "3.4.0 or a later"),
            (CLUSTER, "spec.version", json!(["3.10.0", "4.0.0"]), "3.4.0 or a later"),
            (CLUSTER, "spec.version", json!(["3.5.999999", "3.5.4294967296"]), "should match"),
            (CLUSTER, "spec.storage.size", json!([1, 0]), "above zero"),
            (CLUSTER, "spec.storage", json!([memory("64Mi"), memory("67108863")]), "at least 64Mi"),
            (CLUSTER, "spec.progressDeadlineSeconds", json!([i32::MAX, 1u32 << 31]), "less than or equal"),
            (CLUSTER, "spec.topologySpreadConstraints", json!([skew(i32::MAX.into()), skew(1 << 31)]), "less than or equal"),
            (CLUSTER, "spec.additionalMetadata.labels.k", json!(["a_b", "a b"]), "should match"),
            (CLUSTER, "spec.additionalMetadata.annotations", json!([{"A.b/c": ""}, {"a/b/c": ""}]), "a key is"),
            (CLUSTER, flush, json!(["100ms", "99ms"]), "from 100ms to 24h"),
            (CLUSTER, flush, json!(["24h", "24h1s"]), "from 100ms to 24h"),
            (CLUSTER, flush, json!(["1d", "1d1s"]), "from 100ms to 24h"),
            (CLUSTER, "spec.backup.retention.maxAge", json!(["1s", "0s"]), "above zero"),
            (COPY, "spec.maxBackupAge", json!(["1s", "0d"]), "above zero"),
            (COPY, "spec.waitForFinalSnapshot", json!([wait("1s"), wait("0m0s")]), "above zero"),
            (CLUSTER, "spec.bootstrap.restore", json!([bump(10u64.pow(15)), bump(10u64.pow(15) + 1)]), "less than or equal"),
            (RESTORE, "spec.target.time", json!(["9998-12-31T23:59:59Z", "9999-01-01T00:00:00Z"]), "before the year"),
        ];
        let mut outcomes = Vec::new();
        for (kind, path, pair, cause) in others {
            outcomes.push(judge(t, kind, path, serde_json::from_value(pair)?, cause).await);
        }
        for &(kind, path, limit, make) in COUNTED {
            let pair = [make(limit), make(limit + 1)];
            outcomes.push(judge(t, kind, path, pair, &limit.to_string()).await);
        }
        let failures = Vec::from_iter(outcomes.iter().filter_map(|it| it.as_ref().err()));
        ensure!(failures.is_empty(), "{failures:#?}");
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_longest_names_and_keys_work() {
    harness::test(async |t| {
        let (cluster, task) = ("c".repeat(56), "t".repeat(236));
        // MinIO keeps objects as files, so it takes no part of a key over 255 bytes.
        let rest = &format!("{}/", "k".repeat(199)).repeat(4)[..768 - t.name.len() - 1];
        let folder = t.s3_location(rest);
        let spec = json!({
            "replicas": 1,
            "headlessServiceName": text(63),
            "additionalMetadata": {"labels": map(256), "annotations": entry(245_760)},
            "backup": {"destination": folder, "continuous": {}, "schedule": "@weekly"},
        });
        t.create_cluster(&cluster, spec).await?;
        t.wait_ready(CLUSTER, &cluster).await?;
        let healthy = ("BackupHealthy", "True");
        t.wait_condition(CLUSTER, &cluster, healthy).await?;
        let mut client = t.etcd(&cluster).client().await?;
        client.put("key", "before", None).await?;

        let size = json!({"requests": {"storage": "1Gi"}});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
        t.apply_spec("PersistentVolumeClaim", "b", claim).await?;
        let volume = json!({"pvc": {"claimName": "b", "subPath": text(255)}});
        let run = async |kind, name: &str, spec| {
            t.apply_spec(kind, name, spec).await?;
            t.wait_ready(kind, name).await
        };
        let of = json!({"name": cluster});
        run(USER, &"u".repeat(64), json!({"clusterRef": of})).await?;
        let all = json!({"clusterRef": of, "rule": {"all": true}});
        run(DEFRAG, &"d".repeat(253), all).await?;
        run(SNAPSHOT, &task, json!({"clusterRef": of})).await?;
        run(COPY, &task, json!({"source": folder, "target": volume})).await?;
        client.put("key", "after", None).await?;
        let back = json!({"clusterRef": of, "snapshotRef": {"name": task}});
        run(RESTORE, &task, back).await?;

        t.wait_ready(CLUSTER, &cluster).await?;
        let got = t.etcd(&cluster).client().await?.get("key", None).await?;
        ensure!(got.kvs()[0].value() == b"before");
        let events = t.list("Event", "").await?;
        let told = |event: &Value| event["involvedObject"]["name"] == task;
        ensure!(events.iter().any(told), "the longest name has no Event");
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_most_members_form_with_the_largest_settings() {
    harness::test(async |t| {
        let key = format!("{}/{}", vec!["d".repeat(62); 4].join("."), "k".repeat(63));
        let spec = json!({
            "replicas": 15,
            "tls": null,
            "resources": {"requests": {"cpu": "10m"}},
            "tolerations": list(json!({"key": key, "value": text(63)}), 32),
            "options": {"extraArgs": {"cors": format!("http://{}:80", "x".repeat(8192 - 14))}},
        });
        let writer = running(t, spec).await?;
        ensure!(ids(t).await?.len() == 15);
        writer.finish().await.map(drop)
    });
}
