//! Labels, annotations, ports and derived names. Users' scripts depend on these.

pub const PREFIX: &str = "etcd-operator.cozystack.io/";
pub const MANAGER: &str = "etcd-operator";

pub const RESTORE_CONTAINER: &str = "restore";
pub const TOOLS_CONTAINER: &str = "install-tools";
pub const INSTALL_CHECK_CONTAINER: &str = "install-check";
pub const CHECK_IMAGE_CONTAINER: &str = "check-image";
/// The operator's init containers, among any of a user or a webhook.
pub const INIT_CONTAINERS: [&str; 4] = [
    INSTALL_CHECK_CONTAINER,
    CHECK_IMAGE_CONTAINER,
    TOOLS_CONTAINER,
    RESTORE_CONTAINER,
];

pub const CLUSTER_LABEL: &str = "etcd-operator.cozystack.io/cluster";
pub const MEMBER_LABEL: &str = "app.kubernetes.io/component";
pub const APP_LABEL: &str = "app.kubernetes.io/name";
pub const ROLE_LABEL: &str = "etcd-operator.cozystack.io/role";
pub const VOTER: &str = "voter";
/// On the Pods that the client Service selects. Its value is the timeline.
pub const SERVING_LABEL: &str = "etcd-operator.cozystack.io/serving";
/// On a volume: the timeline whose data it holds.
pub const TIMELINE_LABEL: &str = "etcd-operator.cozystack.io/timeline";
/// On a volume or Pod that is no member's and must not become one. Its value says why it is there.
pub const RETAINED_LABEL: &str = "etcd-operator.cozystack.io/kept";
/// On what works for one of `spec.backup.mirrors`: its name.
pub const MIRROR_LABEL: &str = "etcd-operator.cozystack.io/mirror";
/// On an EtcdCluster: a number, of which the lower gets a change first.
pub const ROLLOUT_ORDER_LABEL: &str = "etcd-operator.cozystack.io/rollout-order";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// On an agent's Job and Pod: the `Kind/name` of the object that it works for.
pub const TASK_ANNOTATION: &str = "etcd-operator.cozystack.io/task";
/// On an EtcdCluster: its own UID once it has formed. A copied manifest does not inherit that.
pub const INITIALIZED_ANNOTATION: &str = "etcd-operator.cozystack.io/born";
/// On a request that runs once: `NAME@UID`, from when the operator first saw it.
pub const SEEN_ANNOTATION: &str = "etcd-operator.cozystack.io/seen";
/// On an EtcdCluster: a new value restarts the members, one at a time.
pub const RESTART_ANNOTATION: &str = "etcd-operator.cozystack.io/restart";
/// On an EtcdCluster: its `status.rollout.since`, to start those changes at once.
pub const ROLLOUT_NOW_ANNOTATION: &str = "etcd-operator.cozystack.io/rollout-now";
/// On an EtcdCluster: its `status.rollout.halt.since`, to let other clusters have those changes.
pub const ROLLOUT_RESUME_ANNOTATION: &str = "etcd-operator.cozystack.io/rollout-resume";
/// On an EtcdCluster that got a NetworkPolicy by default when it was new, and so keeps one.
pub const NETWORK_POLICY_ANNOTATION: &str = "etcd-operator.cozystack.io/network-policy";
/// On a Pod: the hash of the settings that it was made from.
pub const TEMPLATE_ANNOTATION: &str = "etcd-operator.cozystack.io/template";
/// Changed to make the kubelet retry a Pod's waiting container, or Kubernetes resync a Service's Pods.
pub const TOUCH_ANNOTATION: &str = "etcd-operator.cozystack.io/released-at";
/// On a Pod: how its member uses TLS, as an EtcdMember's `spec.tls`.
pub const TLS_ANNOTATION: &str = "etcd-operator.cozystack.io/tls";
/// On a Pod: changed to make the kubelet fetch renewed certificates at once.
pub const CERTIFICATES_ANNOTATION: &str = "etcd-operator.cozystack.io/certificates";
/// On an EtcdCluster: each new value rotates the operator's CAs.
pub const ROTATE_CA_ANNOTATION: &str = "etcd-operator.cozystack.io/rotate-ca";
/// On an EtcdCluster without `tls.peer`: "true" has etcd make its own peer certificates.
pub const PEER_AUTO_TLS_ANNOTATION: &str = "etcd-operator.cozystack.io/peer-auto-tls";
/// On a volume, or an adopted Pod that has none: `http` or `https`, as in its member's peer URL.
pub const PEER_SCHEME_ANNOTATION: &str = "etcd-operator.cozystack.io/peer-scheme";
/// On a Pod that has the init container of a restore.
pub const RESTORING_ANNOTATION: &str = "etcd-operator.cozystack.io/restoring";
/// On a volume of a cluster whose unset quota follows the volume's size.
pub const DEFAULT_QUOTA_ANNOTATION: &str = "etcd-operator.cozystack.io/default-quota";
/// On a volume of a cluster that runs under the IDs which OpenShift assigns to its namespace.
pub const ASSIGNED_IDS_ANNOTATION: &str = "etcd-operator.cozystack.io/assigned-ids";
/// On a volume: where its data was restored from, as JSON.
pub const ANCESTRY_ANNOTATION: &str = "etcd-operator.cozystack.io/ancestry";
/// On a volume: the names of the latest EtcdRestores that its cluster has carried out.
pub const RESTORES_ANNOTATION: &str = "etcd-operator.cozystack.io/restores";
/// On an EtcdCluster: the latest EtcdKeyRestores that it has carried out, as JSON.
pub const KEY_RESTORES_ANNOTATION: &str = "etcd-operator.cozystack.io/key-restores";
/// On a volume: the lineage of its data.
pub const LINEAGE_ANNOTATION: &str = "etcd-operator.cozystack.io/lineage";
/// On a volume: a hash of the `bootstrap.restore` that its cluster started from.
pub const RESTORED_ANNOTATION: &str = "etcd-operator.cozystack.io/restored-from";
/// On a volume: the etcd version that last ran on it.
pub const VERSION_ANNOTATION: &str = "etcd-operator.cozystack.io/etcd-version";
/// On a volume: the size in bytes to which its storage class refused to grow it.
pub const CANNOT_GROW_ANNOTATION: &str = "etcd-operator.cozystack.io/cannot-grow-to";
/// The label and annotation keys that came from the spec, so that dropped ones can be removed.
pub const APPLIED_ANNOTATION: &str = "etcd-operator.cozystack.io/applied-metadata";
/// On an EtcdSnapshot that the operator made: why.
pub const CAUSE_ANNOTATION: &str = "etcd-operator.cozystack.io/cause";
/// On the same: when it fell due.
pub const DUE_ANNOTATION: &str = "etcd-operator.cozystack.io/due";
/// On the same, and on an agent's Job: the generation that the cluster had.
pub const GENERATION_ANNOTATION: &str = "etcd-operator.cozystack.io/cluster-generation";
/// On an EtcdCluster that is to refuse writes: `SNAPSHOT@UID`. A person removes it.
pub const FROZEN_ANNOTATION: &str = "etcd-operator.cozystack.io/frozen-by";
/// On an EtcdCluster that is to become a standby: it takes its snapshot, and goes on taking writes.
pub const HOLD_DEMOTION_ANNOTATION: &str = "etcd-operator.cozystack.io/hold-demotion";
/// On an EtcdCluster: its `status.clusterID`, to let `forcePromotion` work twice in a row.
pub const CONFIRM_FAILOVER_ANNOTATION: &str = "etcd-operator.cozystack.io/confirm-failover";
/// On a standby's Pod: the order to promote.
pub const PROMOTION_ANNOTATION: &str = "etcd-operator.cozystack.io/promotion";
/// On an agent's Pod: the versions of its Secrets when the agent last failed or was made.
pub const KEYS_ANNOTATION: &str = "etcd-operator.cozystack.io/secret-versions";
/// The cause of the EtcdSnapshots that come before a demotion.
pub const SWITCHOVER: &str = "switchover";
/// On an EtcdCluster, by a person: the version to move to without a snapshot first.
pub const SKIP_BACKUP_ANNOTATION: &str = "etcd-operator.cozystack.io/skip-backup-for-version";

