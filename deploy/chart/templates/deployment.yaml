apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "operator.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "operator.serviceAccount" . | quote }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: {{ include "operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/manager]
          args:
            - --leader-elect
            - {{ printf "--etcd-image-repository=%s" .Values.etcdImage.repository | quote }}
            - --etcd-catalog=/etcd-catalog/catalog.yaml
            {{- range .Values.manager.maintenanceWindows }}
            - {{ printf "--maintenance-window=%s %s %s" (required "each of manager.maintenanceWindows needs a schedule" .schedule) (required "each of manager.maintenanceWindows needs a duration" .duration) (.timeZone | default "UTC") | quote }}
            {{- end }}
            {{- with .Values.manager.maxConcurrentRollouts }}
            - {{ print "--max-concurrent-rollouts=" . | quote }}
            {{- end }}
            {{- if ne (.Values.manager.podOverrides | default "restricted") "restricted" }}
            - {{ print "--pod-overrides=" .Values.manager.podOverrides | quote }}
            {{- end }}
            {{- if include "operator.secureMetrics" . }}
            - --metrics-secure
            {{- end }}
            {{- with include "operator.watchNamespaces" . | fromJsonArray }}
            - {{ printf "--watch-namespace=%s" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.fleet.site.name }}
            - {{ print "--site-name=" .Values.fleet.site.name | quote }}
            - {{ print "--site-driver=" .Values.fleet.site.driver | quote }}
            - --hub-bootstrap-kubeconfig=/hub-bootstrap/kubeconfig
            {{- end }}
            {{- if .Values.fleet.hub.enabled }}
            - --hub
            - {{ print "--hub-drivers=" (join "," .Values.fleet.hub.drivers) | quote }}
            - {{ print "--hub-lease-duration=" .Values.fleet.hub.leaseDuration | quote }}
            {{- end }}
            {{- range .Values.manager.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: OPERATOR_IMAGE
              value: {{ include "operator.image" . | quote }}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_LABELS
              value: {{ printf "app.kubernetes.io/name=%s" (include "operator.name" .) | quote }}
            {{- with .Values.manager.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.manager.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: etcd-catalog, mountPath: /etcd-catalog, readOnly: true}
            {{- if .Values.fleet.site.name }}
            - {name: hub-bootstrap, mountPath: /hub-bootstrap, readOnly: true}
            {{- end }}
      volumes:
        - name: etcd-catalog
          configMap: {name: {{ print (include "operator.fullname" .) "-catalog" | quote }}, optional: true}
      {{- if .Values.fleet.site.name }}
        - name: hub-bootstrap
          # Optional, since the clusters must run without it.
          secret: {secretName: {{ quote .Values.fleet.site.bootstrapSecret }}, optional: true}
      {{- end }}
      tolerations:
        {{- include "operator.tolerations" . | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "operator.selector" . | nindent 20 }}
      {{- end }}
