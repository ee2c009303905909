# An object of each kind that a new kube-apiserver has none of, with zeros where JSON keeps them.
# Those of an API that is not served are passed over.
{apiVersion: v1, kind: Node, metadata: {name: n, labels: {a: ""}}, spec: {taints: [{key: k, effect: NoSchedule, timeAdded: "2026-01-01T00:00:00Z"}]},
 status: {capacity: {cpu: 1500m, memory: 1Gi}, daemonEndpoints: {kubeletEndpoint: {Port: 10250}}, images: [{sizeBytes: 5}],
          conditions: [{type: Ready, status: "True"}]}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {empty: "", "yes": "no", text: "a\n\e[31mb"}, binaryData: {b: /wA=}, immutable: false}
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: hunter2, empty: ""}}
---
apiVersion: v1
kind: Pod
metadata: {name: p, annotations: {a: b}, finalizers: [example.com/f]}
spec:
  terminationGracePeriodSeconds: 0
  securityContext: {runAsUser: 0, supplementalGroups: [0, 7], seLinuxOptions: {level: s0}}
  tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}}
  volumes:
    - {name: a, emptyDir: {}}
    - {name: b, configMap: {name: c, optional: false, defaultMode: 0}}
    - {name: c, fc: {targetWWNs: [w], lun: 0}}
    - {name: d, projected: {sources: [{downwardAPI: {items: [{path: p, resourceFieldRef: {containerName: c, resource: limits.cpu}}]}}]}}
  containers:
    - name: c
      image: i
      ports: [{containerPort: 80, name: http}]
      env: [{name: EMPTY}, {name: S, valueFrom: {secretKeyRef: {name: s, key: password}}}]
      resources: {limits: {cpu: "0.5", memory: 1e9}}
      readinessProbe: {httpGet: {port: http, httpHeaders: [{name: a, value: ""}]}}
      livenessProbe: {grpc: {port: 81}}
      startupProbe: {tcpSocket: {port: 80}}
      securityContext: {privileged: false, capabilities: {}}
---
{apiVersion: v1, kind: PodTemplate, metadata: {name: t}, template: {spec: {containers: [{name: c, image: i}]}}}
---
{apiVersion: v1, kind: ReplicationController, metadata: {name: r}, spec: {replicas: 0, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: NodePort, sessionAffinity: ClientIP, ports: [{port: 80, targetPort: http}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: s}, subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]}
---
{apiVersion: v1, kind: Event, metadata: {name: e}, involvedObject: {kind: Pod, name: p, namespace: default}, reason: R, firstTimestamp: "2026-01-01T00:00:00Z"}
---
{apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: f}, eventTime: "2026-01-01T00:00:00.000120Z", reportingController: a.io/b,
 reportingInstance: i, action: A, reason: R, type: Normal, regarding: {kind: Pod, name: p, namespace: default}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, max: {cpu: "2"}}]}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: d, volumeHandle: h}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: v}, spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: o}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}},
 selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: r, ownerReferences: [{apiVersion: v1, kind: Node, name: n, uid: u, controller: false}]},
 spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: d}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: s}, spec: {ordinals: {start: 0}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],
 selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: r}, revision: 0, data: {spec: {a: [1, null]}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {backoffLimit: 0, podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [3]}}]},
 template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: j}, spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {maxReplicas: 2, behavior: {scaleUp: {stabilizationWindowSeconds: 0}}, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {maxUnavailable: 0, selector: {}}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: l}, spec: {holderIdentity: "", leaseTransitions: 0, renewTime: "2026-01-01T00:00:00.000000Z"}}
---
{apiVersion: coordination.k8s.io/v1beta1, kind: LeaseCandidate, metadata: {name: l}, spec: {leaseName: l, binaryVersion: 1.34.0, emulationVersion: 1.34.0, strategy: OldestEmulationVersion}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: empty}, addressType: IPv4}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i}, spec: {tls: [{}], rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: s, port: {number: 80}}}}]}}]}}
---
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: i}, spec: {controller: example.com/c}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: n}, spec: {podSelector: {}, ingress: [{}, {from: [{ipBlock: {cidr: 10.0.0.0/8}}, {podSelector: {}}]}]}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: r}, handler: h, overhead: {podFixed: {cpu: "0"}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: empty}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r}, rules: [{verbs: [get], nonResourceURLs: [/a]}, {verbs: [get], apiGroups: [""], resources: [pods]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: empty}, subjects: [{kind: ServiceAccount, name: default}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: r}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: r}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: s}, provisioner: p, allowVolumeExpansion: false}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: d}, spec: {tokenRequests: [{audience: ""}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: n}, spec: {drivers: [{name: d, nodeID: n}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: c}, storageClassName: s, capacity: "0"}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a}, spec: {attacher: d, nodeName: n, source: {persistentVolumeName: v}}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: a}, driverName: d, parameters: {a: b}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: d}, spec: {selectors: [{cel: {expression: "true"}}], config: [{opaque: {driver: d, parameters: {a: 1}}}]}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: c}, spec: {devices: {requests: [{name: r, exactly: {deviceClassName: d}}]}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {}}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: s}, spec: {driver: d, nodeName: n, pool: {name: p, generation: 0, resourceSliceCount: 1},
 devices: [{name: d, attributes: {i: {int: 0}, b: {bool: false}}, capacity: {m: {value: 1Gi}}}]}}
