apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
                    minimum: 0.0
                    nullable: true
                    type: integer
                  snapshotCount:
                    description: The number of raft entries between etcd's internal snapshots.
                    format: int64
                    minimum: 1.0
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
                maximum: 1.0
                minimum: 1.0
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
                    maximum: 1000000000000000.0
                    minimum: 0.0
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
