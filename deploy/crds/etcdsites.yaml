apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