---
{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: t}, spec: {taint: {key: k, effect: NoSchedule}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: w}, webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None,
 clientConfig: {url: "https://127.0.0.1:1"}, rules: [{operations: [CREATE], apiGroups: [unused.example.com], apiVersions: [v1], resources: [none]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: w}, webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1:1"}}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {validations: [{expression: "true"}],
 matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [unused.example.com], apiVersions: [v1], resources: [none]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p, validationActions: [Warn]}}
---
{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicy, metadata: {name: p}, spec: {reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/a'}]"}}],
 matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [unused.example.com], apiVersions: [v1], resources: [none]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p}}
---
{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: r}, spec: {signerName: example.com/s, usages: [client auth], request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHTE1EOENBUUF3RERFS01BZ0dBMVVFQXd3QllUQXFNQVVHQXl0bGNBTWhBTDVYZTJtbktDKzBGeEhtNVpSWQo2R0VoS3ArNlVoVERjdDM4d0xRSUlKdTlvQUF3QlFZREsyVndBMEVBR1hXTlY3NTdpREc0a2h6aGxNUzVTcWdWCnhvd1RJTTlGYlpzZVVzdDlCWXJEU29sOWlnTHVsblpHLy9hd01mcWtoQkcyZkovTVFLOXFXNjFkQlQxTENRPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==}}
---
{apiVersion: certificates.k8s.io/v1beta1, kind: ClusterTrustBundle, metadata: {name: b}, spec: {trustBundle: "-----BEGIN CERTIFICATE-----\nMIIBLjCB4aADAgECAhRqPHTkN7ucIQ1scht1l/wC4daztzAFBgMrZXAwDDEKMAgG\nA1UEAwwBYTAgFw0yNjEyMzEwNzA0NDhaGA8yMTI2MTIwNzA3MDQ0OFowDDEKMAgG\nA1UEAwwBYTAqMAUGAytlcAMhAL5Xe2mnKC+0FxHm5ZRY6GEhKp+6UhTDct38wLQI\nIJu9o1MwUTAdBgNVHQ4EFgQUWMKgciBaudzaCTjwS+Mw4yplSy4wHwYDVR0jBBgw\nFoAUWMKgciBaudzaCTjwS+Mw4yplSy4wDwYDVR0TAQH/BAUwAwEB/zAFBgMrZXAD\nQQCXmefwRMqHBmj/4GecBmPeGsjziMIR+37BYmJkApQBwJkWsb+IKFI5HJ2I0L/Z\nrkh3eJ449aoOs5l+gYJTR04D\n-----END CERTIFICATE-----\n"}}
---
{apiVersion: certificates.k8s.io/v1alpha1, kind: PodCertificateRequest, metadata: {name: r}, spec: {signerName: example.com/s, podName: p, podUID: u, serviceAccountName: default,
 serviceAccountUID: u, nodeName: n, nodeUID: u, pkixPublicKey: MCowBQYDK2VwAyEAvld7aacoL7QXEebllFjoYSEqn7pSFMNy3fzAtAggm70=, proofOfPossession: FrQ+m8WKHShcWYDSe6QF7LqTZ4ncH7ansfkkjAn/p0n86oGp/MMG7LvaM2QkHiyjvIkuNe9aXeTNo/zTqxwNDQ==}}
---
{apiVersion: storagemigration.k8s.io/v1alpha1, kind: StorageVersionMigration, metadata: {name: m}, spec: {resource: {version: v1, resource: secrets}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {count/unused.example.com: "0"}}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget},
 versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {size: -3, ratio: 0.25, big: 9007199254740993, "on": false, list: [{}, "", ü]}}
