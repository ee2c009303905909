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
              destination:
                description: The folder that receives NAME.db.
                properties:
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
                  s3:
                    description: A bucket of S3, or of a store with its API.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket, which must exist.
                        maxLength: 255
                        minLength: 1
                        type: string
                      credentialsSecretRef:
                        description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
                        properties:
                          name:
                            default: ''
                            description: The object's name.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-map-type: atomic
                      endpoint:
                        description: The store's URL, such as https://s3.eu-west-1.amazonaws.com.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      forcePathStyle:
                        description: Put the bucket in the path, not in the host name, as MinIO and Ceph usually need.
                        type: boolean
                      key:
                        description: For a backup, the folder. For a restore, one object or, ending in `/`, a folder.
                        maxLength: 1024
                        type: string
                      region:
                        description: The region that requests are signed for.
                        maxLength: 255
                        type: string
                    required:
                    - bucket
                    - credentialsSecretRef
                    - endpoint
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of s3 and pvc
                  rule: has(self.s3) != has(self.pvc)
              ttlSecondsAfterFinished:
                description: Delete this object so long after it has completed or failed. The backup stays.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
            required:
            - clusterRef
            - destination
            type: object
            x-kubernetes-validations:
            - message: 'a snapshot''s spec cannot change: create another EtcdSnapshot'
              rule: self == oldSelf
            - message: clusterRef.name must name an EtcdCluster
              rule: size(self.clusterRef.name) > 0
          status:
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
                  sizeBytes:
                    description: Its size in the store.
                    format: int64
                    nullable: true
                    type: integer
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
    served: true
    storage: true
    subresources:
      status: {}
