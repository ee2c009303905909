# Every field of the first release's resources, apart from those inside Kubernetes' own types.
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata: {name: managed}
spec:
  replicas: 5
  version: 3.5.30
  storage: {medium: "", size: 8Gi, storageClassName: fast, whenDeleted: Retain}
  options:
    quotaBackendBytes: 2147483648
    autoCompactionMode: periodic
    autoCompactionRetention: 1h
    snapshotCount: 5000
    extraArgs: {max-txn-ops: "512"}
  resources: {limits: {memory: 1Gi}}
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]}}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]
  nodeSelector: {pool: etcd}
  tolerations: [{key: dedicated, operator: Exists}]
  priorityClassName: high
  imagePullSecrets: [{name: registry}]
  additionalMetadata: {labels: {team: shop}, annotations: {owner: shop}}
  clientService: {type: NodePort, annotations: {scope: internal}}
  headlessServiceName: managed-peers
  agents:
    labels: {team: shop}
    annotations: {owner: shop}
    resources: {limits: {memory: 256Mi}}
    nodeSelector: {pool: jobs}
    tolerations: [{key: jobs, operator: Exists}]
    env: [{name: HTTPS_PROXY, value: "http://proxy.example:3128"}]
  backup:
    destination:
      s3:
        endpoint: https://s3.example
        bucket: backups
        key: shop/etcd
        region: eu-1
        forcePathStyle: true
        credentialsSecretRef: {name: s3}
        caSecretRef: {name: s3-ca, key: roots.pem}
        insecureSkipVerify: true
        checksum: sha256
        serverSideEncryption: {algorithm: "aws:kms", kmsKeyID: backups}
    schedule: "30 * * * *"
    timeZone: Europe/Berlin
    retention: {maxCount: 48, maxAge: 30d}
    compression: none
    encryption:
      recipients: [age1fu0kv35gmpep9cy58xkxv3nggw8pafjdnfmm87d44panppj6m38qqge6pl]
      identitySecretRef: {name: age, key: identity.txt}
    continuous: {flushInterval: 2s}
    verifySchedule: "0 4 * * 0"
  tls:
    caOverlap: 2h
    client:
      managed: {requireClientCert: false, validity: 720h, caValidity: 8760h}
      extraSANs: [etcd.shop.example]
      caSecretRefs: [{name: clients, key: roots.pem}]
    peer:
      managed: {validity: 720h, caValidity: 8760h}
      caSecretRefs: [{name: peers, key: roots.pem}]
  auth: {enabled: true, rootCredentialsSecretRef: {name: root}}
  bootstrap:
    restore:
      source:
        gcs: {bucket: backups, key: shop/old/, endpoint: "https://gcs.example"}
        serviceAccountName: backups
      target: {time: "2026-12-25T10:00:00Z"}
      identitySecretRef: {name: age, key: identity.txt}
      bumpRevision: 1000000000
  healing: {replaceAfter: 2m, onQuorumLoss: Recover, quorumLossAfter: 20m}
  maintenance:
    defrag:
      rule: {freeSpaceAbove: 200Mi, quotaUsageAbove: 80%, minReclaim: 32Mi}
      schedule: "0 3 * * *"
      timeZone: Europe/Berlin
    consistencyCheckInterval: 2h
    disconnectClientsAbove: 256Mi
  progressDeadlineSeconds: 900
  suspend: true
