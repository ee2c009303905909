//! Admission policies and webhooks that act in one test's namespace.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::{Harness, MANAGER};
use crate::local::Pki;
use crate::{TIMEOUT, wait_until};

/// What a policy of [`Harness::deny`] tells the manager.
pub const DENIED: &str = "the test's policy forbids this";
const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const WEBHOOK: &str = "MutatingWebhookConfiguration";
/// A dry run with this name shows when the API server has loaded a configuration.
const PROBE: &str = "admission-probe";
const IS_POD: &str = "request.resource.resource == 'pods'";

/// A namespace selector, rules and match conditions.
type Scope = (Value, Value, Value);

/// Serves until it is dropped. After that, the API server admits writes unchanged.
pub struct Webhook {
    _server: JoinSet<()>,
}

impl Harness {
    /// Denies the manager one operation, such as `DELETE`, on a resource, such as `pods`.
    pub async fn deny(&self, operation: &str, resource: &str) -> Result<()> {
        let scope = self.scope(&[operation], &[resource], &self.is_manager());
        let never = json!({"expression": "false", "message": DENIED});
        self.policy(scope, vec![never]).await
    }

    /// Admits anybody's new Pod only if each of these CEL expressions holds.
    pub async fn require_of_pods(&self, expressions: &[&str]) -> Result<()> {
        let probe = json!({"expression": format!("request.name != '{PROBE}'"), "message": DENIED});
        let of_pods = expressions.iter().map(|expression| {
            let of_pod = format!("request.resource.resource != 'pods' || ({expression})");
            json!({"expression": of_pod, "message": format!("{DENIED}: {expression}")})
        });
        let scope = self.scope(&["CREATE"], &["pods"], IS_POD);
        self.policy(scope, of_pods.chain([probe]).collect()).await
    }

    async fn policy(&self, scope: Scope, validations: Vec<Value>) -> Result<()> {
        let (selector, rules, conditions) = scope;
        let policy = json!({
            "matchConstraints": {"namespaceSelector": selector, "resourceRules": rules},
            "matchConditions": conditions,
            "validations": validations,
        });
        self.configure(POLICY, "spec", policy).await?;
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        self.configure(BINDING, "spec", binding).await?;
        self.wait_until_probe_is_denied(POLICY).await
    }

    /// Ends [`Harness::deny`].
    pub async fn allow(&self) -> Result<()> {
        self.delete(BINDING, &self.name).await
    }

    /// Passes each AdmissionRequest of the manager to `review`, which returns a JSON patch.
    pub async fn webhook<F>(
        &self,
        operations: &[&str],
        resources: &[&str],
        review: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Result<Webhook>
    where
        F: Future<Output = Result<Value>> + Send,
    {
        let scope = self.scope(operations, resources, &self.is_manager());
        self.serve(scope, review).await
    }

    /// Passes the spec of anybody's new Pod to `mutate`.
    pub async fn mutate_pods(
        &self,
        mutate: impl Fn(&mut Value) + Send + Sync + 'static,
    ) -> Result<Webhook> {
        let review = move |mut request: Value| {
            let mut spec = request["object"]["spec"].take();
            mutate(&mut spec);
            async move { Ok(json!([{"op": "replace", "path": "/spec", "value": spec}])) }
        };
        self.serve(self.scope(&["CREATE"], &["pods"], IS_POD), review)
            .await
    }

    async fn serve<F>(
        &self,
        (selector, rules, conditions): Scope,
        review: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Result<Webhook>
    where
        F: Future<Output = Result<Value>> + Send,
    {
        let pki = Pki::new()?;
        let identity = pki.loopback("webhook")?;
        let chain = vec![CertificateDer::from_pem_file(&identity.cert)?];
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let tls = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(&identity.key)?)?;
        // The API server shares this process's loopback.
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}/", listener.local_addr()?);
        let (tls, review) = (TlsAcceptor::from(Arc::new(tls)), Arc::new(review));
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, review) = (tls.clone(), review.clone());
                connections.spawn(async move {
                    if let Err(error) = answer(tls, socket, &*review).await {
                        eprintln!("the webhook failed: {error:#}");
                    }
                });
                while connections.try_join_next().is_some() {}
            }
        });

        let ca = BASE64_STANDARD.encode(std::fs::read(pki.ca())?);
        let webhooks = json!([{
            "name": "webhook.testbed.invalid",
            "clientConfig": {"url": url, "caBundle": ca},
            "namespaceSelector": selector,
            "rules": rules,
            "matchConditions": conditions,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
        }]);
        self.configure(WEBHOOK, "webhooks", webhooks).await?;
        self.wait_until_probe_is_denied("admission webhook").await?;
        Ok(Webhook { _server: server })
    }

    fn is_manager(&self) -> String {
        format!(
            "request.userInfo.username == 'system:serviceaccount:{}:{MANAGER}'",
            self.name
        )
    }

    /// The writes of which `condition` holds, and the probe.
    fn scope(&self, operations: &[&str], resources: &[&str], condition: &str) -> Scope {
        let rule = |operations: &[&str], resources: &[&str]| json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": operations, "resources": resources});
        let expression = format!(
            "{condition} || request.resource.resource == 'serviceaccounts' && request.name == '{PROBE}'"
        );
        (
            json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}}),
            json!([
                rule(operations, resources),
                rule(&["CREATE"], &["serviceaccounts"])
            ]),
            json!([{"name": "scope", "expression": expression}]),
        )
    }

    /// Applies a cluster-scoped object that is deleted with the namespace.
    async fn configure(&self, kind: &str, field: &str, content: Value) -> Result<()> {
        let uid = self.get("Namespace", &self.name).await?["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": uid});
        self.apply_json(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": self.name, "ownerReferences": [owner]},
            field: content,
        }))
        .await
    }

    /// `by` is how the API server names the refuser.
    async fn wait_until_probe_is_denied(&self, by: &str) -> Result<()> {
        wait_until("the admission rule to apply", TIMEOUT, || async {
            let probe = ["create", "serviceaccount", PROBE, "--dry-run=server"];
            let refusal = self.kubectl(&probe).await.err();
            let refusal = refusal
                .map(|error| format!("{error:#}"))
                .unwrap_or_default();
            Ok(refusal.contains(DENIED) && refusal.contains(by))
        })
        .await
    }
}

/// Answers one HTTP/1.1 request.
async fn answer<F>(tls: TlsAcceptor, socket: TcpStream, review: &impl Fn(Value) -> F) -> Result<()>
where
    F: Future<Output = Result<Value>>,
{
    let mut stream = BufReader::new(tls.accept(socket).await?);
    let (mut line, mut length) = (String::new(), None);
    while line != "\r\n" {
        line.clear();
        ensure!(
            stream.read_line(&mut line).await? > 0,
            "the request ended early"
        );
        if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = Some(value.trim().parse()?);
        }
    }
    let mut body = vec![0; length.context("the request has no length")?];
    stream.read_exact(&mut body).await?;
    let mut message: Value = serde_json::from_slice(&body)?;
    let request = message["request"].take();
    let uid = request["uid"].clone();
    message["response"] = if request["name"] == PROBE {
        json!({"uid": uid, "allowed": false, "status": {"message": DENIED}})
    } else {
        let patch = BASE64_STANDARD.encode(review(request).await?.to_string());
        json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch})
    };
    let body = message.to_string();
    let reply = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(reply.as_bytes()).await?;
    Ok(stream.shutdown().await?)
}