/// On an EtcdCluster while `kubectl etcd adopt` transfers its objects. The operator waits.
pub const ADOPTING_ANNOTATION: &str = "etcd-operator.cozystack.io/adopting";
/// On a Service that clients used before an adoption. Only its selector is the operator's.
pub const ADOPTED_ANNOTATION: &str = "etcd-operator.cozystack.io/adopted";
/// These four are on a volume that was taken over. See [`Origin`](super::Origin).
pub const CLAIM_ANNOTATION: &str = "etcd-operator.cozystack.io/claim-name";
pub const HEADLESS_ANNOTATION: &str = "etcd-operator.cozystack.io/headless-service-name";
pub const SUB_PATH_ANNOTATION: &str = "etcd-operator.cozystack.io/data-dir-subpath";
pub const USER_ANNOTATION: &str = "etcd-operator.cozystack.io/run-as-user";

pub const CONTAINER: &str = "etcd";
pub const DATA_VOLUME: &str = "data";
pub const DATA_DIR: &str = "/var/lib/etcd";
pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
pub const METRICS_PORT: u16 = 2381;
/// The user and group of every container, unless the namespace assigns others.
pub const USER_ID: i64 = 65532;

pub fn member(cluster: &str, ordinal: u32) -> String {
    format!("{cluster}-{ordinal}")
}

pub fn ordinal(cluster: &str, member: &str) -> Option<u32> {
    let suffix = member.strip_prefix(cluster)?.strip_prefix('-')?;
    suffix.parse().ok()
}

pub fn claim(member: &str) -> String {
    format!("data-{member}")
}

pub fn client_service(cluster: &str) -> String {
    format!("{cluster}-client")
}

pub fn network_policy(cluster: &str) -> String {
    format!("{cluster}-ingress")
}

pub fn state_config_map(cluster: &str) -> String {
    format!("{cluster}-roster")
}

/// The Secret with the certificates and the password in use, which members and agents mount.
pub fn active_tls(cluster: &str) -> String {
    format!("{cluster}-active-tls")
}

pub fn ca(cluster: &str) -> String {
    format!("{cluster}-ca")
}

/// From which the Secret of the CAs is made again if it is deleted.
pub fn ca_copy(cluster: &str) -> String {
    format!("{cluster}-ca-copy")
}

/// In place of [`ca`], where only the peers need a CA and the user has a Secret of that name.
pub fn peer_ca(cluster: &str) -> String {
    format!("{cluster}-peer-ca")
}

pub fn server_tls(cluster: &str) -> String {
    format!("{cluster}-server-tls")
}

pub fn peer_tls(cluster: &str) -> String {
    format!("{cluster}-peer-tls")
}

pub fn operator_tls(cluster: &str) -> String {
    format!("{cluster}-operator-client-tls")
}

pub fn member_host(member: &str, service: &str, namespace: &str) -> String {
    format!("{member}.{service}.{namespace}.svc")
}
