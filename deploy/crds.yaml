# Made from deploy/chart by `cargo xtask generate`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: etcdbackupcopies.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdBackupCopy
    plural: etcdbackupcopies
    singular: etcdbackupcopy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.copied
      name: Copied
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
        description: Copies the backups of one folder to another, once. Deleting it deletes no backup.
        properties:
          spec:
            description: What to copy, and where to. It cannot change.
            properties:
              agents:
                description: Settings for the agent's Pod.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    - message: keys and values together can have at most 245760 characters
                      rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                  env:
                    description: Further variables, such as HTTPS_PROXY. The operator's own win.
                    items:
                      description: EnvVar represents an environment variable present in a Container.
                      properties:
                        name:
                          description: Name of the environment variable.
                          type: string
                        value:
                          description: Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables.
                          type: string
                        valueFrom:
                          description: Source for the environment variable's value.
                          properties:
                            configMapKeyRef:
                              description: Selects a key of a ConfigMap.
                              properties:
                                key:
                                  description: The key to select.
                                  type: string
                                name:
                                  description: Name of the referent.
                                  type: string
                                optional:
                                  description: Specify whether the ConfigMap or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              description: 'Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels[''<KEY>'']`, `metadata.annotations[''<KEY>'']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs.'
                              properties:
                                apiVersion:
                                  description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                  type: string
                                fieldPath:
                                  description: Path of the field to select in the specified API version.
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            resourceFieldRef:
                              description: 'Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported.'
                              properties:
                                containerName:
                                  description: 'Container name: required for volumes, optional for env vars'
                                  type: string
                                divisor:
                                  description: Specifies the output format of the exposed resources, defaults to "1"
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                resource:
                                  description: 'Required: resource to select'
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              description: Selects a key of a secret in the pod's namespace
                              properties:
                                key:
                                  description: The key of the secret to select from.
                                  type: string
                                name:
                                  description: Name of the referent.
                                  type: string
                                optional:
                                  description: Specify whether the Secret or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that an agent's node must have.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                  podTemplate:
                    description: |-
                      Merged over each agent's Pod. A container named agent stands for the agent's own. The
                      manager's --pod-overrides decides which fields it may set.
                    properties:
                      metadata:
                        description: Labels and annotations for the Pods.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations to add. The operator's own keys win.
                            maxProperties: 256
                            type: object
                            x-kubernetes-validations:
                            - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                              rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                            - message: keys and values together can have at most 245760 characters
                              rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                            description: Labels to add. The operator's own keys win.
                            maxProperties: 256
                            type: object
                            x-kubernetes-validations:
                            - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                              rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                        type: object
                      spec:
                        description: Part of a Pod's spec. Containers, volumes and variables are merged by name.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  resources:
                    description: The agent container's resources.
                    properties:
                      claims:
                        description: Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: Name must match the name of one entry in pod.spec.resourceClaims of the Pod where this field is used.
                              type: string
                            request:
                              description: Request is the name chosen for a request in the referenced claim.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: Quantity is a fixed-point representation of a number.
                          x-kubernetes-int-or-string: true
                        description: Limits describes the maximum amount of compute resources allowed.
                        type: object
                      requests:
                        additionalProperties:
                          description: Quantity is a fixed-point representation of a number.
                          x-kubernetes-int-or-string: true
                        description: Requests describes the minimum amount of compute resources required.
                        type: object
                    type: object
                  tolerations:
                    description: The Pods' tolerations.
                    items:
                      description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: Effect indicates the taint effect to match.
                          type: string
                        key:
                          description: Key is the taint key that the toleration applies to.
                          type: string
                        operator:
                          description: Operator represents a key's relationship to the value.
                          type: string
                        tolerationSeconds:
                          description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint.
                          format: int64
                          type: integer
                        value:
                          description: Value is the taint value the toleration matches to.
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                type: object
              maxBackupAge:
                description: Copy none older than this, but for the newest.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                type: string
              maxBackups:
                description: Copy no more than this many, the newest.
                format: int32
                maximum: 2147483647
                minimum: 1
                nullable: true
                type: integer
              source:
                description: The backup folder to read.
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
                description: The folder to write to. What it already has is skipped.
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
              waitForFinalSnapshot:
                description: Wait until the source's newest snapshot is a final one.
                nullable: true
                properties:
                  enabled:
                    description: Whether to wait.
                    type: boolean
                  timeout:
                    default: 30m
                    description: Fail after this long.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                    type: string
                required:
                - enabled
                type: object
                x-kubernetes-validations:
                - message: timeout must be above zero
                  rule: '!has(self.timeout) || self.timeout.matches(''[1-9]'')'
            required:
            - source
            - target
            type: object
            x-kubernetes-validations:
            - message: 'a copy''s spec cannot change: create another EtcdBackupCopy'
              rule: self == oldSelf
            - message: one Pod does the copy, so source and target cannot name different ServiceAccounts
              rule: '!has(self.source.serviceAccountName) || !has(self.target.serviceAccountName) || self.source.serviceAccountName == self.target.serviceAccountName'
            - message: 'the key of target must leave room for the backups'' names: use at most 768 bytes'
              rule: (!has(self.target.s3) || !has(self.target.s3.key) || size(bytes(self.target.s3.key)) <= 768) && (!has(self.target.gcs) || !has(self.target.gcs.key) || size(bytes(self.target.gcs.key)) <= 768) && (!has(self.target.azure) || !has(self.target.azure.key) || size(bytes(self.target.azure.key)) <= 768)
            - message: 'a url names one snapshot to restore: give source as s3, pvc, gcs or azure'
              rule: '!has(self.source) || !has(self.source.url)'
            - message: 'a url names one snapshot to restore: give target as s3, pvc, gcs or azure'
              rule: '!has(self.target) || !has(self.target.url)'
            - message: maxBackupAge must be above zero
              rule: '!has(self.maxBackupAge) || self.maxBackupAge.matches(''[1-9]'')'
          status:
            default:
              observedGeneration: -1
            description: How the copy went.
            nullable: true
            properties:
              conditions:
                description: Ready, Succeeded and Failed.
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
              copied:
                description: The number of backups that were copied.
                format: int64
                nullable: true
                type: integer
              lastError:
                description: The last thing that went wrong, also where a retry then succeeded.
                nullable: true
                type: string
              newestURI:
                description: The newest backup, as the target names it.
                nullable: true
                type: string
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
              skipped:
                description: The number that the target already had.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: EtcdBackupCopy
        type: object
        x-kubernetes-validations:
        - message: 'the name becomes part of longer ones: use at most 236 characters'
          rule: size(self.metadata.name) <= 236
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: etcdclusters.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdCluster
    plural: etcdclusters
    singular: etcdcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.readyMembers
      name: Ready
      type: integer
    - jsonPath: .status.leader
      name: Leader
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.version
      name: Running
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: An etcd cluster that the operator forms, heals, scales and upgrades.
        properties:
          spec:
            description: The cluster that you want.
            properties:
              additionalMetadata:
                description: Labels and annotations for every object of the cluster. They change in place.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    - message: keys and values together can have at most 245760 characters
                      rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                type: object
              affinity:
                description: |-
                  The Pods' affinity. With no podAntiAffinity and no topologySpreadConstraints, members
                  prefer separate nodes and zones.
                properties:
                  nodeAffinity:
                    description: Describes node affinity scheduling rules for the pod.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                        items:
                          description: An empty preferred scheduling term matches all objects with implicit weight 0 (i.e.
                          properties:
                            preference:
                              description: A node selector term, associated with the corresponding weight.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements by node's labels.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  description: A list of node selector requirements by node's fields.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              description: Weight associated with matching the corresponding nodeSelectorTerm, in the range 1-100.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                        properties:
                          nodeSelectorTerms:
                            description: Required.
                            items:
                              description: A null or empty node selector term matches no objects.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements by node's labels.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  description: A list of node selector requirements by node's fields.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    description: Describes pod affinity scheduling rules (e.g.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                        items:
                          description: The weights of all of the matched WeightedPodAffinityTerm fields are added per-node to find the most preferred node(s)
                          properties:
                            podAffinityTerm:
                              description: Required.
                              properties:
                                labelSelector:
                                  description: A label query over a set of resources, in this case pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: A label query over the set of namespaces that the term applies to.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                namespaces:
                                  description: namespaces specifies a static list of namespace names that the term applies to.
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              description: weight associated with matching the corresponding podAffinityTerm, in the range 1-100.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                        items:
                          description: Defines a set of pods (namely those matching the labelSelector relative to the given namespace(s)) that this pod should be co-located (affinity) or not co-located (anti-affinity) with, where co-located is defined as running on a node whose value of the label with key <topologyKey> matches that of any node on which a pod of the set of pods is running
                          properties:
                            labelSelector:
                              description: A label query over a set of resources, in this case pods.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              description: A label query over the set of namespaces that the term applies to.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            namespaces:
                              description: namespaces specifies a static list of namespace names that the term applies to.
                              items:
                                type: string
                              type: array
                            topologyKey:
                              description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    description: Describes pod anti-affinity scheduling rules (e.g.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The scheduler will prefer to schedule pods to nodes that satisfy the anti-affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                        items:
                          description: The weights of all of the matched WeightedPodAffinityTerm fields are added per-node to find the most preferred node(s)
                          properties:
                            podAffinityTerm:
                              description: Required.
                              properties:
                                labelSelector:
                                  description: A label query over a set of resources, in this case pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: A label query over the set of namespaces that the term applies to.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                namespaces:
                                  description: namespaces specifies a static list of namespace names that the term applies to.
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              description: weight associated with matching the corresponding podAffinityTerm, in the range 1-100.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: If the anti-affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                        items:
                          description: Defines a set of pods (namely those matching the labelSelector relative to the given namespace(s)) that this pod should be co-located (affinity) or not co-located (anti-affinity) with, where co-located is defined as running on a node whose value of the label with key <topologyKey> matches that of any node on which a pod of the set of pods is running
                          properties:
                            labelSelector:
                              description: A label query over a set of resources, in this case pods.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              description: A label query over the set of namespaces that the term applies to.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            namespaces:
                              description: namespaces specifies a static list of namespace names that the term applies to.
                              items:
                                type: string
                              type: array
                            topologyKey:
                              description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              agents:
                description: Settings for the Pods of the backup agents.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    - message: keys and values together can have at most 245760 characters
                      rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                  env:
                    description: Further variables, such as HTTPS_PROXY. The operator's own win.
                    items:
                      description: EnvVar represents an environment variable present in a Container.
                      properties:
                        name:
                          description: Name of the environment variable.
                          type: string
                        value:
                          description: Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables.
                          type: string
                        valueFrom:
                          description: Source for the environment variable's value.
                          properties:
                            configMapKeyRef:
                              description: Selects a key of a ConfigMap.
                              properties:
                                key:
                                  description: The key to select.
                                  type: string
                                name:
                                  description: Name of the referent.
                                  type: string
                                optional:
                                  description: Specify whether the ConfigMap or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              description: 'Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels[''<KEY>'']`, `metadata.annotations[''<KEY>'']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs.'
                              properties:
                                apiVersion:
                                  description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                  type: string
                                fieldPath:
                                  description: Path of the field to select in the specified API version.
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            resourceFieldRef:
                              description: 'Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported.'
                              properties:
                                containerName:
                                  description: 'Container name: required for volumes, optional for env vars'
                                  type: string
                                divisor:
                                  description: Specifies the output format of the exposed resources, defaults to "1"
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                resource:
                                  description: 'Required: resource to select'
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              description: Selects a key of a secret in the pod's namespace
                              properties:
                                key:
                                  description: The key of the secret to select from.
                                  type: string
                                name:
                                  description: Name of the referent.
                                  type: string
                                optional:
                                  description: Specify whether the Secret or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that an agent's node must have.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                  podTemplate:
                    description: |-
                      Merged over each agent's Pod. A container named agent stands for the agent's own. The
                      manager's --pod-overrides decides which fields it may set.
                    properties:
                      metadata:
                        description: Labels and annotations for the Pods.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations to add. The operator's own keys win.
                            maxProperties: 256
                            type: object
                            x-kubernetes-validations:
                            - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                              rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                            - message: keys and values together can have at most 245760 characters
                              rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                            description: Labels to add. The operator's own keys win.
                            maxProperties: 256
                            type: object
                            x-kubernetes-validations:
                            - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                              rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                        type: object
                      spec:
                        description: Part of a Pod's spec. Containers, volumes and variables are merged by name.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  resources:
                    description: The agent container's resources.
                    properties:
                      claims:
                        description: Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: Name must match the name of one entry in pod.spec.resourceClaims of the Pod where this field is used.
                              type: string
                            request:
                              description: Request is the name chosen for a request in the referenced claim.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: Quantity is a fixed-point representation of a number.
                          x-kubernetes-int-or-string: true
                        description: Limits describes the maximum amount of compute resources allowed.
                        type: object
                      requests:
                        additionalProperties:
                          description: Quantity is a fixed-point representation of a number.
                          x-kubernetes-int-or-string: true
                        description: Requests describes the minimum amount of compute resources required.
                        type: object
                    type: object
                  tolerations:
                    description: The Pods' tolerations.
                    items:
                      description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: Effect indicates the taint effect to match.
                          type: string
                        key:
                          description: Key is the taint key that the toleration applies to.
                          type: string
                        operator:
                          description: Operator represents a key's relationship to the value.
                          type: string
                        tolerationSeconds:
                          description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint.
                          format: int64
                          type: integer
                        value:
                          description: Value is the taint value the toleration matches to.
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                type: object
              auth:
                description: etcd's own authentication.
                nullable: true
                properties:
                  allowPlaintext:
                    description: |-
                      Allow authentication without tls.client. Whoever can read the network then sees the
                      passwords and the data.
                    type: boolean
                  enabled:
                    description: Whether clients must identify themselves as a user of etcd.
                    type: boolean
                  rootCredentialsSecretRef:
                    description: A Secret whose key `password` is root's password. It may change.
                    nullable: true
                    properties:
                      name:
                        default: ''
                        description: The object's name.
                        maxLength: 253
                        type: string
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
              backup:
                description: Scheduled and continuous backups.
                nullable: true
                properties:
                  compression:
                    default: zstd
                    description: zstd or none.
                    enum:
                    - none
                    - zstd
                    type: string
                  continuous:
                    description: Also archive every revision between snapshots, for restores to a point in time.
                    properties:
                      flushInterval:
                        description: 'How long a write may wait before it is uploaded: 100ms to 24h. 5s unless set.'
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: flushInterval must be from 100ms to 24h
                      rule: '!has(self.flushInterval) || (self.flushInterval.matches(''[dw]'') ? self.flushInterval == ''1d'' : duration(self.flushInterval) >= duration(''100ms'') && duration(self.flushInterval) <= duration(''24h''))'
                  destination:
                    description: The cluster's backup folder. No other cluster may write to it.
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
                    description: Encrypt with age before anything leaves the agent.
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
                  mirrors:
                    description: Further folders. Each gets snapshots and a log of its own from etcd, on the same schedules.
                    items:
                      properties:
                        destination:
                          description: Its folder. No other cluster may write to it.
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
                          description: Its keys; those of spec.backup.encryption unless set.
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
                        name:
                          description: Names its condition MirrorHealthy.NAME, its metrics and its objects.
                          maxLength: 20
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        retention:
                          description: Which backups it keeps; as spec.backup.retention unless set.
                          nullable: true
                          properties:
                            daily:
                              description: The same for days.
                              format: int32
                              maximum: 2147483647
                              minimum: 1
                              nullable: true
                              type: integer
                            hourly:
                              description: Also keep the newest of each of the last so many hours that have one, in timeZone.
                              format: int32
                              maximum: 2147483647
                              minimum: 1
                              nullable: true
                              type: integer
                            logMaxAge:
                              description: Keep only the log that a restore to the last this long needs, such as 7d.
                              maxLength: 32
                              nullable: true
                              pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                              type: string
                            maxAge:
                              description: Keep them up to this age, such as 30d.
                              maxLength: 32
                              nullable: true
                              pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                              type: string
                            maxCount:
                              description: Keep up to this many, the newest.
                              format: int32
                              maximum: 2147483647
                              minimum: 1
                              nullable: true
                              type: integer
                            monthly:
                              description: The same for months.
                              format: int32
                              maximum: 2147483647
                              minimum: 1
                              nullable: true
                              type: integer
                            weekly:
                              description: The same for weeks, which start on Monday.
                              format: int32
                              maximum: 2147483647
                              minimum: 1
                              nullable: true
                              type: integer
                          type: object
                          x-kubernetes-validations:
                          - message: maxAge must be above zero
                            rule: '!has(self.maxAge) || self.maxAge.matches(''[1-9]'')'
                          - message: logMaxAge must be above zero
                            rule: '!has(self.logMaxAge) || self.logMaxAge.matches(''[1-9]'')'
                      required:
                      - destination
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: 'the key of destination must leave room for the backups'' names: use at most 768 bytes'
                        rule: (!has(self.destination.s3) || !has(self.destination.s3.key) || size(bytes(self.destination.s3.key)) <= 768) && (!has(self.destination.gcs) || !has(self.destination.gcs.key) || size(bytes(self.destination.gcs.key)) <= 768) && (!has(self.destination.azure) || !has(self.destination.azure.key) || size(bytes(self.destination.azure.key)) <= 768)
                      - message: 'a url names one snapshot to restore: give destination as s3, pvc, gcs or azure'
                        rule: '!has(self.destination) || !has(self.destination.url)'
                    maxItems: 3
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  retention:
                    description: Which backups to keep; all unless set. The newest always stays.
                    properties:
                      daily:
                        description: The same for days.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        nullable: true
                        type: integer
                      hourly:
                        description: Also keep the newest of each of the last so many hours that have one, in timeZone.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        nullable: true
                        type: integer
                      logMaxAge:
                        description: Keep only the log that a restore to the last this long needs, such as 7d.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                        type: string
                      maxAge:
                        description: Keep them up to this age, such as 30d.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                        type: string
                      maxCount:
                        description: Keep up to this many, the newest.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        nullable: true
                        type: integer
                      monthly:
                        description: The same for months.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        nullable: true
                        type: integer
                      weekly:
                        description: The same for weeks, which start on Monday.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: maxAge must be above zero
                      rule: '!has(self.maxAge) || self.maxAge.matches(''[1-9]'')'
                    - message: logMaxAge must be above zero
                      rule: '!has(self.logMaxAge) || self.logMaxAge.matches(''[1-9]'')'
                  schedule:
                    default: 0 * * * *
                    description: When to take snapshots, in cron's five fields or as @hourly, @daily or @weekly.
                    maxLength: 256
                    minLength: 1
                    type: string
                  takeOverFrom:
                    description: |-
                      The ID of a cluster that is given up. This one then writes to the folder although that one
                      went on after the restored point, and its retention prunes that one's backups too.
                    maxLength: 18
                    nullable: true
                    pattern: ^(0x)?[0-9a-fA-F]{1,16}$
                    type: string
                  timeZone:
                    description: The zone of both schedules, such as Europe/Berlin; UTC unless set.
                    maxLength: 64
                    type: string
                  verifySchedule:
                    description: When to restore the newest backup to scratch space and check it.
                    maxLength: 256
                    minLength: 1
                    nullable: true
                    type: string
                required:
                - destination
                type: object
                x-kubernetes-validations:
                - message: a restore test of encrypted backups needs encryption.identitySecretRef
                  rule: '!has(self.verifySchedule) || !has(self.encryption) || has(self.encryption.identitySecretRef)'
                - message: 'the key of destination must leave room for the backups'' names: use at most 768 bytes'
                  rule: (!has(self.destination.s3) || !has(self.destination.s3.key) || size(bytes(self.destination.s3.key)) <= 768) && (!has(self.destination.gcs) || !has(self.destination.gcs.key) || size(bytes(self.destination.gcs.key)) <= 768) && (!has(self.destination.azure) || !has(self.destination.azure.key) || size(bytes(self.destination.azure.key)) <= 768)
                - message: 'a url names one snapshot to restore: give destination as s3, pvc, gcs or azure'
                  rule: '!has(self.destination) || !has(self.destination.url)'
              bootstrap:
                description: How the cluster starts. It cannot change later.
                nullable: true
                properties:
                  restore:
                    description: Start from a backup.
                    nullable: true
                    properties:
                      bumpRevision:
                        description: |-
                          Raise the revision by this much and mark it compacted, so that clients of the source
                          cluster drop their caches. Unless set, at least 1000000000. 0 keeps the revisions.
                        format: int64
                        maximum: 1000000000000000
                        minimum: 0
                        nullable: true
                        type: integer
                      identitySecretRef:
                        description: |-
                          A Secret whose entry `identity` decrypts the backup. Unless set, the one of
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
                      source:
                        description: One snapshot, or a backup folder for its newest state.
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
                            minimum: 1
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
                          Take the backups that were made under this cluster ID. It is needed where a cluster and its
                          clone have both written to the folder.
                        maxLength: 18
                        nullable: true
                        pattern: ^(0x)?[0-9a-fA-F]{1,16}$
                        type: string
                    required:
                    - source
                    type: object
                    x-kubernetes-validations:
                    - message: source.s3.key must name a snapshot, or a backup folder ending in /
                      rule: '!has(self.source.s3) || (has(self.source.s3.key) && size(self.source.s3.key) > 0)'
                    - message: source.pvc.subPath must name a snapshot, or a backup folder ending in /
                      rule: '!has(self.source.pvc) || (has(self.source.pvc.subPath) && size(self.source.pvc.subPath) > 0)'
                    - message: source.gcs.key must name a snapshot, or a backup folder ending in /
                      rule: '!has(self.source.gcs) || (has(self.source.gcs.key) && size(self.source.gcs.key) > 0)'
                    - message: source.azure.key must name a snapshot, or a backup folder ending in /
                      rule: '!has(self.source.azure) || (has(self.source.azure.key) && size(self.source.azure.key) > 0)'
                    - message: 'a url names one snapshot: target and timeline need a backup folder'
                      rule: '!has(self.source.url) || !(has(self.target) || has(self.timeline))'
                type: object
              clientService:
                description: The Service through which clients reach the members.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for this Service alone.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    - message: keys and values together can have at most 245760 characters
                      rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                  type:
                    description: The Service's type; ClusterIP unless set.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
              headlessServiceName:
                description: |-
                  The Service that gives the members their names; unless set, it is named like the cluster.
                  It cannot change.
                maxLength: 63
                nullable: true
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              healing:
                description: When broken members are replaced, and what follows a lost quorum.
                properties:
                  onQuorumLoss:
                    description: |-
                      Wait for a person, or Recover after quorumLossAfter once the lost members are confirmed
                      stopped. Unset is Wait, except that a cluster in memory with continuous backup recovers
                      when all its members are lost.
                    enum:
                    - Wait
                    - Recover
                    - null
                    nullable: true
                    type: string
                  quorumLossAfter:
                    description: 'How long the quorum must be lost before onQuorumLoss: Recover acts. 10m unless set.'
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                    type: string
                  replaceAfter:
                    description: |-
                      How long a member may stay unreachable before it is replaced. A member whose data is
                      known to be lost does not wait. 5m unless set.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                    type: string
                type: object
              image:
                description: |-
                  The etcd image, with a tag or digest, in place of the manager's. It must hold the release in
                  version, and needs a manager with --pod-overrides=all.
                maxLength: 512
                pattern: ^$|^[^\s@]+(:\w[\w.-]*|@[a-z0-9]+:[0-9a-f]{32,})$
                type: string
              imagePullSecrets:
                description: Secrets for pulling the etcd and operator images.
                items:
                  description: Names an object in the same namespace.
                  properties:
                    name:
                      default: ''
                      description: The object's name.
                      maxLength: 253
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 32
                type: array
              maintenance:
                description: Maintenance windows, defragmentation, and the comparison of the members' data.
                properties:
                  consistencyCheckInterval:
                    description: How often the members' data is compared; 1h unless set, and never at 0s.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                    type: string
                  defrag:
                    description: Creates EtcdDefrags. Unset, only a full quota does.
                    nullable: true
                    properties:
                      rule:
                        description: Which members are worth it. Unset, those with more than 200Mi to give back.
                        properties:
                          all:
                            description: Every member, whatever its size.
                            type: boolean
                          freeSpaceAbove:
                            description: A member whose database has more free space than this; 200Mi unless set.
                            maxLength: 32
                            nullable: true
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          minReclaim:
                            description: The free space that such a member must have as well; 32Mi unless set.
                            maxLength: 32
                            nullable: true
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          quotaUsageAbove:
                            description: Also a member whose database is over this share of the quota, such as 80%.
                            nullable: true
                            pattern: ^([1-9][0-9]?|100)%$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: 'all takes every member: leave out freeSpaceAbove, quotaUsageAbove and minReclaim'
                          rule: '!has(self.all) || !self.all || !(has(self.freeSpaceAbove) || has(self.quotaUsageAbove) || has(self.minReclaim))'
                        - message: freeSpaceAbove must be above zero
                          rule: '!has(self.freeSpaceAbove) || quantity(string(self.freeSpaceAbove)).isGreaterThan(quantity(''0''))'
                        - message: minReclaim must be above zero
                          rule: '!has(self.minReclaim) || quantity(string(self.minReclaim)).isGreaterThan(quantity(''0''))'
                        - message: minReclaim applies only with quotaUsageAbove
                          rule: '!has(self.minReclaim) || has(self.quotaUsageAbove)'
                        - message: minReclaim cannot be more than freeSpaceAbove
                          rule: '!has(self.minReclaim) || !has(self.freeSpaceAbove) || !quantity(string(self.minReclaim)).isGreaterThan(quantity(string(self.freeSpaceAbove)))'
                      schedule:
                        description: |-
                          A cron schedule, such as "0 3 * * *". A run starts within an hour of its time, if the rule
                          holds. Unset, one starts whenever the rule holds.
                        maxLength: 128
                        minLength: 1
                        nullable: true
                        type: string
                      timeZone:
                        description: The schedule's time zone, such as Europe/Berlin; UTC unless set.
                        maxLength: 64
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: rule.all needs a schedule, or the members would be defragmented without end
                      rule: has(self.schedule) || !has(self.rule) || !has(self.rule.all) || !self.rule.all
                  disconnectClientsAbove:
                    description: |-
                      A member with more data than this is restarted before it is defragmented, so that its
                      clients move to the others and do not stall; 128Mi unless set. It applies to three or more
                      members on volumes.
                    maxLength: 32
                    nullable: true
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  windows:
                    description: |-
                      When rolls, upgrades, moves of volumes or voters and routine defragmentation may start.
                      Unset, the manager's default applies, which is always unless it is set.
                    items:
                      properties:
                        duration:
                          description: How long it stays open.
                          maxLength: 32
                          pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                          type: string
                        schedule:
                          description: When it opens, as a cron schedule such as "0 2 * * 6".
                          maxLength: 128
                          minLength: 1
                          type: string
                        timeZone:
                          description: The schedule's time zone, such as Europe/Berlin; UTC unless set.
                          maxLength: 64
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - duration
                      - schedule
                      type: object
                    maxItems: 16
                    type: array
                type: object
              networkPolicy:
                description: |-
                  A NetworkPolicy that admits the cluster's namespace, the manager, and anyone to the metrics
                  port.
                properties:
                  enabled:
                    description: |-
                      Whether the operator keeps the NetworkPolicy CLUSTER-ingress. Unset, it does if `from` is
                      set, and for a cluster that began with no client TLS and no other policy, unless the
                      client Service is a NodePort or LoadBalancer.
                    nullable: true
                    type: boolean
                  from:
                    description: Who else may reach the client port, as in a NetworkPolicy's ingress rule.
                    items:
                      description: NetworkPolicyPeer describes a peer to allow traffic to/from.
                      properties:
                        ipBlock:
                          description: ipBlock defines policy on a particular IPBlock.
                          properties:
                            cidr:
                              description: cidr is a string representing the IPBlock Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                              type: string
                            except:
                              description: except is a slice of CIDRs that should not be included within an IPBlock Valid examples are "192.168.1.0/24" or "2001:db8::/64" Except values will be rejected if they are outside the cidr range
                              items:
                                type: string
                              type: array
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          description: namespaceSelector selects namespaces using cluster-scoped labels.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector requirements.
                              items:
                                description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship to a set of values.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                              type: object
                          type: object
                        podSelector:
                          description: podSelector is a label selector which selects pods.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector requirements.
                              items:
                                description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship to a set of values.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                              type: object
                          type: object
                      type: object
                    maxItems: 64
                    type: array
                type: object
              nodeSelector:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: Labels that a member's node must have.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                  rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
              options:
                description: etcd's own settings.
                properties:
                  autoCompactionMode:
                    description: Whether autoCompactionRetention counts time or revisions.
                    enum:
                    - periodic
                    - revision
                    - null
                    nullable: true
                    type: string
                  autoCompactionRetention:
                    description: |-
                      How much history etcd keeps: a duration such as 1h, or a number of hours or revisions.
                      Unset, the operator compacts the oldest history when the quota is nearly used; 0 keeps all.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$|^[0-9]+$
                    type: string
                  extraArgs:
                    additionalProperties:
                      type: string
                    description: |-
                      Further etcd flags, without their dashes, such as max-txn-ops: "512". Flags that the
                      operator owns are refused.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: write flag names in lower case and without leading dashes, such as max-txn-ops
                      rule: self.all(flag, flag.matches('^[a-z][a-z0-9-]*$'))
                    - message: the operator owns etcd's name, directories, URLs, bootstrap, log output and certificate flags
                      rule: self.all(flag, !flag.matches('^(name|data-dir|wal-dir|config-file|force-new-cluster|strict-reconfig-check|initial-cluster.*|.*-urls|discovery.*|proxy.*|.*(cert|key|ca)-file|.*cert-auth|.*auto-tls|log-outputs?)$'))
                    - message: set the quota, compaction and snapshot count through their own fields under options
                      rule: self.all(flag, !(flag in ['quota-backend-bytes', 'auto-compaction-mode', 'auto-compaction-retention', 'snapshot-count']))
                    - message: flags and values together can have at most 8192 characters
                      rule: self.map(flag, size(flag) + size(self[flag])).sum() <= 8192
                  quotaBackendBytes:
                    description: |-
                      The database size at which etcd refuses writes; 0 is etcd's 2 GiB. Unset, it is chosen to
                      leave room on the volume for the write-ahead log and a defragmentation.
                    format: int64
                    minimum: 0
                    nullable: true
                    type: integer
                  snapshotCount:
                    description: The number of raft entries between etcd's internal snapshots.
                    format: int64
                    minimum: 1
                    nullable: true
                    type: integer
                type: object
              podTemplate:
                description: |-
                  Merged over each member's Pod, whose container is named etcd. The manager's --pod-overrides
                  decides which fields it may set.
                properties:
                  metadata:
                    description: Labels and annotations for the Pods.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to add. The operator's own keys win.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                          rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                        - message: keys and values together can have at most 245760 characters
                          rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to add. The operator's own keys win.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                          rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    type: object
                  spec:
                    description: Part of a Pod's spec. Containers, volumes and variables are merged by name.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              priorityClassName:
                description: The Pods' priority class.
                maxLength: 253
                type: string
              progressDeadlineSeconds:
                default: 600
                description: |-
                  After this long without reaching the spec, Progressing reports DeadlineExceeded. The
                  operator keeps trying.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
              replicas:
                default: 3
                description: The number of voting members. 0 stops them all and keeps their data.
                format: int32
                maximum: 15
                minimum: 0
                type: integer
              resources:
                description: The etcd container's resources. Unset, it requests 100m of CPU and 128Mi of memory.
                properties:
                  claims:
                    description: Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: Name must match the name of one entry in pod.spec.resourceClaims of the Pod where this field is used.
                          type: string
                        request:
                          description: Request is the name chosen for a request in the referenced claim.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      description: Quantity is a fixed-point representation of a number.
                      x-kubernetes-int-or-string: true
                    description: Limits describes the maximum amount of compute resources allowed.
                    type: object
                  requests:
                    additionalProperties:
                      description: Quantity is a fixed-point representation of a number.
                      x-kubernetes-int-or-string: true
                    description: Requests describes the minimum amount of compute resources required.
                    type: object
                type: object
              standby:
                description: Makes it the standby of a cluster at another site. A cluster that serves stops to do so.
                nullable: true
                properties:
                  forcePromotion:
                    description: Serve the data that the standby has, for a failover. This does not stop the old primary.
                    type: boolean
                  identitySecretRef:
                    description: A Secret whose entry `identity` decrypts it. Unless set, the one of spec.backup.encryption.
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
                  promotionToken:
                    description: The old primary's status.demotionToken, for a switchover. It works once.
                    maxLength: 256
                    type: string
                  source:
                    description: The other cluster's backup folder, or a mirror of it. It is only read.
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
                required:
                - source
                type: object
                x-kubernetes-validations:
                - message: 'a url names one snapshot to restore: give source as s3, pvc, gcs or azure'
                  rule: '!has(self.source) || !has(self.source.url)'
              storage:
                default:
                  medium: ''
                  size: 1Gi
                description: Where each member keeps its data.
                properties:
                  medium:
                    default: ''
                    description: Empty for a PersistentVolumeClaim, or Memory for a tmpfs that goes with the Pod.
                    enum:
                    - ''
                    - Memory
                    type: string
                  size:
                    default: 1Gi
                    description: The size of each member's volume. It can grow but not shrink.
                    maxLength: 32
                    nullable: true
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: The volumes' class. Changing it moves the members to new volumes, one at a time.
                    maxLength: 253
                    nullable: true
                    type: string
                  whenDeleted:
                    description: |-
                      Delete: the volumes and the operator's CA go with the EtcdCluster. Retain: they stay, and a
                      new EtcdCluster of the same name resumes from them. Unset is Retain with spec.backup, and
                      Delete without.
                    enum:
                    - Delete
                    - Retain
                    - null
                    nullable: true
                    type: string
                type: object
              suspend:
                description: Observe and report, but change nothing.
                type: boolean
              tls:
                description: Encryption, for clients and between members.
                nullable: true
                properties:
                  caOverlap:
                    description: |-
                      How long a replaced CA stays trusted after the members have new certificates, so that
                      clients can get theirs. 1h unless set, and at least 10s.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                    type: string
                  client:
                    description: TLS on the client port.
                    nullable: true
                    properties:
                      caSecretRefs:
                        description: |-
                          Further CAs to trust, each the entry ca.crt of a Secret unless key names another. With them,
                          the certificate's own Secret needs no ca.crt. They do not apply to managed certificates.
                        items:
                          description: One entry of a Secret in the same namespace.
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
                        maxItems: 8
                        type: array
                      certManager:
                        description: Have cert-manager issue the certificates.
                        nullable: true
                        properties:
                          operatorClientIssuerRef:
                            description: |-
                              Signs the operator's, into CLUSTER-operator-client-tls. With it, every client needs a
                              certificate.
                            nullable: true
                            properties:
                              kind:
                                default: Issuer
                                description: Issuer or ClusterIssuer.
                                enum:
                                - Issuer
                                - ClusterIssuer
                                type: string
                              name:
                                description: The issuer's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          serverIssuerRef:
                            description: Signs the members' certificate, into the Secret CLUSTER-server-tls.
                            properties:
                              kind:
                                default: Issuer
                                description: Issuer or ClusterIssuer.
                                enum:
                                - Issuer
                                - ClusterIssuer
                                type: string
                              name:
                                description: The issuer's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - serverIssuerRef
                        type: object
                      extraSANs:
                        description: |-
                          Further DNS names and IP addresses for the server certificate. Names of Services in other
                          namespaces are refused.
                        items:
                          maxLength: 253
                          pattern: ^(\*\.)?[-A-Za-z0-9_:][-A-Za-z0-9_.:]*$
                          type: string
                        maxItems: 64
                        type: array
                      managed:
                        description: Have the operator issue the certificates, from a CA of its own.
                        properties:
                          caValidity:
                            description: 'How long the CA lasts: 3650d unless set, and at least 1m. It is rotated when a third is left.'
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                            type: string
                          requireClientCert:
                            description: Whether every client needs a certificate. true unless set.
                            type: boolean
                          validity:
                            description: |-
                              How long a certificate lasts: 90d unless set, and at least 30s. It is renewed when a third
                              is left.
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                            type: string
                        type: object
                      operatorClientSecretRef:
                        description: A Secret with the operator's tls.crt and tls.key. With it, every client needs a certificate.
                        nullable: true
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      serverSecretRef:
                        description: A Secret with the members' tls.crt, tls.key and ca.crt.
                        nullable: true
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of serverSecretRef, certManager and managed
                      rule: '[has(self.serverSecretRef), has(self.certManager), has(self.managed)].filter(set, set).size() == 1'
                    - message: operatorClientSecretRef goes with serverSecretRef; otherwise use certManager.operatorClientIssuerRef or managed.requireClientCert
                      rule: '!has(self.operatorClientSecretRef) || has(self.serverSecretRef)'
                  peer:
                    description: |-
                      Mutual TLS between the members. Unset, it is managed wherever clients need TLS or a login,
                      since the peer port would be a way around those.
                    nullable: true
                    properties:
                      caSecretRefs:
                        description: |-
                          Further CAs to trust, each the entry ca.crt of a Secret unless key names another. With them,
                          the certificate's own Secret needs no ca.crt. They do not apply to managed certificates.
                        items:
                          description: One entry of a Secret in the same namespace.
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
                        maxItems: 8
                        type: array
                      certManager:
                        description: Have cert-manager issue the certificate.
                        nullable: true
                        properties:
                          issuerRef:
                            description: Signs the certificate, into the Secret CLUSTER-peer-tls.
                            properties:
                              kind:
                                default: Issuer
                                description: Issuer or ClusterIssuer.
                                enum:
                                - Issuer
                                - ClusterIssuer
                                type: string
                              name:
                                description: The issuer's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - issuerRef
                        type: object
                      managed:
                        description: Have the operator issue the certificate, from a CA that signs nothing else.
                        nullable: true
                        properties:
                          caValidity:
                            description: 'How long the CA lasts: 3650d unless set, and at least 1m. It is rotated when a third is left.'
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                            type: string
                          validity:
                            description: |-
                              How long a certificate lasts: 90d unless set, and at least 30s. It is renewed when a third
                              is left.
                            maxLength: 32
                            nullable: true
                            pattern: ^([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h|d|w))+$
                            type: string
                        type: object
                      plaintext:
                        description: |-
                          No TLS between the members. Whoever reaches port 2380 can then bypass client TLS and
                          authentication.
                        type: boolean
                      secretRef:
                        description: A Secret with tls.crt, tls.key and ca.crt. The certificate serves and dials.
                        nullable: true
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                    type: object
                    x-kubernetes-validations:
                    - message: 'set exactly one of secretRef, certManager, managed and plaintext: true'
                      rule: '[has(self.secretRef), has(self.certManager), has(self.managed), has(self.plaintext) && self.plaintext].filter(set, set).size() == 1'
                type: object
              tolerations:
                description: The Pods' tolerations.
                items:
                  description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: Effect indicates the taint effect to match.
                      type: string
                    key:
                      description: Key is the taint key that the toleration applies to.
                      type: string
                    operator:
                      description: Operator represents a key's relationship to the value.
                      type: string
                    tolerationSeconds:
                      description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint.
                      format: int64
                      type: integer
                    value:
                      description: Value is the taint value the toleration matches to.
                      type: string
                  type: object
                maxItems: 32
                type: array
              topologySpreadConstraints:
                description: The Pods' topology spread constraints.
                items:
                  description: TopologySpreadConstraint specifies how to spread matching pods among the given topology.
                  properties:
                    labelSelector:
                      description: LabelSelector is used to find matching pods.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector requirements.
                          items:
                            description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: operator represents a key's relationship to a set of values.
                                type: string
                              values:
                                description: values is an array of string values.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: matchLabels is a map of {key,value} pairs.
                          type: object
                      type: object
                    matchLabelKeys:
                      description: MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated.
                      items:
                        type: string
                      type: array
                    maxSkew:
                      description: MaxSkew describes the degree to which pods may be unevenly distributed.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    minDomains:
                      description: MinDomains indicates a minimum number of eligible domains.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    nodeAffinityPolicy:
                      description: NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew.
                      type: string
                    nodeTaintsPolicy:
                      description: NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew.
                      type: string
                    topologyKey:
                      description: TopologyKey is the key of node labels.
                      type: string
                    whenUnsatisfiable:
                      description: WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint.
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                maxItems: 32
                type: array
              version:
                description: |-
                  The etcd release, such as 3.6.14. In an EtcdCluster's spec, "3.6" follows the manager's
                  catalog. Raise or lower it by one minor version at a time.
                maxLength: 20
                pattern: ^\d{1,6}\.\d{1,6}(\.\d{1,6})?$
                type: string
            required:
            - version
            type: object
            x-kubernetes-validations:
            - message: 'a cluster in memory cannot pause at 0 replicas: its data would be lost'
              rule: self.replicas > 0 || self.storage.medium != 'Memory'
            - message: 'the operator reads the cause of a crash from a log in JSON: remove logger and log-format from options.extraArgs'
              rule: '!has(self.options) || !has(self.options.extraArgs) || ((!(''logger'' in self.options.extraArgs) || self.options.extraArgs[''logger''].matches(''^zap[[:space:]]*$'')) && (!(''log-format'' in self.options.extraArgs) || self.options.extraArgs[''log-format''].matches(''^json[[:space:]]*$'')))'
            - message: version must be 3.4.0 or a later 3.x
              rule: self.version.matches('^3[.]([4-9]|[1-9][0-9]+)([.]|$)')
            - message: 'image holds one release: name that in version, such as 3.6.14'
              rule: '!has(self.image) || self.image == '''' || self.version.matches(''[.].*[.]'')'
            - message: storage.size must be above zero
              rule: quantity(string(self.storage.size)).isGreaterThan(quantity('0'))
            - message: 'storage.size must be at least 64Mi in memory: etcd sets 64 MB aside for its log when it starts'
              rule: self.storage.medium != 'Memory' || !quantity(string(self.storage.size)).isLessThan(quantity('64Mi'))
            - message: auth.enabled needs tls.client, so that no password travels in the clear; to accept that, set auth.allowPlaintext
              rule: '!(has(self.auth) && has(self.auth.enabled) && self.auth.enabled) || (has(self.tls) && has(self.tls.client)) || (has(self.auth.allowPlaintext) && self.auth.allowPlaintext)'
            - message: auth.enabled needs auth.rootCredentialsSecretRef
              rule: '!(has(self.auth) && has(self.auth.enabled) && self.auth.enabled) || has(self.auth.rootCredentialsSecretRef)'
            - message: 'storage.medium cannot change: take a snapshot and restore it into a new cluster'
              rule: self.storage.medium == oldSelf.storage.medium
            - message: storage.size cannot shrink
              rule: quantity(string(self.storage.size)).compareTo(quantity(string(oldSelf.storage.size))) >= 0
            - message: 'bootstrap is read only when the cluster is created and cannot change: create a new EtcdCluster'
              rule: has(self.bootstrap) == has(oldSelf.bootstrap) && (!has(self.bootstrap) || self.bootstrap == oldSelf.bootstrap)
            - message: headlessServiceName is part of the members' URLs and cannot change
              rule: has(self.headlessServiceName) == has(oldSelf.headlessServiceName) && (!has(self.headlessServiceName) || self.headlessServiceName == oldSelf.headlessServiceName)
            - message: 'bootstrap.restore needs a volume: storage.medium cannot be Memory'
              rule: '!has(self.bootstrap) || !has(self.bootstrap.restore) || self.storage.medium != ''Memory'''
            - message: 'standby needs a volume: storage.medium cannot be Memory'
              rule: '!has(self.standby) || self.storage.medium != ''Memory'''
            - message: standby needs backup.continuous, into a folder of its own, for the other site to follow
              rule: '!has(self.standby) || (has(self.backup) && has(self.backup.continuous))'
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw.
            nullable: true
            properties:
              assignedIDs:
                description: The IDs of its OpenShift namespace, if members and agents run under those.
                nullable: true
                properties:
                  group:
                    description: Their runAsGroup, and the Pods' fsGroup.
                    format: int64
                    type: integer
                  user:
                    description: The containers' runAsUser.
                    format: int64
                    type: integer
                required:
                - group
                - user
                type: object
              authEnabled:
                description: Whether etcd has authentication on.
                type: boolean
              backup:
                description: The state of spec.backup.
                nullable: true
                properties:
                  failures:
                    description: How many snapshots have failed since.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  folder:
                    description: The folder that the rest describes.
                    type: string
                  lastFailure:
                    description: The last of those.
                    nullable: true
                    properties:
                      message:
                        description: The cause.
                        type: string
                      time:
                        description: When it failed.
                        format: date-time
                        type: string
                    required:
                    - message
                    - time
                    type: object
                  lastSnapshotClusterID:
                    description: The cluster ID that it was taken under.
                    nullable: true
                    type: string
                  lastSnapshotFinal:
                    description: Whether it is marked final.
                    type: boolean
                  lastSnapshotInDoubt:
                    description: |-
                      Whether a member has been found corrupt since, so that it may hold the damage. Another
                      snapshot follows once the members agree.
                    type: boolean
                  lastSnapshotRevision:
                    description: It holds every write up to this revision.
                    format: int64
                    nullable: true
                    type: integer
                  lastSnapshotSizeBytes:
                    description: Its size in the store.
                    format: int64
                    nullable: true
                    type: integer
                  lastSnapshotTime:
                    description: When the newest good snapshot was taken.
                    format: date-time
                    nullable: true
                    type: string
                  lastSnapshotURI:
                    description: Where it is.
                    nullable: true
                    type: string
                  lastVerifiedTime:
                    description: When a restore test last succeeded.
                    format: date-time
                    nullable: true
                    type: string
                  restorableFrom:
                    description: With continuous backup, the earliest moment that can be restored.
                    format: date-time
                    nullable: true
                    type: string
                  restorableTo:
                    description: The latest moment that can be restored, updated once a minute.
                    format: date-time
                    nullable: true
                    type: string
                  since:
                    description: Since when backups go to that folder.
                    format: date-time
                    nullable: true
                    type: string
                  verifyFailure:
                    description: The last restore test, if it failed.
                    nullable: true
                    properties:
                      message:
                        description: The cause.
                        type: string
                      time:
                        description: When it failed.
                        format: date-time
                        type: string
                    required:
                    - message
                    - time
                    type: object
                type: object
              brokenMembers:
                description: The number of members whose data is lost.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              catalog:
                description: What it has of the manager's catalog.
                properties:
                  images:
                    description: The images from the catalog that members have, or are to get.
                    items:
                      type: string
                    type: array
                  release:
                    description: The catalog's entry for spec.version, as the operator last read it.
                    type: string
                type: object
              clusterID:
                description: etcd's cluster ID, in hexadecimal.
                nullable: true
                type: string
              clusterToken:
                description: The token from which etcd derived the cluster ID.
                nullable: true
                type: string
              conditions:
                description: Available, Progressing, Degraded, Initialized and Ready.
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
              demotionToken:
                description: |-
                  Names the data that it stopped with when it became a standby. As the other site's
                  spec.standby.promotionToken, it completes the switchover.
                nullable: true
                type: string
              endpoints:
                description: Each voter's own URL, for clients that balance by themselves.
                items:
                  description: Where one voter takes clients.
                  properties:
                    member:
                      description: The member's name.
                      type: string
                    serving:
                      description: False while it is unhealthy, or is drained for a restart or a defragmentation.
                      type: boolean
                    url:
                      description: Its client URL, which lasts as long as the member does.
                      type: string
                  required:
                  - member
                  - serving
                  - url
                  type: object
                type: array
              leader:
                description: The member that leads.
                nullable: true
                type: string
              lineage:
                description: |-
                  Identifies the data's history. A cluster that starts empty begins a lineage, and one that is
                  restored continues its backup's. A backup folder belongs to one lineage.
                nullable: true
                type: string
              mirrors:
                description: The same for each of spec.backup.mirrors.
                items:
                  description: What the backup folder is known to hold.
                  properties:
                    failures:
                      description: How many snapshots have failed since.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    folder:
                      description: The folder that the rest describes.
                      type: string
                    lastFailure:
                      description: The last of those.
                      nullable: true
                      properties:
                        message:
                          description: The cause.
                          type: string
                        time:
                          description: When it failed.
                          format: date-time
                          type: string
                      required:
                      - message
                      - time
                      type: object
                    lastSnapshotClusterID:
                      description: The cluster ID that it was taken under.
                      nullable: true
                      type: string
                    lastSnapshotFinal:
                      description: Whether it is marked final.
                      type: boolean
                    lastSnapshotInDoubt:
                      description: |-
                        Whether a member has been found corrupt since, so that it may hold the damage. Another
                        snapshot follows once the members agree.
                      type: boolean
                    lastSnapshotRevision:
                      description: It holds every write up to this revision.
                      format: int64
                      nullable: true
                      type: integer
                    lastSnapshotSizeBytes:
                      description: Its size in the store.
                      format: int64
                      nullable: true
                      type: integer
                    lastSnapshotTime:
                      description: When the newest good snapshot was taken.
                      format: date-time
                      nullable: true
                      type: string
                    lastSnapshotURI:
                      description: Where it is.
                      nullable: true
                      type: string
                    lastVerifiedTime:
                      description: When a restore test last succeeded.
                      format: date-time
                      nullable: true
                      type: string
                    name:
                      description: The mirror's name.
                      type: string
                    restorableFrom:
                      description: With continuous backup, the earliest moment that can be restored.
                      format: date-time
                      nullable: true
                      type: string
                    restorableTo:
                      description: The latest moment that can be restored, updated once a minute.
                      format: date-time
                      nullable: true
                      type: string
                    since:
                      description: Since when backups go to that folder.
                      format: date-time
                      nullable: true
                      type: string
                    verifyFailure:
                      description: The last restore test, if it failed.
                      nullable: true
                      properties:
                        message:
                          description: The cause.
                          type: string
                        time:
                          description: When it failed.
                          format: date-time
                          type: string
                      required:
                      - message
                      - time
                      type: object
                  required:
                  - name
                  type: object
                type: array
              observed:
                description: The settings that the operator is working towards.
                nullable: true
                properties:
                  additionalMetadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to add.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                          rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                        - message: keys and values together can have at most 245760 characters
                          rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to add.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                          rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    type: object
                  affinity:
                    description: The Pods' affinity.
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                            items:
                              description: An empty preferred scheduling term matches all objects with implicit weight 0 (i.e.
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: Represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: An array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: Represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: An array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: Weight associated with matching the corresponding nodeSelectorTerm, in the range 1-100.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                            properties:
                              nodeSelectorTerms:
                                description: Required.
                                items:
                                  description: A null or empty node selector term matches no objects.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: Represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: An array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: Represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: An array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: Describes pod affinity scheduling rules (e.g.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                            items:
                              description: The weights of all of the matched WeightedPodAffinityTerm fields are added per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required.
                                  properties:
                                    labelSelector:
                                      description: A label query over a set of resources, in this case pods.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list of label selector requirements.
                                          items:
                                            description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: operator represents a key's relationship to a set of values.
                                                type: string
                                              values:
                                                description: values is an array of string values.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: matchLabels is a map of {key,value} pairs.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: A label query over the set of namespaces that the term applies to.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list of label selector requirements.
                                          items:
                                            description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: operator represents a key's relationship to a set of values.
                                                type: string
                                              values:
                                                description: values is an array of string values.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: matchLabels is a map of {key,value} pairs.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: namespaces specifies a static list of namespace names that the term applies to.
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: weight associated with matching the corresponding podAffinityTerm, in the range 1-100.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                            items:
                              description: Defines a set of pods (namely those matching the labelSelector relative to the given namespace(s)) that this pod should be co-located (affinity) or not co-located (anti-affinity) with, where co-located is defined as running on a node whose value of the label with key <topologyKey> matches that of any node on which a pod of the set of pods is running
                              properties:
                                labelSelector:
                                  description: A label query over a set of resources, in this case pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: A label query over the set of namespaces that the term applies to.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                namespaces:
                                  description: namespaces specifies a static list of namespace names that the term applies to.
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: Describes pod anti-affinity scheduling rules (e.g.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: The scheduler will prefer to schedule pods to nodes that satisfy the anti-affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                            items:
                              description: The weights of all of the matched WeightedPodAffinityTerm fields are added per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required.
                                  properties:
                                    labelSelector:
                                      description: A label query over a set of resources, in this case pods.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list of label selector requirements.
                                          items:
                                            description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: operator represents a key's relationship to a set of values.
                                                type: string
                                              values:
                                                description: values is an array of string values.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: matchLabels is a map of {key,value} pairs.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: A label query over the set of namespaces that the term applies to.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list of label selector requirements.
                                          items:
                                            description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: operator represents a key's relationship to a set of values.
                                                type: string
                                              values:
                                                description: values is an array of string values.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: matchLabels is a map of {key,value} pairs.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: namespaces specifies a static list of namespace names that the term applies to.
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: weight associated with matching the corresponding podAffinityTerm, in the range 1-100.
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: If the anti-affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                            items:
                              description: Defines a set of pods (namely those matching the labelSelector relative to the given namespace(s)) that this pod should be co-located (affinity) or not co-located (anti-affinity) with, where co-located is defined as running on a node whose value of the label with key <topologyKey> matches that of any node on which a pod of the set of pods is running
                              properties:
                                labelSelector:
                                  description: A label query over a set of resources, in this case pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: A label query over the set of namespaces that the term applies to.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                namespaces:
                                  description: namespaces specifies a static list of namespace names that the term applies to.
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  image:
                    description: The etcd image, with a tag or digest, in place of the manager's.
                    maxLength: 512
                    pattern: ^$|^[^\s@]+(:\w[\w.-]*|@[a-z0-9]+:[0-9a-f]{32,})$
                    type: string
                  imagePullSecrets:
                    description: Secrets for pulling the etcd and operator images.
                    items:
                      description: Names an object in the same namespace.
                      properties:
                        name:
                          default: ''
                          description: The object's name.
                          maxLength: 253
                          type: string
                      type: object
                      x-kubernetes-map-type: atomic
                    maxItems: 32
                    type: array
                  nodeSelector:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a member's node must have.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                  options:
                    description: etcd's own settings.
                    properties:
                      autoCompactionMode:
                        description: Whether autoCompactionRetention counts time or revisions.
                        enum:
                        - periodic
                        - revision
                        - null
                        nullable: true
                        type: string
                      autoCompactionRetention:
                        description: 'How much history etcd keeps: a duration such as 1h, or a number of hours or revisions.'
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$|^[0-9]+$
                        type: string
                      extraArgs:
                        additionalProperties:
                          type: string
                        description: 'Further etcd flags, without their dashes, such as max-txn-ops: "512".'
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: write flag names in lower case and without leading dashes, such as max-txn-ops
                          rule: self.all(flag, flag.matches('^[a-z][a-z0-9-]*$'))
                        - message: the operator owns etcd's name, directories, URLs, bootstrap, log output and certificate flags
                          rule: self.all(flag, !flag.matches('^(name|data-dir|wal-dir|config-file|force-new-cluster|strict-reconfig-check|initial-cluster.*|.*-urls|discovery.*|proxy.*|.*(cert|key|ca)-file|.*cert-auth|.*auto-tls|log-outputs?)$'))
                        - message: set the quota, compaction and snapshot count through their own fields under options
                          rule: self.all(flag, !(flag in ['quota-backend-bytes', 'auto-compaction-mode', 'auto-compaction-retention', 'snapshot-count']))
                        - message: flags and values together can have at most 8192 characters
                          rule: self.map(flag, size(flag) + size(self[flag])).sum() <= 8192
                      quotaBackendBytes:
                        description: The database size at which etcd refuses writes; 0 is etcd's 2 GiB.
                        format: int64
                        minimum: 0
                        nullable: true
                        type: integer
                      snapshotCount:
                        description: The number of raft entries between etcd's internal snapshots.
                        format: int64
                        minimum: 1
                        nullable: true
                        type: integer
                    type: object
                  podTemplate:
                    description: Merged over each member's Pod, whose container is named etcd.
                    properties:
                      metadata:
                        description: Labels and annotations for the Pods.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Annotations to add.
                            maxProperties: 256
                            type: object
                            x-kubernetes-validations:
                            - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                              rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                            - message: keys and values together can have at most 245760 characters
                              rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                          labels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                            description: Labels to add.
                            maxProperties: 256
                            type: object
                            x-kubernetes-validations:
                            - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                              rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                        type: object
                      spec:
                        description: Part of a Pod's spec.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  priorityClassName:
                    description: The Pods' priority class.
                    maxLength: 253
                    type: string
                  replicas:
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  resources:
                    description: The etcd container's resources.
                    properties:
                      claims:
                        description: Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: Name must match the name of one entry in pod.spec.resourceClaims of the Pod where this field is used.
                              type: string
                            request:
                              description: Request is the name chosen for a request in the referenced claim.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: Quantity is a fixed-point representation of a number.
                          x-kubernetes-int-or-string: true
                        description: Limits describes the maximum amount of compute resources allowed.
                        type: object
                      requests:
                        additionalProperties:
                          description: Quantity is a fixed-point representation of a number.
                          x-kubernetes-int-or-string: true
                        description: Requests describes the minimum amount of compute resources required.
                        type: object
                    type: object
                  storage:
                    default:
                      medium: ''
                      size: 1Gi
                    description: Where each member keeps its data.
                    properties:
                      medium:
                        default: ''
                        description: Empty for a PersistentVolumeClaim, or Memory for a tmpfs that goes with the Pod.
                        enum:
                        - ''
                        - Memory
                        type: string
                      size:
                        default: 1Gi
                        description: The size of each member's volume.
                        maxLength: 32
                        nullable: true
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      storageClassName:
                        description: The volumes' class.
                        maxLength: 253
                        nullable: true
                        type: string
                      whenDeleted:
                        description: 'Delete: the volumes and the operator''s CA go with the EtcdCluster.'
                        enum:
                        - Delete
                        - Retain
                        - null
                        nullable: true
                        type: string
                    type: object
                  tolerations:
                    description: The Pods' tolerations.
                    items:
                      description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: Effect indicates the taint effect to match.
                          type: string
                        key:
                          description: Key is the taint key that the toleration applies to.
                          type: string
                        operator:
                          description: Operator represents a key's relationship to the value.
                          type: string
                        tolerationSeconds:
                          description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint.
                          format: int64
                          type: integer
                        value:
                          description: Value is the taint value the toleration matches to.
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                  topologySpreadConstraints:
                    description: The Pods' topology spread constraints.
                    items:
                      description: TopologySpreadConstraint specifies how to spread matching pods among the given topology.
                      properties:
                        labelSelector:
                          description: LabelSelector is used to find matching pods.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector requirements.
                              items:
                                description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship to a set of values.
                                    type: string
                                  values:
                                    description: values is an array of string values.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs.
                              type: object
                          type: object
                        matchLabelKeys:
                          description: MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated.
                          items:
                            type: string
                          type: array
                        maxSkew:
                          description: MaxSkew describes the degree to which pods may be unevenly distributed.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        minDomains:
                          description: MinDomains indicates a minimum number of eligible domains.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        nodeAffinityPolicy:
                          description: NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew.
                          type: string
                        nodeTaintsPolicy:
                          description: NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew.
                          type: string
                        topologyKey:
                          description: TopologyKey is the key of node labels.
                          type: string
                        whenUnsatisfiable:
                          description: WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint.
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    maxItems: 32
                    type: array
                  version:
                    description: The etcd release, such as 3.6.14.
                    maxLength: 20
                    pattern: ^\d{1,6}\.\d{1,6}\.\d{1,6}$
                    type: string
                required:
                - replicas
                - version
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              previousClusterIDs:
                description: The cluster IDs from before its restores in place, the latest first.
                items:
                  type: string
                type: array
              progressDeadline:
                description: When the work under way will count as overdue.
                format: date-time
                nullable: true
                type: string
              readyMembers:
                default: 0
                description: The number of healthy voters.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              restoredFrom:
                description: The other cluster's backup that the data comes from.
                nullable: true
                properties:
                  clusterID:
                    description: That cluster's ID.
                    type: string
                  revision:
                    description: Its revision.
                    format: int64
                    type: integer
                  time:
                    description: When the restore ran.
                    format: date-time
                    type: string
                required:
                - clusterID
                - revision
                - time
                type: object
              rollout:
                description: The latest voluntary work.
                nullable: true
                properties:
                  changes:
                    description: What changes, such as "version 3.6.14", or a field with a hash of its new value.
                    items:
                      type: string
                    type: array
                  halt:
                    description: The changes that left this cluster unhealthy, and start on no other until they are resumed.
                    nullable: true
                    properties:
                      changes:
                        description: As in rollout.changes.
                        items:
                          type: string
                        type: array
                      message:
                        description: What was wrong with it.
                        type: string
                      since:
                        description: When the cluster got stuck.
                        format: date-time
                        type: string
                    required:
                    - changes
                    - message
                    - since
                    type: object
                  heldUpSince:
                    description: Since when it has waited for a member, a snapshot that fails or a write that is refused.
                    format: date-time
                    nullable: true
                    type: string
                  message:
                    description: The same in a sentence.
                    type: string
                  phase:
                    description: Waiting, Running, Stuck or Done.
                    enum:
                    - Stuck
                    - Running
                    - Waiting
                    - Done
                    type: string
                  reason:
                    description: Why it is in this phase, in one word.
                    type: string
                  since:
                    description: When these changes were first seen.
                    format: date-time
                    type: string
                  startedAt:
                    description: When it last began to run.
                    format: date-time
                    nullable: true
                    type: string
                  startsAt:
                    description: When the window that it waits for opens.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - changes
                - message
                - phase
                - reason
                - since
                type: object
              selector:
                description: The label selector of the members' Pods.
                nullable: true
                type: string
              standby:
                description: Present while it is a standby.
                nullable: true
                properties:
                  clusterID:
                    description: The ID of the cluster whose data it has.
                    nullable: true
                    type: string
                  revision:
                    description: It has at least this revision.
                    format: int64
                    nullable: true
                    type: integer
                  snapshotTime:
                    description: Its users and roles are as of this snapshot.
                    format: date-time
                    nullable: true
                    type: string
                  time:
                    description: It has every write from before this. The time since is its lag.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              version:
                description: The oldest etcd release that a member runs.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: EtcdCluster
        type: object
        x-kubernetes-validations:
        - message: headlessServiceName cannot be the client Service's name
          rule: '!has(self.spec.headlessServiceName) || self.spec.headlessServiceName != self.metadata.name + ''-client'''
        - message: 'the name becomes a Service''s: use at most 56 lower-case letters, digits and dashes, starting with a letter'
          rule: size(self.metadata.name) <= 56 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.readyMembers
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: etcddefrags.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdDefrag
    plural: etcddefrags
    singular: etcddefrag
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.defragmented
      name: Defragmented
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
        description: One defragmentation of an EtcdCluster's members, one at a time and the leader last.
        properties:
          spec:
            description: Which cluster to defragment, and which of its members. Only the TTL can change.
            properties:
              clusterRef:
                description: The cluster to defragment.
                properties:
                  name:
                    default: ''
                    description: The object's name.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              rule:
                description: Which members are worth it. Unset, those with more than 200Mi to give back.
                nullable: true
                properties:
                  all:
                    description: Every member, whatever its size.
                    type: boolean
                  freeSpaceAbove:
                    description: A member whose database has more free space than this; 200Mi unless set.
                    maxLength: 32
                    nullable: true
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  minReclaim:
                    description: The free space that such a member must have as well; 32Mi unless set.
                    maxLength: 32
                    nullable: true
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  quotaUsageAbove:
                    description: Also a member whose database is over this share of the quota, such as 80%.
                    nullable: true
                    pattern: ^([1-9][0-9]?|100)%$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'all takes every member: leave out freeSpaceAbove, quotaUsageAbove and minReclaim'
                  rule: '!has(self.all) || !self.all || !(has(self.freeSpaceAbove) || has(self.quotaUsageAbove) || has(self.minReclaim))'
                - message: freeSpaceAbove must be above zero
                  rule: '!has(self.freeSpaceAbove) || quantity(string(self.freeSpaceAbove)).isGreaterThan(quantity(''0''))'
                - message: minReclaim must be above zero
                  rule: '!has(self.minReclaim) || quantity(string(self.minReclaim)).isGreaterThan(quantity(''0''))'
                - message: minReclaim applies only with quotaUsageAbove
                  rule: '!has(self.minReclaim) || has(self.quotaUsageAbove)'
                - message: minReclaim cannot be more than freeSpaceAbove
                  rule: '!has(self.minReclaim) || !has(self.freeSpaceAbove) || !quantity(string(self.minReclaim)).isGreaterThan(quantity(string(self.freeSpaceAbove)))'
              ttlSecondsAfterFinished:
                description: Delete this object so long after it has completed or failed.
                format: int32
                maximum: 2147483647
                minimum: 0
                nullable: true
                type: integer
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: 'clusterRef and rule cannot change: create another EtcdDefrag'
              rule: self.clusterRef == oldSelf.clusterRef && has(self.rule) == has(oldSelf.rule) && (!has(self.rule) || self.rule == oldSelf.rule)
            - message: clusterRef.name must name an EtcdCluster
              rule: size(self.clusterRef.name) > 0
          status:
            default:
              observedGeneration: -1
            description: How the defragmentation went.
            nullable: true
            properties:
              completedAt:
                description: When it completed or failed.
                format: date-time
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
              defragmented:
                default: 0
                description: The number of members defragmented so far.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              members:
                description: Each voter's result.
                items:
                  properties:
                    dbSizeAfter:
                      description: Its size afterwards.
                      format: int64
                      nullable: true
                      type: integer
                    dbSizeBefore:
                      description: The database's size in bytes before it was defragmented.
                      format: int64
                      nullable: true
                      type: integer
                    finishedAt:
                      description: When it was finished.
                      format: date-time
                      nullable: true
                      type: string
                    name:
                      description: The member's name.
                      type: string
                    outcome:
                      default: Pending
                      description: Pending, Skipped, Defragmented or Failed.
                      enum:
                      - Pending
                      - Skipped
                      - Defragmented
                      - Failed
                      type: string
                    reason:
                      description: Why it was skipped or failed, in one word.
                      nullable: true
                      type: string
                    reclaimedBytes:
                      description: The difference.
                      format: int64
                      nullable: true
                      type: integer
                    role:
                      description: leader or follower, when the run began.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              observedGeneration:
                description: -1 until the operator has seen the object.
                format: int64
                type: integer
              phase:
                description: Pending, Running, and in the end Complete or Failed.
                enum:
                - Pending
                - Running
                - Complete
                - Failed
                - null
                nullable: true
                type: string
              startedAt:
                description: When it began to run.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: EtcdDefrag
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
                minimum: 1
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
                    minimum: 1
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: etcdmembers.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdMember
    plural: etcdmembers
    singular: etcdmember
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.version
      name: Running
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: One member of an EtcdCluster. Deleting it asks for the member to be replaced, when that is safe.
        properties:
          spec:
            description: The settings that this member runs with. The operator writes them; edit the EtcdCluster.
            properties:
              additionalMetadata:
                description: Labels and annotations for the member's Pod and volume.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    - message: keys and values together can have at most 245760 characters
                      rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to add. The operator's own keys win.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                type: object
              affinity:
                description: |-
                  The Pods' affinity. With no podAntiAffinity and no topologySpreadConstraints, members
                  prefer separate nodes and zones.
                properties:
                  nodeAffinity:
                    description: Describes node affinity scheduling rules for the pod.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                        items:
                          description: An empty preferred scheduling term matches all objects with implicit weight 0 (i.e.
                          properties:
                            preference:
                              description: A node selector term, associated with the corresponding weight.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements by node's labels.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  description: A list of node selector requirements by node's fields.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              description: Weight associated with matching the corresponding nodeSelectorTerm, in the range 1-100.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                        properties:
                          nodeSelectorTerms:
                            description: Required.
                            items:
                              description: A null or empty node selector term matches no objects.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements by node's labels.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  description: A list of node selector requirements by node's fields.
                                  items:
                                    description: A node selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: Represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: An array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    description: Describes pod affinity scheduling rules (e.g.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The scheduler will prefer to schedule pods to nodes that satisfy the affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                        items:
                          description: The weights of all of the matched WeightedPodAffinityTerm fields are added per-node to find the most preferred node(s)
                          properties:
                            podAffinityTerm:
                              description: Required.
                              properties:
                                labelSelector:
                                  description: A label query over a set of resources, in this case pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: A label query over the set of namespaces that the term applies to.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                namespaces:
                                  description: namespaces specifies a static list of namespace names that the term applies to.
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              description: weight associated with matching the corresponding podAffinityTerm, in the range 1-100.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: If the affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                        items:
                          description: Defines a set of pods (namely those matching the labelSelector relative to the given namespace(s)) that this pod should be co-located (affinity) or not co-located (anti-affinity) with, where co-located is defined as running on a node whose value of the label with key <topologyKey> matches that of any node on which a pod of the set of pods is running
                          properties:
                            labelSelector:
                              description: A label query over a set of resources, in this case pods.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              description: A label query over the set of namespaces that the term applies to.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            namespaces:
                              description: namespaces specifies a static list of namespace names that the term applies to.
                              items:
                                type: string
                              type: array
                            topologyKey:
                              description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    description: Describes pod anti-affinity scheduling rules (e.g.
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        description: The scheduler will prefer to schedule pods to nodes that satisfy the anti-affinity expressions specified by this field, but it may choose a node that violates one or more of the expressions.
                        items:
                          description: The weights of all of the matched WeightedPodAffinityTerm fields are added per-node to find the most preferred node(s)
                          properties:
                            podAffinityTerm:
                              description: Required.
                              properties:
                                labelSelector:
                                  description: A label query over a set of resources, in this case pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: A label query over the set of namespaces that the term applies to.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label selector requirements.
                                      items:
                                        description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: operator represents a key's relationship to a set of values.
                                            type: string
                                          values:
                                            description: values is an array of string values.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: matchLabels is a map of {key,value} pairs.
                                      type: object
                                  type: object
                                namespaces:
                                  description: namespaces specifies a static list of namespace names that the term applies to.
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              description: weight associated with matching the corresponding podAffinityTerm, in the range 1-100.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        description: If the anti-affinity requirements specified by this field are not met at scheduling time, the pod will not be scheduled onto the node.
                        items:
                          description: Defines a set of pods (namely those matching the labelSelector relative to the given namespace(s)) that this pod should be co-located (affinity) or not co-located (anti-affinity) with, where co-located is defined as running on a node whose value of the label with key <topologyKey> matches that of any node on which a pod of the set of pods is running
                          properties:
                            labelSelector:
                              description: A label query over a set of resources, in this case pods.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            matchLabelKeys:
                              description: MatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              description: MismatchLabelKeys is a set of pod label keys to select which pods will be taken into consideration.
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              description: A label query over the set of namespaces that the term applies to.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label selector requirements.
                                  items:
                                    description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: operator represents a key's relationship to a set of values.
                                        type: string
                                      values:
                                        description: values is an array of string values.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: matchLabels is a map of {key,value} pairs.
                                  type: object
                              type: object
                            namespaces:
                              description: namespaces specifies a static list of namespace names that the term applies to.
                              items:
                                type: string
                              type: array
                            topologyKey:
                              description: This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching the labelSelector in the specified namespaces, where co-located is defined as running on a node whose value of the label with key topologyKey matches that of any node on which any of the selected pods is running.
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              bootstrap:
                description: Whether this member is bootstrapping the cluster.
                type: boolean
              clusterName:
                description: The EtcdCluster that this member belongs to.
                minLength: 1
                type: string
              clusterToken:
                description: etcd's initial cluster token.
                type: string
              dormant:
                description: Whether this member is stopped because its cluster is paused.
                type: boolean
              image:
                description: |-
                  The etcd image, with a tag or digest, in place of the manager's. It must hold the release in
                  version, and needs a manager with --pod-overrides=all.
                maxLength: 512
                pattern: ^$|^[^\s@]+(:\w[\w.-]*|@[a-z0-9]+:[0-9a-f]{32,})$
                type: string
              imagePullSecrets:
                description: Secrets for pulling the etcd and operator images.
                items:
                  description: Names an object in the same namespace.
                  properties:
                    name:
                      default: ''
                      description: The object's name.
                      maxLength: 253
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 32
                type: array
              initialCluster:
                description: The peers that etcd is told of when it starts.
                type: string
              nodeSelector:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: Labels that a member's node must have.
                maxProperties: 32
                type: object
                x-kubernetes-validations:
                - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                  rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
              options:
                description: etcd's own settings.
                properties:
                  autoCompactionMode:
                    description: Whether autoCompactionRetention counts time or revisions.
                    enum:
                    - periodic
                    - revision
                    - null
                    nullable: true
                    type: string
                  autoCompactionRetention:
                    description: |-
                      How much history etcd keeps: a duration such as 1h, or a number of hours or revisions.
                      Unset, the operator compacts the oldest history when the quota is nearly used; 0 keeps all.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$|^[0-9]+$
                    type: string
                  extraArgs:
                    additionalProperties:
                      type: string
                    description: |-
                      Further etcd flags, without their dashes, such as max-txn-ops: "512". Flags that the
                      operator owns are refused.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: write flag names in lower case and without leading dashes, such as max-txn-ops
                      rule: self.all(flag, flag.matches('^[a-z][a-z0-9-]*$'))
                    - message: the operator owns etcd's name, directories, URLs, bootstrap, log output and certificate flags
                      rule: self.all(flag, !flag.matches('^(name|data-dir|wal-dir|config-file|force-new-cluster|strict-reconfig-check|initial-cluster.*|.*-urls|discovery.*|proxy.*|.*(cert|key|ca)-file|.*cert-auth|.*auto-tls|log-outputs?)$'))
                    - message: set the quota, compaction and snapshot count through their own fields under options
                      rule: self.all(flag, !(flag in ['quota-backend-bytes', 'auto-compaction-mode', 'auto-compaction-retention', 'snapshot-count']))
                    - message: flags and values together can have at most 8192 characters
                      rule: self.map(flag, size(flag) + size(self[flag])).sum() <= 8192
                  quotaBackendBytes:
                    description: |-
                      The database size at which etcd refuses writes; 0 is etcd's 2 GiB. Unset, it is chosen to
                      leave room on the volume for the write-ahead log and a defragmentation.
                    format: int64
                    minimum: 0
                    nullable: true
                    type: integer
                  snapshotCount:
                    description: The number of raft entries between etcd's internal snapshots.
                    format: int64
                    minimum: 1
                    nullable: true
                    type: integer
                type: object
              podTemplate:
                description: |-
                  Merged over each member's Pod, whose container is named etcd. The manager's --pod-overrides
                  decides which fields it may set.
                properties:
                  metadata:
                    description: Labels and annotations for the Pods.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to add. The operator's own keys win.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                          rule: self.all(key, key.matches('^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?([.][A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                        - message: keys and values together can have at most 245760 characters
                          rule: self.map(key, size(key) + size(self[key])).sum() <= 245760
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to add. The operator's own keys win.
                        maxProperties: 256
                        type: object
                        x-kubernetes-validations:
                        - message: a key is at most 63 letters, digits, '-', '_' and '.', after an optional DNS name and '/'
                          rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && key.indexOf('/') <= 253)
                    type: object
                  spec:
                    description: Part of a Pod's spec. Containers, volumes and variables are merged by name.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              priorityClassName:
                description: The Pods' priority class.
                maxLength: 253
                type: string
              replicas:
                default: 1
                description: Always 1.
                format: int32
                maximum: 1
                minimum: 1
                type: integer
              resources:
                description: The etcd container's resources. Unset, it requests 100m of CPU and 128Mi of memory.
                properties:
                  claims:
                    description: Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: Name must match the name of one entry in pod.spec.resourceClaims of the Pod where this field is used.
                          type: string
                        request:
                          description: Request is the name chosen for a request in the referenced claim.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      description: Quantity is a fixed-point representation of a number.
                      x-kubernetes-int-or-string: true
                    description: Limits describes the maximum amount of compute resources allowed.
                    type: object
                  requests:
                    additionalProperties:
                      description: Quantity is a fixed-point representation of a number.
                      x-kubernetes-int-or-string: true
                    description: Requests describes the minimum amount of compute resources required.
                    type: object
                type: object
              restore:
                description: The backup that is being restored to this member's volume.
                nullable: true
                properties:
                  bumpRevision:
                    description: |-
                      Raise the revision by this much and mark it compacted, so that clients of the source
                      cluster drop their caches. Unless set, at least 1000000000. 0 keeps the revisions.
                    format: int64
                    maximum: 1000000000000000
                    minimum: 0
                    nullable: true
                    type: integer
                  identitySecretRef:
                    description: |-
                      A Secret whose entry `identity` decrypts the backup. Unless set, the one of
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
                  source:
                    description: One snapshot, or a backup folder for its newest state.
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
                        minimum: 1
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
                      Take the backups that were made under this cluster ID. It is needed where a cluster and its
                      clone have both written to the folder.
                    maxLength: 18
                    nullable: true
                    pattern: ^(0x)?[0-9a-fA-F]{1,16}$
                    type: string
                required:
                - source
                type: object
                x-kubernetes-validations:
                - message: source.s3.key must name a snapshot, or a backup folder ending in /
                  rule: '!has(self.source.s3) || (has(self.source.s3.key) && size(self.source.s3.key) > 0)'
                - message: source.pvc.subPath must name a snapshot, or a backup folder ending in /
                  rule: '!has(self.source.pvc) || (has(self.source.pvc.subPath) && size(self.source.pvc.subPath) > 0)'
                - message: source.gcs.key must name a snapshot, or a backup folder ending in /
                  rule: '!has(self.source.gcs) || (has(self.source.gcs.key) && size(self.source.gcs.key) > 0)'
                - message: source.azure.key must name a snapshot, or a backup folder ending in /
                  rule: '!has(self.source.azure) || (has(self.source.azure.key) && size(self.source.azure.key) > 0)'
                - message: 'a url names one snapshot: target and timeline need a backup folder'
                  rule: '!has(self.source.url) || !(has(self.target) || has(self.timeline))'
              storage:
                default:
                  medium: ''
                  size: 1Gi
                description: Where each member keeps its data.
                properties:
                  medium:
                    default: ''
                    description: Empty for a PersistentVolumeClaim, or Memory for a tmpfs that goes with the Pod.
                    enum:
                    - ''
                    - Memory
                    type: string
                  size:
                    default: 1Gi
                    description: The size of each member's volume. It can grow but not shrink.
                    maxLength: 32
                    nullable: true
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: The volumes' class. Changing it moves the members to new volumes, one at a time.
                    maxLength: 253
                    nullable: true
                    type: string
                  whenDeleted:
                    description: |-
                      Delete: the volumes and the operator's CA go with the EtcdCluster. Retain: they stay, and a
                      new EtcdCluster of the same name resumes from them. Unset is Retain with spec.backup, and
                      Delete without.
                    enum:
                    - Delete
                    - Retain
                    - null
                    nullable: true
                    type: string
                type: object
              tls:
                description: The member's certificates.
                properties:
                  clientMTLS:
                    description: Whether clients need a certificate.
                    type: boolean
                  clientServerSecretRef:
                    description: The Secret that is mounted for the client port.
                    nullable: true
                    properties:
                      name:
                        default: ''
                        description: The object's name.
                        maxLength: 253
                        type: string
                    type: object
                    x-kubernetes-map-type: atomic
                  clientTrust:
                    description: Names the CA bundle that clients are checked against.
                    nullable: true
                    type: string
                  peerAutoTLS:
                    description: Whether etcd makes its own peer certificate, and checks none.
                    type: boolean
                  peerPlaintext:
                    description: 'While peer TLS is turned on or off: the member can dial with TLS, but listens without.'
                    type: boolean
                  peerSecretRef:
                    description: The Secret that is mounted for the peer port.
                    nullable: true
                    properties:
                      name:
                        default: ''
                        description: The object's name.
                        maxLength: 253
                        type: string
                    type: object
                    x-kubernetes-map-type: atomic
                  peerTrust:
                    description: Names the CA bundle that peers are checked against.
                    nullable: true
                    type: string
                type: object
              tolerations:
                description: The Pods' tolerations.
                items:
                  description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: Effect indicates the taint effect to match.
                      type: string
                    key:
                      description: Key is the taint key that the toleration applies to.
                      type: string
                    operator:
                      description: Operator represents a key's relationship to the value.
                      type: string
                    tolerationSeconds:
                      description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint.
                      format: int64
                      type: integer
                    value:
                      description: Value is the taint value the toleration matches to.
                      type: string
                  type: object
                maxItems: 32
                type: array
              topologySpreadConstraints:
                description: The Pods' topology spread constraints.
                items:
                  description: TopologySpreadConstraint specifies how to spread matching pods among the given topology.
                  properties:
                    labelSelector:
                      description: LabelSelector is used to find matching pods.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector requirements.
                          items:
                            description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: operator represents a key's relationship to a set of values.
                                type: string
                              values:
                                description: values is an array of string values.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: matchLabels is a map of {key,value} pairs.
                          type: object
                      type: object
                    matchLabelKeys:
                      description: MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated.
                      items:
                        type: string
                      type: array
                    maxSkew:
                      description: MaxSkew describes the degree to which pods may be unevenly distributed.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    minDomains:
                      description: MinDomains indicates a minimum number of eligible domains.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    nodeAffinityPolicy:
                      description: NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew.
                      type: string
                    nodeTaintsPolicy:
                      description: NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew.
                      type: string
                    topologyKey:
                      description: TopologyKey is the key of node labels.
                      type: string
                    whenUnsatisfiable:
                      description: WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint.
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                maxItems: 32
                type: array
              version:
                description: |-
                  The etcd release, such as 3.6.14. In an EtcdCluster's spec, "3.6" follows the manager's
                  catalog. Raise or lower it by one minor version at a time.
                maxLength: 20
                pattern: ^\d{1,6}\.\d{1,6}\.\d{1,6}$
                type: string
            required:
            - clusterName
            - clusterToken
            - initialCluster
            - version
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw of this member.
            nullable: true
            properties:
              conditions:
                description: 'Ready: whether the member is a healthy voter, and otherwise why not.'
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
              isVoter:
                default: false
                description: Whether the member votes.
                type: boolean
              memberID:
                description: etcd's member ID, in hexadecimal.
                nullable: true
                type: string
              observedGeneration:
                description: -1 until the operator has seen the object.
                format: int64
                type: integer
              podName:
                description: The member's Pod.
                nullable: true
                type: string
              podUID:
                description: The UID of the member's Pod.
                nullable: true
                type: string
              pvcName:
                description: The member's PersistentVolumeClaim.
                nullable: true
                type: string
              replicas:
                default: 0
                description: 1 while the member has a Pod.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              selector:
                description: The label selector of the member's Pod.
                nullable: true
                type: string
              version:
                description: The etcd version that the member last reported.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: EtcdMember
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
                    minimum: 1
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: etcdsites.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    kind: EtcdSite
    plural: etcdsites
    singular: etcdsite
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.accepted
      name: Accepted
      type: boolean
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .spec.driver
      name: Driver
      type: string
    - jsonPath: .spec.key
      name: Key
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: 'On a hub: one Kubernetes cluster that reports its etcd clusters. Deleting it revokes the site''s rights.'
        properties:
          spec:
            description: Who the site is, and whether it may report.
            properties:
              accepted:
                default: false
                description: Lets the holder of the key report as this site. It cannot be set at creation.
                type: boolean
              driver:
                default: Certificate
                description: 'The kind of credential that the site gets: Certificate or Token.'
                enum:
                - Certificate
                - Token
                type: string
              key:
                description: The fingerprint of the site's public key, which the site also logs.
                pattern: ^[0-9a-f]{32}$
                type: string
            required:
            - key
            type: object
            x-kubernetes-validations:
            - message: 'a site cannot be created as accepted: create it, then set spec.accepted'
              optionalOldSelf: true
              rule: oldSelf.hasValue() || !self.accepted
          status:
            default:
              observedGeneration: -1
            description: The hub writes the state and its message, and the site the rest.
            nullable: true
            properties:
              clusters:
                description: The site's last report, worst first.
                items:
                  properties:
                    health:
                      description: Its conditions in one word.
                      enum:
                      - Unavailable
                      - Unknown
                      - Degraded
                      - BackupFailing
                      - Progressing
                      - Paused
                      - Healthy
                      type: string
                    lastBackup:
                      description: When its newest good snapshot was taken, in RFC 3339.
                      maxLength: 32
                      nullable: true
                      type: string
                    name:
                      description: Its name.
                      pattern: ^[-a-z0-9.]{1,63}$
                      type: string
                    namespace:
                      description: The EtcdCluster's namespace.
                      pattern: ^[-a-z0-9]{1,63}$
                      type: string
                    ready:
                      description: Its healthy voters.
                      format: int64
                      type: integer
                    reason:
                      description: The reason of the condition that decided the health.
                      pattern: ^[A-Za-z0-9]{0,48}$
                      type: string
                    replicas:
                      description: The voters that its spec asks for.
                      format: int64
                      type: integer
                    sizeBytes:
                      description: Its largest database file, rounded down to two digits.
                      format: int64
                      nullable: true
                      type: integer
                    version:
                      description: The oldest etcd version among its members.
                      pattern: ^[0-9.]{0,32}$
                      type: string
                  required:
                  - health
                  - name
                  - namespace
                  - ready
                  - replicas
                  - version
                  type: object
                maxItems: 2000
                type: array
              conditions:
                description: Ready, which is true while the site is Connected.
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
                maxItems: 1
                type: array
              message:
                description: Why it is in that state.
                maxLength: 1024
                type: string
              observedGeneration:
                description: The generation of the spec that the state describes.
                format: int64
                nullable: true
                type: integer
              omitted:
                description: How many of the healthiest clusters did not fit.
                format: int64
                type: integer
              state:
                description: Pending, Refused, Unknown or Connected. The clusters are current only while Connected.
                enum:
                - Pending
                - Refused
                - Unknown
                - Connected
                - null
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: EtcdSite
        type: object
        x-kubernetes-validations:
        - message: 'the name becomes a label''s value: use at most 63 lower-case letters, digits and dashes'
          rule: size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
                minimum: 0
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: etcdusers.etcd-operator.cozystack.io
spec:
  group: etcd-operator.cozystack.io
  names:
    categories:
    - etcd
    kind: EtcdUser
    plural: etcdusers
    singular: etcduser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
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
        description: A user of an EtcdCluster, named as this object is, and a Secret with its credentials. Deleting it revokes them.
        properties:
          spec:
            description: What the user may do, and where its credentials go.
            properties:
              clusterRef:
                description: The cluster, which must have authentication on.
                properties:
                  name:
                    default: ''
                    description: The object's name.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              permissions:
                description: All that the user may do. Anything else is revoked.
                items:
                  properties:
                    access:
                      description: Read, Write or ReadWrite.
                      enum:
                      - Read
                      - Write
                      - ReadWrite
                      type: string
                    key:
                      description: One key.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    prefix:
                      description: Every key that starts with this. The empty prefix is every key.
                      maxLength: 1024
                      nullable: true
                      type: string
                  required:
                  - access
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of key and prefix
                    rule: has(self.key) != has(self.prefix)
                maxItems: 256
                type: array
              rootRole:
                description: |-
                  Also grant etcd's role root: every key, and the management of users and members. Some
                  releases allow the Status call to no other role.
                type: boolean
              secretKeys:
                description: Other names for the certificates' entries in the Secret.
                properties:
                  ca:
                    default: ca.crt
                    description: The CAs that the members' certificate is checked against.
                    maxLength: 253
                    pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                    type: string
                  cert:
                    default: tls.crt
                    description: The user's certificate.
                    maxLength: 253
                    pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                    type: string
                  key:
                    default: tls.key
                    description: Its private key.
                    maxLength: 253
                    pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give ca, cert and key three different names
                  rule: self.ca != self.cert && self.ca != self.key && self.cert != self.key
                - message: 'the Secret already has endpoints, username, password and commonName: choose another name'
                  rule: '[self.ca, self.cert, self.key].all(name, !(name in [''endpoints'', ''username'', ''password'', ''commonName'']))'
              secretName:
                description: The Secret to create; named as this object unless set.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: clusterRef.name must name an EtcdCluster
              rule: size(self.clusterRef.name) > 0
            - message: 'clusterRef cannot change: create another EtcdUser'
              rule: self.clusterRef == oldSelf.clusterRef
            - message: 'secretName cannot change: delete the EtcdUser and create it again'
              rule: has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) || self.secretName == oldSelf.secretName)
          status:
            default:
              observedGeneration: -1
            description: Whether the user is in place.
            nullable: true
            properties:
              conditions:
                description: Ready, whose message names the cause of a wait, and ReleaseSufficient.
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
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              secretName:
                description: The Secret that holds the credentials.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: EtcdUser
        type: object
        x-kubernetes-validations:
        - message: 'root belongs to the cluster''s spec.auth: choose another name'
          rule: self.metadata.name != 'root'
        - message: 'the name becomes a certificate''s common name: use at most 64 characters'
          rule: size(self.metadata.name) <= 64
    served: true
    storage: true
    subresources:
      status: {}
