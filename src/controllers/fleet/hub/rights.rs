//! What an admitted site may do on the hub.

use anyhow::Error;
use k8s_openapi::api::{
    coordination::v1::Lease,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::Client;
use serde_json::{Value, json};

use super::owned::{Owned, Wanted};
use crate::{api::EtcdSite, controllers::fleet::request, runtime::Queue};

const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Rights {
    cluster_roles: Owned<ClusterRole>,
    cluster_bindings: Owned<ClusterRoleBinding>,
    roles: Owned<Role>,
    bindings: Owned<RoleBinding>,
    pub leases: Owned<Lease>,
    lease_seconds: i32,
}

impl Rights {
    pub fn start(client: &Client, queue: &Queue, lease_seconds: i32) -> Self {
        Self {
            cluster_roles: Owned::cluster_wide(client, queue),
            cluster_bindings: Owned::cluster_wide(client, queue),
            roles: Owned::in_fleet_namespace(client, queue),
            bindings: Owned::in_fleet_namespace(client, queue),
            leases: Owned::in_fleet_namespace(client, queue),
            lease_seconds,
        }
    }

    pub async fn synced(&self) {
        self.cluster_roles.cache.synced().await;
        self.cluster_bindings.cache.synced().await;
        self.roles.cache.synced().await;
        self.bindings.cache.synced().await;
        self.leases.cache.synced().await;
    }

    /// Grants the rights to `admitted`, or takes them away. No failure stops the other steps.
    pub async fn sync(&self, name: &str, admitted: Option<&EtcdSite>) -> Vec<Error> {
        let role = format!("etcd-site:{name}");
        let wanted = |name: &str, body: Value| {
            let name = name.to_owned();
            admitted.map(|site| Wanted { site, name, body })
        };
        let own = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": verbs});
        let binding = |kind: &str| {
            let user = admitted.map(request::user);
            let body = json!({
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
                "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
            });
            wanted(&role, body)
        };
        let everywhere = json!({"rules": [
            own("etcd-operator.cozystack.io", "etcdsites", &["get"]),
            own("etcd-operator.cozystack.io", "etcdsites/status", &["patch"]),
            // To renew its credential. Asking grants nothing.
            {"apiGroups": ["certificates.k8s.io"], "resources": ["certificatesigningrequests"], "verbs": ["create", "get"]},
        ]});
        let here = json!({"rules": [own("coordination.k8s.io", "leases", &["get", "patch"])]});
        let lease = json!({"spec": {"leaseDurationSeconds": self.lease_seconds}});
        let outcomes = [
            self.cluster_roles
                .sync(name, wanted(&role, everywhere))
                .await,
            self.cluster_bindings
                .sync(name, binding("ClusterRole"))
                .await,
            self.roles.sync(name, wanted(&role, here)).await,
            self.bindings.sync(name, binding("Role")).await,
            self.leases.sync(name, wanted(name, lease)).await,
        ];
        outcomes.into_iter().filter_map(Result::err).collect()
    }
}
