apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdrestores.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdRestore
    plural: etcdrestores
    singular: etcdrestore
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
    - jsonPath: .status.restoredRevision
      name: Revision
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
        description: Rolls an EtcdCluster back, or recovers it from lost quorum, in place and once. Deleting it deletes the volumes that it superseded.
        properties:
          spec:
            description: Which cluster to restore, and from what. Only `force` can change.
            properties:
              clusterID:
                description: |-
                  The cluster's status.clusterID. The restore is refused if that has changed, so a manifest
                  that is created again cannot roll back twice.
                maxLength: 18
                nullable: true
                pattern: ^(0x)?[0-9a-fA-F]{1,16}$
                type: string
              clusterRef:
                description: The cluster whose data is replaced.
                properties:
                  name:
                    default: ''
                    description: The object's name.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              force:
                description: |-
                  Go on although the old members are not confirmed stopped, a source that may be the newest
                  cannot be read, or a rollback's last snapshot cannot be taken. If a quorum of old members
                  still runs, its clients keep writing to a cluster that is given up.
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
              recover:
                description: |-
                  Recover from lost quorum with the newest state among the surviving members and the
                  cluster's backups. Refused while the cluster has a quorum.
                nullable: true
                type: object
              snapshotRef:
                description: An EtcdSnapshot to restore, in place of source.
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
                description: An earlier state of the folder than its newest.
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
                description: |-
                  Take the backups that were made under this cluster ID. An earlier restore's
                  status.replacedClusterID undoes that restore.
                maxLength: 18
                nullable: true
                pattern: ^(0x)?[0-9a-fA-F]{1,16}$
                type: string
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: clusterRef.name must name an EtcdCluster
              rule: size(self.clusterRef.name) > 0
            - message: set source or snapshotRef, not both
              rule: '!has(self.source) || !has(self.snapshotRef)'
            - message: 'a snapshot has one state: target and timeline need a backup folder'
              rule: '!has(self.snapshotRef) || !(has(self.target) || has(self.timeline))'
            - message: 'a url names one snapshot: target and timeline need a backup folder'
              rule: '!has(self.source) || !has(self.source.url) || !(has(self.target) || has(self.timeline))'
            - message: 'recover finds the newest state by itself: leave out source, snapshotRef, target and timeline'
              rule: '!has(self.recover) || !(has(self.source) || has(self.snapshotRef) || has(self.target) || has(self.timeline))'
            - message: 'of a restore''s spec only force can change: create another EtcdRestore'
              rule: 'self.clusterRef == oldSelf.clusterRef && has(self.recover) == has(oldSelf.recover) && (has(self.clusterID) ? has(oldSelf.clusterID) && self.clusterID == oldSelf.clusterID : !has(oldSelf.clusterID)) && (has(self.source) ? has(oldSelf.source) && self.source == oldSelf.source : !has(oldSelf.source)) && (has(self.snapshotRef) ? has(oldSelf.snapshotRef) && self.snapshotRef == oldSelf.snapshotRef : !has(oldSelf.snapshotRef)) && (has(self.target) ? has(oldSelf.target) && self.target == oldSelf.target : !has(oldSelf.target)) && (has(self.timeline) ? has(oldSelf.timeline) && self.timeline == oldSelf.timeline : !has(oldSelf.timeline)) && (has(self.identitySecretRef) ? has(oldSelf.identitySecretRef) && self.identitySecretRef == oldSelf.identitySecretRef : !has(oldSelf.identitySecretRef))'
          status:
            default:
              observedGeneration: -1
            description: How the restore went.
            nullable: true
            properties:
              clusterID:
                description: The cluster ID after it.
                nullable: true
                type: string
              completionTime:
                description: When it completed or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Ready, whose message names the step under way or the cause of a wait or failure.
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
              replacedClusterID:
                description: The cluster ID before the restore, which names the old timeline of the backups.
                nullable: true
                type: string
              restoredRevision:
                description: The source's revision that the data is at.
                format: int64
                nullable: true
                type: integer
              revision:
                description: The revision that the new cluster starts at. All below it is compacted.
                format: int64
                nullable: true
                type: integer
              source:
                description: The backup or the member that the data came from.
                nullable: true
                type: string
              warnings:
                description: What a person should know, such as a survivor that could not be read.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: EtcdRestore
        type: object
        x-kubernetes-validations:
        - message: 'the name becomes part of longer ones: use at most 236 characters'
          rule: size(self.metadata.name) <= 236
    served: true
    storage: true
    subresources:
      status: {}
