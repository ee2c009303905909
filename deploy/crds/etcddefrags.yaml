apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
                minimum: 0.0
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
