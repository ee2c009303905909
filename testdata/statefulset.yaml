# etcd as people run it without an operator: the benchmarks' baseline.
# Whoever applies it fills in the three words in capitals.
apiVersion: v1
kind: Service
metadata:
  name: NAME
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: NAME
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: v1
kind: Service
metadata:
  name: NAME-client
spec:
  selector:
    app: NAME
  ports:
    - {name: client, port: 2379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: NAME
spec:
  serviceName: NAME
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: NAME
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
  template:
    metadata:
      labels:
        app: NAME
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app: NAME
      containers:
        - name: etcd
          image: IMAGE
          env:
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/default.etcd
            - --initial-cluster=NAME-0=http://NAME-0.NAME.NAMESPACE.svc:2380,NAME-1=http://NAME-1.NAME.NAMESPACE.svc:2380,NAME-2=http://NAME-2.NAME.NAMESPACE.svc:2380
            - --initial-advertise-peer-urls=http://$(POD).NAME.NAMESPACE.svc:2380
            - --advertise-client-urls=http://$(POD).NAME.NAMESPACE.svc:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-metrics-urls=http://0.0.0.0:2381
          readinessProbe:
            periodSeconds: 1
            httpGet:
              path: /readyz
              port: 2381
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
