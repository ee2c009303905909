use super::{Reference, Span, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// TLS on the client port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client: Option<ClientTls>,
    /// Mutual TLS between the members. Unset, it is managed wherever clients need TLS or a login,
    /// since the peer port would be a way around those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peer: Option<PeerTls>,
    /// How long a replaced CA stays trusted after the members have new certificates, so that
    /// clients can get theirs. 1h unless set, and at least 10s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_overlap: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.serverSecretRef), has(self.certManager), has(self.managed)].filter(set, set).size() == 1",
     "message": "set exactly one of serverSecretRef, certManager and managed"},
    {"rule": "!has(self.operatorClientSecretRef) || has(self.serverSecretRef)",
     "message": "operatorClientSecretRef goes with serverSecretRef; otherwise use certManager.operatorClientIssuerRef or managed.requireClientCert"},
]))]
pub struct ClientTls {
    /// A Secret with the members' tls.crt, tls.key and ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_secret_ref: Option<Reference>,
    /// A Secret with the operator's tls.crt and tls.key. With it, every client needs a certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator_client_secret_ref: Option<Reference>,
    /// Further CAs to trust, each the entry ca.crt of a Secret unless key names another. With them,
    /// the certificate's own Secret needs no ca.crt. They do not apply to managed certificates.
    #[serde(default, rename = "caSecretRefs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub ca_secret_refs: Vec<super::SecretFile>,
    /// Have cert-manager issue the certificates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cert_manager: Option<ClientIssuers>,
    /// Have the operator issue the certificates, from a CA of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed: Option<ManagedClientTls>,
    /// Further DNS names and IP addresses for the server certificate. Names of Services in other
    /// namespaces are refused.
    #[serde(default, rename = "extraSANs", skip_serializing_if = "is_default")]
    #[schemars(
        length(max = 64),
        inner(length(max = 253), pattern(r"^(\*\.)?[-A-Za-z0-9_:][-A-Za-z0-9_.:]*$"))
    )]
    pub extra_sans: Vec<String>,
}

impl ClientTls {
    pub fn requires_client_cert(&self) -> bool {
        let issuers = self.cert_manager.as_ref();
        self.operator_client_secret_ref.is_some()
            || issuers.is_some_and(|issuers| issuers.operator_client_issuer_ref.is_some())
            || self.managed.as_ref().is_some_and(|m| m.require_client_cert)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientIssuers {
    /// Signs the members' certificate, into the Secret CLUSTER-server-tls.
    pub server_issuer_ref: IssuerReference,
    /// Signs the operator's, into CLUSTER-operator-client-tls. With it, every client needs a
    /// certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator_client_issuer_ref: Option<IssuerReference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedClientTls {
    /// Whether every client needs a certificate.
    #[serde(default = "yes")]
    pub require_client_cert: bool,
    #[serde(flatten)]
    pub lifetimes: Lifetimes,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lifetimes {
    /// How long a certificate lasts: 90d unless set, and at least 30s. It is renewed when a third
    /// is left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub validity: Option<Span>,
    /// How long the CA lasts: 3650d unless set, and at least 1m. It is rotated when a third is left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_validity: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.secretRef), has(self.certManager), has(self.managed), has(self.plaintext) && self.plaintext].filter(set, set).size() == 1",
     "message": "set exactly one of secretRef, certManager, managed and plaintext: true"},
]))]
pub struct PeerTls {
    /// A Secret with tls.crt, tls.key and ca.crt. The certificate serves and dials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<Reference>,
    /// Further CAs to trust, each the entry ca.crt of a Secret unless key names another. With them,
    /// the certificate's own Secret needs no ca.crt. They do not apply to managed certificates.
    #[serde(default, rename = "caSecretRefs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub ca_secret_refs: Vec<super::SecretFile>,
    /// Have cert-manager issue the certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cert_manager: Option<PeerIssuer>,
    /// Have the operator issue the certificate, from a CA that signs nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed: Option<Lifetimes>,
    /// No TLS between the members. Whoever reaches port 2380 can then bypass client TLS and
    /// authentication.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plaintext: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerIssuer {
    /// Signs the certificate, into the Secret CLUSTER-peer-tls.
    pub issuer_ref: IssuerReference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IssuerReference {
    /// The issuer's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Issuer or ClusterIssuer.
    #[serde(default)]
    pub kind: IssuerKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum IssuerKind {
    #[default]
    Issuer,
    ClusterIssuer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// Whether clients must identify themselves as a user of etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enabled: bool,
    /// A Secret whose key `password` is root's password. It may change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub root_credentials_secret_ref: Option<Reference>,
    /// Allow authentication without tls.client. Whoever can read the network then sees the
    /// passwords and the data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_plaintext: bool,
}

/// How one member uses TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberTls {
    /// The Secret that is mounted for the client port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_server_secret_ref: Option<Reference>,
    /// Whether clients need a certificate.
    #[serde(default, rename = "clientMTLS", skip_serializing_if = "is_default")]
    pub client_mtls: bool,
    /// Names the CA bundle that clients are checked against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_trust: Option<String>,
    /// The Secret that is mounted for the peer port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peer_secret_ref: Option<Reference>,
    /// Whether etcd makes its own peer certificate, and checks none.
    #[serde(default, rename = "peerAutoTLS", skip_serializing_if = "is_default")]
    pub peer_auto_tls: bool,
    /// Names the CA bundle that peers are checked against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peer_trust: Option<String>,
    /// While peer TLS is turned on or off: the member can dial with TLS, but listens without.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peer_plaintext: bool,
}

impl MemberTls {
    pub fn client_https(&self) -> bool {
        self.client_server_secret_ref.is_some()
    }

    pub fn peer_https(&self) -> bool {
        self.has_peer_certificate() && !self.peer_plaintext
    }

    pub fn has_peer_certificate(&self) -> bool {
        self.peer_secret_ref.is_some() || self.peer_auto_tls
    }

    #[must_use]
    pub fn with_client_port_of(self, other: &Self) -> Self {
        Self {
            client_server_secret_ref: other.client_server_secret_ref.clone(),
            client_mtls: other.client_mtls,
            client_trust: other.client_trust.clone(),
            ..self
        }
    }

    pub fn client_scheme(&self) -> &'static str {
        if self.client_https() { "https" } else { "http" }
    }

    pub fn peer_scheme(&self) -> &'static str {
        if self.peer_https() { "https" } else { "http" }
    }
}

impl super::EtcdClusterSpec {
    pub fn client_tls(&self) -> Option<&ClientTls> {
        self.tls.as_ref()?.client.as_ref()
    }

    /// The source of peer certificates that the spec names. The controller may add a default.
    pub fn peer_tls(&self) -> Option<&PeerTls> {
        let peer = self.tls.as_ref()?.peer.as_ref();
        peer.filter(|peer| !peer.plaintext)
    }

    /// Whether passwords are meant to travel without TLS.
    pub fn has_plaintext_login(&self) -> bool {
        self.client_tls().is_none() && self.auth.as_ref().is_some_and(|it| it.allow_plaintext)
    }

    /// The Secret with root's password, if authentication is asked for.
    pub fn root_secret(&self) -> Option<&Reference> {
        let auth = self.auth.as_ref().filter(|auth| auth.enabled)?;
        auth.root_credentials_secret_ref.as_ref()
    }
}
