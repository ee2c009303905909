# Made from deploy/chart by `cargo xtask generate`.
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: restricted
  name: etcd-operator-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator
  namespace: etcd-operator-system
---
apiVersion: v1
data:
  catalog.yaml: |
    []
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator-catalog
  namespace: etcd-operator-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator:etcd-operator-system
rules:
- apiGroups:
  - etcd-operator.cozystack.io
  resources:
  - etcdbackupcopies
  - etcdclusters
  - etcddefrags
  - etcdkeyrestores
  - etcdmembers
  - etcdrestores
  - etcdsnapshots
  - etcdusers
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - etcd-operator.cozystack.io
  resources:
  - etcdbackupcopies/status
  - etcdclusters/status
  - etcddefrags/status
  - etcdkeyrestores/status
  - etcdmembers/status
  - etcdrestores/status
  - etcdsnapshots/status
  - etcdusers/status
  verbs:
  - patch
- apiGroups:
  - etcd-operator.cozystack.io
  resources:
  - etcdbackupcopies/finalizers
  - etcdclusters/finalizers
  - etcddefrags/finalizers
  - etcdkeyrestores/finalizers
  - etcdmembers/finalizers
  - etcdrestores/finalizers
  - etcdsnapshots/finalizers
  - etcdusers/finalizers
  verbs:
  - update
- apiGroups:
  - ''
  resources:
  - pods
  - persistentvolumeclaims
  - services
  - configmaps
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - update
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - cert-manager.io
  resources:
  - certificates
  verbs:
  - list
  - create
  - patch
  - delete
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - persistentvolumes
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator:etcd-operator-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: etcd-operator:etcd-operator-system
subjects:
- kind: ServiceAccount
  name: etcd-operator
  namespace: etcd-operator-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator
  namespace: etcd-operator-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator
  namespace: etcd-operator-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: etcd-operator
subjects:
- kind: ServiceAccount
  name: etcd-operator
  namespace: etcd-operator-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator
  namespace: etcd-operator-system
spec:
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
  selector:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/version: 0.2.0
  name: etcd-operator
  namespace: etcd-operator-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: etcd-operator
      app.kubernetes.io/name: etcd-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: etcd-operator
        app.kubernetes.io/name: etcd-operator
        app.kubernetes.io/version: 0.2.0
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/instance: etcd-operator
                  app.kubernetes.io/name: etcd-operator
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - --leader-elect
        - --etcd-image-repository=quay.io/coreos/etcd
        - --etcd-catalog=/etcd-catalog/catalog.yaml
        - --metrics-secure
        command:
        - /manager
        env:
        - name: OPERATOR_IMAGE
          value: localhost/etcd-operator:0.2.0
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: POD_LABELS
          value: app.kubernetes.io/name=etcd-operator
        image: localhost/etcd-operator:0.2.0
        imagePullPolicy: IfNotPresent
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
          periodSeconds: 20
          timeoutSeconds: 5
        name: manager
        ports:
        - containerPort: 8080
          name: metrics
        - containerPort: 8081
          name: probes
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 10m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etcd-catalog
          name: etcd-catalog
          readOnly: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: etcd-operator
      tolerations:
      - effect: NoExecute
        key: node.kubernetes.io/not-ready
        operator: Exists
        tolerationSeconds: 20
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 20
      volumes:
      - configMap:
          name: etcd-operator-catalog
          optional: true
        name: etcd-catalog