status:
  observedGeneration: 7
  readyMembers: 4
  brokenMembers: 1
  authEnabled: true
  leader: managed-1
  clusterID: cdf818194e3a8c32
  clusterToken: shop-managed-7b1d6c0e
  lineage: 7b1d6c0e-3f52-4a8b-9d17-c2e4a5f60839
  selector: etcd-operator.cozystack.io/cluster=managed
  progressDeadline: "2026-12-25T10:15:00Z"
  endpoints: [{member: managed-1, url: "https://managed-1.managed-peers.shop.svc:2379", serving: true}]
  observed:
    replicas: 5
    version: 3.5.30
    storage: {medium: "", size: 8Gi, storageClassName: fast, whenDeleted: Retain}
    options: {quotaBackendBytes: 2147483648}
    additionalMetadata: {labels: {team: shop}}
  backup:
    folder: s3://backups/shop/etcd/
    since: "2026-12-01T00:00:00Z"
    failures: 2
    lastFailure: {time: "2026-12-25T09:30:00Z", message: the store did not answer}
    verifyFailure: {time: "2026-12-20T04:00:00Z", message: the Secret age is missing}
    lastSnapshotTime: "2026-12-25T08:30:00Z"
    lastSnapshotURI: s3://backups/shop/etcd/managed-1798187400.db.age
    lastSnapshotSizeBytes: 20512
    lastSnapshotClusterID: cdf818194e3a8c32
    lastSnapshotFinal: true
    lastVerifiedTime: "2026-12-13T04:00:00Z"
    restorableFrom: "2026-12-01T00:00:00Z"
    restorableTo: "2026-12-25T09:29:00Z"
  conditions: [{type: Ready, status: "False", reason: Suspended, message: spec.suspend is set, observedGeneration: 7, lastTransitionTime: "2026-12-25T10:00:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata: {name: issued}
spec:
  version: 3.4.23
  storage: {medium: Memory, size: 512Mi}
  tls:
    client:
      certManager:
        serverIssuerRef: {name: servers, kind: ClusterIssuer}
        operatorClientIssuerRef: {name: clients, kind: ClusterIssuer}
    peer: {certManager: {issuerRef: {name: peers, kind: ClusterIssuer}}}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdCluster
metadata: {name: supplied}
spec:
  version: 3.5.16
  tls:
    client: {serverSecretRef: {name: server}, operatorClientSecretRef: {name: operator}}
    peer: {secretRef: {name: peer}}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdMember
metadata: {name: managed-1}
spec:
  clusterName: managed
  clusterToken: shop-managed-7b1d6c0e
  version: 3.5.30
  storage: {medium: "", size: 8Gi}
  additionalMetadata: {labels: {team: shop}}
  bootstrap: true
  dormant: true
  replicas: 1
  initialCluster: managed-1=https://managed-1.managed-peers.shop.svc:2380
  restore:
    source: {pvc: {claimName: backups, subPath: shop/nightly.db}}
  tls:
    clientServerSecretRef: {name: managed-active-tls}
    clientMTLS: true
    clientTrust: 0123456789abcdef
    peerSecretRef: {name: managed-active-tls}
    peerTrust: fedcba9876543210
    peerAutoTLS: true
    peerPlaintext: true
status:
  isVoter: true
  memberID: 8e9e05c52164694d
  podName: managed-1
  podUID: 0c6f2f4e-5d0b-4c55-9a53-7f1d3a9be210
  pvcName: data-managed-1
  replicas: 1
  selector: app.kubernetes.io/component=managed-1
  version: 3.5.30
  conditions: [{type: Ready, status: "True", reason: Leader, message: a healthy voter, lastTransitionTime: "2026-12-25T10:00:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdSnapshot
metadata: {name: nightly}
spec:
  clusterRef: {name: managed}
  destination:
    azure: {account: shop, container: backups, key: etcd, endpoint: "https://blob.example", credentialsSecretRef: {name: azure}}
  compression: zstd
  encryption:
    recipients: [age1fu0kv35gmpep9cy58xkxv3nggw8pafjdnfmm87d44panppj6m38qqge6pl]
  final: true
  ttlSecondsAfterFinished: 3600
status:
  phase: Complete
  artifact:
    uri: az://backups/etcd/nightly.db.zst.age
    sizeBytes: 973
    checksum: sha256:bb123ebe507754242d4f759d24ddfe0c297ddab5400b85e92e9e2ebf2d21185b
    clusterID: cdf818194e3a8c32
    revision: 4
    time: "2026-12-25T06:08:45Z"
  conditions: [{type: Ready, status: "True", reason: Complete, message: stored, lastTransitionTime: "2026-12-25T10:00:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdRestore
metadata: {name: rollback}
spec:
  clusterRef: {name: managed}
  clusterID: cdf818194e3a8c32
  force: true
  source:
    gcs: {bucket: backups, key: shop/etcd/, credentialsSecretRef: {name: gcs}}
  target: {revision: 1234}
  timeline: 5f3a9c0d12e4b7a8
  identitySecretRef: {name: age, key: identity.txt}
status:
  phase: Complete
  replacedClusterID: cdf818194e3a8c32
  clusterID: 1c45a069f3a1d796
  source: gs://backups/shop/etcd/nightly.db.zst.age
  restoredRevision: 1234
  revision: 1000005012
  warnings: [one backup could not be read]
  completionTime: "2026-12-25T10:01:00Z"
  conditions: [{type: Ready, status: "True", reason: Complete, message: restored, lastTransitionTime: "2026-12-25T10:01:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdRestore
metadata: {name: from-snapshot}
spec: {clusterRef: {name: managed}, clusterID: cdf818194e3a8c32, snapshotRef: {name: nightly}}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdRestore
metadata: {name: recovery}
spec: {clusterRef: {name: managed}, clusterID: cdf818194e3a8c32, recover: {}}
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdDefrag
metadata: {name: weekly}
spec: {clusterRef: {name: managed}, rule: {all: true}, ttlSecondsAfterFinished: 3600}
status:
  phase: Complete
  startedAt: "2026-12-25T03:00:00Z"
  completedAt: "2026-12-25T03:01:00Z"
  defragmented: 1
  members:
    - {name: managed-1, role: leader, outcome: Defragmented, dbSizeBefore: 4096000, dbSizeAfter: 1024000, reclaimedBytes: 3072000, finishedAt: "2026-12-25T03:01:00Z"}
    - {name: managed-2, role: follower, outcome: Skipped, reason: MemberGone}
  conditions: [{type: Ready, status: "True", reason: Complete, message: defragmented, lastTransitionTime: "2026-12-25T03:01:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdBackupCopy
metadata: {name: move}
spec:
  source: {pvc: {claimName: backups, subPath: shop}}
  target: {pvc: {claimName: offsite, subPath: shop}}
  maxBackups: 10
  maxBackupAge: 7d
  waitForFinalSnapshot: {enabled: true, timeout: 45m}
  agents: {nodeSelector: {pool: jobs}}
status:
  phase: Complete
  copied: 8
  skipped: 2
  newestURI: file:///backups/shop/nightly.db.zst.age
  lastError: the store did not answer
  conditions: [{type: Ready, status: "True", reason: Complete, message: copied, lastTransitionTime: "2026-12-25T10:00:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdUser
metadata: {name: shop}
spec:
  clusterRef: {name: managed}
  secretName: shop-etcd
  permissions: [{prefix: /shop/, access: ReadWrite}, {key: /config, access: Read}]
status:
  secretName: shop-etcd
  conditions: [{type: Ready, status: "True", reason: Provided, message: the user exists, lastTransitionTime: "2026-12-25T10:00:00Z"}]
---
apiVersion: etcd-operator.cozystack.io/v1alpha2
kind: EtcdSite
metadata: {name: east}
spec: {accepted: true, driver: Token, key: 00112233445566778899aabbccddeeff}
status:
  state: Connected
  message: it reports
  omitted: 3
  clusters:
    - {namespace: shop, name: managed, health: Degraded, reason: MembersUnhealthy, ready: 4, replicas: 5, version: 3.5.30, sizeBytes: 1024000, lastBackup: "2026-12-25T08:30:00Z"}
