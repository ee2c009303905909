apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
