apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdsnapshots.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdSnapshot
    plural: etcdsnapshots
    singular: etcdsnapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.artifact.uri
      name: URI
      priority: 1
      type: string
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: One snapshot of an EtcdCluster. Deleting it deletes no backup.
        properties:
          spec:
            description: What to back up, and where to. It cannot change.
            properties:
              clusterRef:
                description: The cluster to back up.
                properties:
                  name:
                    default: ''
                    description: The object's name.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              compression:
                description: 'zstd or none. Unless set: the cluster''s in its own folder, and none elsewhere.'
                enum:
                - none
                - zstd
                - null
                nullable: true
                type: string
              destination:
                description: The folder that receives NAME.db; unless set, the one of the cluster's spec.backup.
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
              encryption:
                description: Encrypt with age. Unless set, to the recipients of the cluster's spec.backup.encryption.
                nullable: true
                properties:
                  identitySecretRef:
                    description: A Secret whose entry `identity` decrypts. Only restores read it.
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
                  recipients:
                    description: age public keys. Any one of their identities decrypts.
                    items:
                      maxLength: 4096
                      pattern: ^\s*age1[0-9a-z]+\s*$
                      type: string
                    maxItems: 32
                    minItems: 1
                    type: array
                required:
                - recipients
                type: object
              final:
                description: |-
                  First stop the cluster from taking writes, so that the snapshot holds every one. They
                  stay stopped until the annotation etcd-operator.cozystack.io/frozen-by is removed from
                  the EtcdCluster.
                type: boolean
              ttlSecondsAfterFinished:
                description: Delete this object so long after it has completed or failed. The backup stays.
                format: int32
                maximum: 2147483647
                minimum: 0.0
                nullable: true
                type: integer
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: 'a snapshot''s spec cannot change: create another EtcdSnapshot'
              rule: self == oldSelf
            - message: clusterRef.name must name an EtcdCluster
              rule: size(self.clusterRef.name) > 0
            - message: 'a url names one snapshot to restore: give destination as s3, pvc, gcs or azure'
              rule: '!has(self.destination) || !has(self.destination.url)'
          status:
            default:
              observedGeneration: -1
            description: How the snapshot went.
            nullable: true
            properties:
              artifact:
                description: The object that was stored.
                nullable: true
                properties:
                  checksum:
                    description: Its SHA-256, as sha256:HEX.
                    nullable: true
                    type: string
                  clusterID:
                    description: The cluster ID that it was taken under.
                    nullable: true
                    type: string
                  revision:
                    description: It holds every write up to this revision.
                    format: int64
                    nullable: true
                    type: integer
                  sizeBytes:
                    description: Its size in the store.
                    format: int64
                    nullable: true
                    type: integer
                  time:
                    description: When it was taken.
                    format: date-time
                    nullable: true
                    type: string
                  uri:
                    description: Where the snapshot is.
                    type: string
                required:
                - uri
                type: object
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
              destination:
                description: The folder that it is written to, where spec.destination leaves that to the cluster.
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
            type: object
        required:
        - spec
        title: EtcdSnapshot
        type: object
        x-kubernetes-validations:
        - message: 'the name becomes part of longer ones: use at most 236 characters'
          rule: size(self.metadata.name) <= 236
        - message: 'the destination''s key and the name become an object''s key: use at most 1009 bytes for both'
          rule: '!has(self.spec.destination) || (!has(self.spec.destination.s3) || !has(self.spec.destination.s3.key) || size(bytes(self.spec.destination.s3.key)) + size(self.metadata.name) <= 1009) && (!has(self.spec.destination.gcs) || !has(self.spec.destination.gcs.key) || size(bytes(self.spec.destination.gcs.key)) + size(self.metadata.name) <= 1009) && (!has(self.spec.destination.azure) || !has(self.spec.destination.azure.key) || size(bytes(self.spec.destination.azure.key)) + size(self.metadata.name) <= 1009)'
    served: true
    storage: true
    subresources:
      status: {}
