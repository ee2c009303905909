//! The faults that other tests rely on really happen.

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::harness::{self, Harness};
use testkit::testbed::{Access, BUSYBOX};
use testkit::{TIMEOUT, wait_until};

/// Whether the web server answers, through cluster DNS and its Service.
async fn answers(t: &Harness) -> Result<bool> {
    let dial = tokio::net::TcpStream::connect(format!("web.{}.svc:8080", t.name));
    let dialled = tokio::time::timeout(std::time::Duration::from_secs(2), dial).await;
    Ok(matches!(dialled, Ok(Ok(_))))
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn nodes_fail_and_return_and_volumes_are_reclaimed() {
    harness::test_without_manager(Access::Exclusive, async |t| {
        let claim = json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "expandable",
            "resources": {"requests": {"storage": "1Gi"}},
        });
        t.apply_spec("PersistentVolumeClaim", "web", claim).await?;
        let service = json!({"selector": {"app": "web"}, "ports": [{"port": 8080}]});
        t.apply_spec("Service", "web", service).await?;
        t.apply(&format!(
            "
            apiVersion: v1
            kind: Pod
            metadata: {{name: web, labels: {{app: web}}}}
            spec:
              terminationGracePeriodSeconds: 1
              nodeSelector: {{kubernetes.io/hostname: node1}}
              securityContext:
                {{runAsNonRoot: true, runAsUser: 1, fsGroup: 1, seccompProfile: {{type: RuntimeDefault}}}}
              volumes: [{{name: data, persistentVolumeClaim: {{claimName: web}}}}]
              containers:
                - name: web
                  image: {BUSYBOX}
                  command: [busybox, sh, -c, 'echo boot >> /data/boots; exec busybox httpd -fp 8080']
                  volumeMounts: [{{name: data, mountPath: /data}}]
                  securityContext: {{allowPrivilegeEscalation: false, capabilities: {{drop: [ALL]}}}}
            "
        ))
        .await?;
        wait_until("an answer", TIMEOUT, || answers(t)).await?;
        let (node, folder) = (t.node_of("web").await?, t.claim_folder("web").await?);
        let boots = || std::fs::read_to_string(folder.join("boots"));

        node.cut()?;
        ensure!(!answers(t).await?, "a node that is cut off answers");
        node.reconnect()?;
        wait_until("an answer after the cut", TIMEOUT, || answers(t)).await?;
        assert_eq!(boots()?, "boot\n");

        node.power_off()?;
        ensure!(!answers(t).await?, "a node that is off answers");
        node.power_on()?;
        wait_until("an answer after power-on", TIMEOUT, || answers(t)).await?;
        assert_eq!(boots()?, "boot\nboot\n");

        let grow = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
        t.patch("PersistentVolumeClaim", "web", grow).await?;
        t.wait("PersistentVolumeClaim", "web", |claim| {
            claim["status"]["capacity"]["storage"] == "2Gi"
        })
        .await?;

        t.delete("Pod", "web").await?;
        t.delete("PersistentVolumeClaim", "web").await?;
        wait_until("the files to go", TIMEOUT, async || Ok(!folder.exists())).await
    });
}
