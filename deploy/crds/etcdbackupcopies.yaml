apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
                minimum: 1.0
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
