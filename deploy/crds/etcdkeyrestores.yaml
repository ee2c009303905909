apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdkeyrestores.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdKeyRestore
    plural: etcdkeyrestores
    singular: etcdkeyrestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.created
      name: Created
      type: integer
    - jsonPath: .status.changed
      name: Changed
      type: integer
    - jsonPath: .status.deleted
      name: Deleted
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: Writes a prefix, chosen keys or a Kubernetes namespace from a backup back into a running EtcdCluster, once. Deleting it stops it, and undoes nothing.
        properties:
          spec:
            description: Which keys to write back, and from what. It cannot change.
            properties:
              asOfRevision:
                description: |-
                  The cluster's revision that you looked at. No key that was written since is changed, but
                  for Leases and keys with a lease. Only a dry run can do without it.
                format: int64
                minimum: 1.0
                nullable: true
                type: integer
              clusterRef:
                description: The cluster to write to.
                properties:
                  name:
                    default: ''
                    description: The object's name.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              dryRun:
                description: Write nothing, and report in the status what would be done.
                type: boolean
              identitySecretRef:
                description: |-
                  A Secret whose entry `identity` decrypts the backup. Unless set, the one of the cluster's
                  spec.backup.encryption.
                nullable: true
                properties:
                  key:
                    description: The entry, if it is not the usual one.
                    maxLength: 253
                    nullable: true
                    pattern: ^[-._a-zA-Z0-9]+$
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              mode:
                description: |-
                  Missing, the default, only creates what is gone. Replace also changes and deletes, until
                  the keys are as they were.
                enum:
                - Missing
                - Replace
                type: string
              select:
                description: The keys. No other is touched.
                properties:
                  etcdPrefix:
                    description: That kube-apiserver's --etcd-prefix; `/registry` unless set.
                    maxLength: 512
                    minLength: 1
                    nullable: true
                    type: string
                  include:
                    description: Which of the namespace's Pods, Events and Leases come back too; none unless set.
                    items:
                      enum:
                      - Pods
                      - Events
                      - Leases
                      type: string
                    maxItems: 3
                    type: array
                  keys:
                    description: These very keys.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 200
                    minItems: 1
                    type: array
                  namespace:
                    description: This namespace of the Kubernetes that the cluster stores, with its objects.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  prefix:
                    description: Every key that starts with this, such as `/tenant-a/`.
                    maxLength: 512
                    minLength: 1
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of prefix, keys and namespace
                  rule: '[has(self.prefix), has(self.keys), has(self.__namespace__)].exists_one(given, given)'
                - message: etcdPrefix and include go with namespace
                  rule: has(self.__namespace__) || !(has(self.etcdPrefix) || has(self.include))
              skipBackup:
                description: Begin although no backup holds the present state, so that it cannot be undone.
                type: boolean
              skipOrphans:
                description: Leave out the Kubernetes objects whose owners are gone, in place of failing.
                type: boolean
              snapshotRef:
                description: An EtcdSnapshot to read, in place of source.
                nullable: true
                properties:
                  name:
                    default: ''
                    description: The object's name.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              source:
                description: One snapshot or, ending in `/`, a backup folder. Unless set, the cluster's own folder.
                nullable: true
                properties:
                  azure:
                    description: A container of Azure Blob Storage.
                    nullable: true
                    properties:
                      account:
                        description: The storage account.
                        maxLength: 63
                        minLength: 1
                        type: string
                      container:
                        description: The container, which must exist.
                        maxLength: 63
                        minLength: 1
                        type: string
                      credentialsSecretRef:
                        description: A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
                        nullable: true
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      endpoint:
                        description: The account's URL; in Azure's public cloud unless set.
                        maxLength: 2048
                        type: string
                      key:
                        description: For a backup, the folder. For a restore, one blob or, ending in `/`, a folder.
                        maxLength: 1024
                        type: string
                    required:
                    - account
                    - container
                    type: object
                  gcs:
                    description: A bucket of Google Cloud Storage.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket, which must exist.
                        maxLength: 255
                        minLength: 1
                        type: string
                      credentialsSecretRef:
                        description: A Secret with GCS_SERVICE_ACCOUNT_KEY, the JSON key.
                        nullable: true
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      endpoint:
                        description: The service's URL; Google's unless set.
                        maxLength: 2048
                        type: string
                      key:
                        description: For a backup, the folder. For a restore, one object or, ending in `/`, a folder.
                        maxLength: 1024
                        type: string
                    required:
                    - bucket
                    type: object
                  pvc:
                    description: A volume in the same namespace.
                    nullable: true
                    properties:
                      claimName:
                        description: The PersistentVolumeClaim.
                        maxLength: 253
                        minLength: 1
                        type: string
                      subPath:
                        description: For a backup, the folder. For a restore, one file or, ending in `/`, a folder.
                        maxLength: 1024
                        type: string
                    required:
                    - claimName
                    type: object
                    x-kubernetes-validations:
                    - message: a name in subPath can have at most 255 characters
                      rule: '!has(self.subPath) || !self.subPath.matches(''[^/]{256}'')'
                  s3:
                    description: A bucket of S3, or of a store with its API.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket, which must exist.
                        maxLength: 255
                        minLength: 1
                        type: string
                      caSecretRef:
                        description: A Secret whose ca.crt is trusted for the endpoint.
                        nullable: true
                        properties:
                          key:
                            description: The entry, if it is not the usual one.
                            maxLength: 253
                            nullable: true
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      checksum:
                        description: Whether uploads carry a checksum header. Unless set, once the store has demanded one.
                        enum:
                        - auto
                        - sha256
                        - none
                        type: string
                      credentialsSecretRef:
                        description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
                        nullable: true
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      endpoint:
                        description: The store's URL; AWS unless set.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      forcePathStyle:
                        description: Put the bucket in the path, not in the host name, as MinIO and Ceph usually need.
                        type: boolean
                      insecureSkipVerify:
                        description: Accept any certificate from the endpoint.
                        type: boolean
                      key:
                        description: For a backup, the folder. For a restore, one object or, ending in `/`, a folder.
                        maxLength: 1024
                        type: string
                      region:
                        description: The region that requests are signed for.
                        maxLength: 255
                        type: string
                      serverSideEncryption:
                        description: Have the store encrypt what it receives.
                        nullable: true
                        properties:
                          algorithm:
                            description: AES256 or aws:kms.
                            enum:
                            - AES256
                            - aws:kms
                            type: string
                          kmsKeyID:
                            description: The key for aws:kms; the bucket's own unless set.
                            maxLength: 2048
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - algorithm
                        type: object
                        x-kubernetes-validations:
                        - message: kmsKeyID needs the algorithm aws:kms
                          rule: '!has(self.kmsKeyID) || self.algorithm == ''aws:kms'''
                    required:
                    - bucket
                    type: object
                  serviceAccountName:
                    description: |-
                      Run the agent as this ServiceAccount and use its workload identity. Without it, an agent
                      never looks for ambient credentials.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  url:
                    description: One snapshot behind an HTTPS URL, only as the source of a restore.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: A Secret whose ca.crt is trusted for the server.
                        nullable: true
                        properties:
                          key:
                            description: The entry, if it is not the usual one.
                            maxLength: 253
                            nullable: true
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      secretRef:
                        description: A Secret whose entry `url` holds the URL, such as a presigned one.
                        properties:
                          key:
                            description: The entry, if it is not the usual one.
                            maxLength: 253
                            nullable: true
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      sha256:
                        description: The SHA-256 that the file must have, in hex.
                        maxLength: 80
                        nullable: true
                        pattern: ^\s*(sha256:)?[0-9a-fA-F]{64}\s*$
                        type: string
                    required:
                    - secretRef
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of s3, pvc, gcs and azure, or for a source url
                  rule: '[has(self.s3), has(self.pvc), has(self.gcs), has(self.azure), has(self.url)].exists_one(given, given)'
                - message: the store needs a credentialsSecretRef, or serviceAccountName beside it for workload identity
                  rule: has(self.pvc) || has(self.url) || has(self.serviceAccountName) || (has(self.s3) && has(self.s3.credentialsSecretRef)) || (has(self.gcs) && has(self.gcs.credentialsSecretRef)) || (has(self.azure) && has(self.azure.credentialsSecretRef))
              target:
                description: The moment whose keys come back. A snapshot has the revisions since its last compaction.
                nullable: true
                properties:
                  revision:
                    description: The last revision to keep.
                    format: int64
                    minimum: 1.0
                    nullable: true
                    type: integer
                  time:
                    description: The moment to return to, such as 2026-12-25T10:00:00Z.
                    format: date-time
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of revision and time
                  rule: has(self.revision) != has(self.time)
                - message: time must be before the year 9999
                  rule: '!has(self.time) || self.time < timestamp(''9999-01-01T00:00:00Z'')'
              timeline:
                description: Read the backups that were made under this cluster ID.
                maxLength: 18
                nullable: true
                pattern: ^(0x)?[0-9a-fA-F]{1,16}$
                type: string
            required:
            - clusterRef
            - select
            type: object
            x-kubernetes-validations:
            - message: 'a key restore''s spec cannot change: create another EtcdKeyRestore'
              rule: self == oldSelf
            - message: clusterRef.name must name an EtcdCluster
              rule: size(self.clusterRef.name) > 0
            - message: set source or snapshotRef, not both
              rule: '!has(self.source) || !has(self.snapshotRef)'
            - message: 'say which state to restore: set target, source or snapshotRef'
              rule: has(self.target) || has(self.source) || has(self.snapshotRef)
            - message: 'a snapshot records no times: target.time and timeline need a backup folder'
              rule: '!has(self.snapshotRef) || !(has(self.timeline) || (has(self.target) && has(self.target.time)))'
            - message: set asOfRevision to the revision that you looked at; a dry run reports one
              rule: has(self.asOfRevision) || (has(self.dryRun) && self.dryRun)
          status:
            default:
              observedGeneration: -1
            description: How the key restore went or, after a dry run, would go.
            nullable: true
            properties:
              asOfRevision:
                description: spec.asOfRevision or, for a dry run without it, the revision that was compared.
                format: int64
                nullable: true
                type: integer
              changed:
                description: The number that got another value.
                format: int64
                nullable: true
                type: integer
              clusterID:
                description: The cluster ID that startRevision belongs to.
                nullable: true
                type: string
              conditions:
                description: Ready, whose message names the cause of a wait or failure.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              created:
                description: The number of keys that were created.
                format: int64
                nullable: true
                type: integer
              deleted:
                description: The number that were deleted.
                format: int64
                nullable: true
                type: integer
              keys:
                description: The first keys, each after `-` for deleted, `~` for changed or `+` for created.
                items:
                  type: string
                type: array
              observedGeneration:
                description: -1 until the operator has seen the object.
                format: int64
                type: integer
              phase:
                description: Pending, Started, and in the end Complete or Failed.
                enum:
                - Pending
                - Started
                - Complete
                - Failed
                - null
                nullable: true
                type: string
              resources:
                description: The same counts for the Kubernetes resources with the most keys.
                items:
                  properties:
                    changed:
                      description: The number that got another value.
                      format: int64
                      nullable: true
                      type: integer
                    created:
                      description: The number of keys that were created.
                      format: int64
                      nullable: true
                      type: integer
                    deleted:
                      description: The number that were deleted.
                      format: int64
                      nullable: true
                      type: integer
                    resource:
                      description: Such as `deployments` or `widgets.example.com`.
                      type: string
                  required:
                  - resource
                  type: object
                type: array
              restoredRevision:
                description: The source's revision that they are at.
                format: int64
                nullable: true
                type: integer
              skipped:
                description: The number of keys that still differ from the source. The warnings say why.
                format: int64
                nullable: true
                type: integer
              source:
                description: The backup that the keys came from.
                nullable: true
                type: string
              startRevision:
                description: |-
                  The cluster's revision when it began, which the backups hold. A key restore to it, with the
                  mode Replace, undoes this one.
                format: int64
                nullable: true
                type: integer
              startSnapshot:
                description: The EtcdSnapshot that holds startRevision, where no log does.
                nullable: true
                type: string
              warnings:
                description: What a person should know, such as keys that were skipped.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: EtcdKeyRestore
        type: object
        x-kubernetes-validations:
        - message: 'the name becomes part of longer ones: use at most 236 characters'
          rule: size(self.metadata.name) <= 236
    served: true
    storage: true
    subresources:
      status: {}
