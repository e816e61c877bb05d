{{/* The flags that define which objects a pod reconciles. */}}
{{- define "slicekeeper.scopeArgs" -}}
- --mode={{ .Values.mode }}
- --controllers={{ join "," .Values.controllers }}
{{- with .Values.namespace }}
- --namespace={{ . }}
{{- end }}
{{- end -}}

{{/* The part of the pod template that all pods share, up to the container args. Takes root and selector. */}}
{{- define "slicekeeper.podBase" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- .selector | nindent 4 }}
    {{- with merge (dict) ($values.podLabels | default dict) ($values.labels | default dict) }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "slicekeeper.name" .root }}
  priorityClassName: {{ quote $values.priorityClassName }}
  {{- if $values.hostNetwork }}
  hostNetwork: true
  {{- end }}
  # Cluster DNS is a Service, and has no endpoints until slicekeeper publishes them.
  dnsPolicy: Default
  enableServiceLinks: false
  # runAsUser is left to the image, so that OpenShift can assign another UID.
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  {{- with $values.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  containers:
    - name: slicekeeper
      {{- if $values.image.digest }}
      image: {{ printf "%s@%s" $values.image.repository $values.image.digest | quote }}
      {{- else }}
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      {{- end }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      terminationMessagePolicy: FallbackToLogsOnError
      env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        {{- with $values.apiServer.host }}
        - name: KUBERNETES_SERVICE_HOST
          value: {{ quote . }}
        - name: KUBERNETES_SERVICE_PORT
          value: {{ quote $values.apiServer.port }}
        {{- end }}
        {{- with $values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      resources: {{- toYaml $values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
{{- end -}}

{{/* A pod that runs the controllers. Takes root, selector, shard, and for a bridge, the selector of its successors. */}}
{{- define "slicekeeper.pod" -}}
{{- $values := .root.Values -}}
{{- $shardCount := int (include "slicekeeper.shardCount" .root) -}}
{{- /* With hostNetwork, a bridge's port must differ from those of the release's pods and of the previous bridge. */ -}}
{{- $port := add $values.port (ternary (add1 (mod .root.Release.Revision 10)) 0 (and (not (empty .successors)) (not (empty $values.hostNetwork)))) -}}
{{ include "slicekeeper.podBase" . }}
      args:
        - run
        {{- include "slicekeeper.scopeArgs" .root | nindent 8 }}
        {{- if gt $shardCount 1 }}
        - --shard={{ .shard }}/{{ $shardCount }}
        {{- end }}
        {{- if $values.dryRun }}
        - --dry-run
        {{- end }}
        {{- with .successors }}
        - --until-replaced={{ . }}
        - --release-account={{ include "slicekeeper.name" $.root }}
        {{- end }}
        - --leader-elect-resource-namespace={{ include "slicekeeper.leaseNamespace" .root }}
        # kubectl port-forward connects on loopback.
        - --bind-address=$(POD_IP),127.0.0.1
        - --port={{ $port }}
        {{- range $values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      ports:
        - name: metrics
          containerPort: {{ $port }}
      livenessProbe:
        httpGet:
          path: /healthz
          port: metrics
        timeoutSeconds: 5
        failureThreshold: 6
      # A standby with synced caches is ready too, so a rollout always leaves a replica that can take over.
      readinessProbe:
        httpGet:
          path: /readyz
          port: metrics
        periodSeconds: 2
        timeoutSeconds: 5
  {{- if .successors }}
  # 30 days. A bridge exits once its successors have been ready for a minute.
  terminationGracePeriodSeconds: 2592000
  {{- end }}
  {{- with $values.affinity }}
  affinity: {{- toYaml . | nindent 4 }}
  {{- else }}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 50
          preference:
            matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - weight: 100
          podAffinityTerm:
            topologyKey: {{ . }}
            labelSelector:
              matchLabels: {{- $.selector | nindent 16 }}
        {{- end }}
  {{- end }}
  {{- with $values.topologySpreadConstraints }}
  topologySpreadConstraints:
    {{- range . }}
    {{- $defaults := ternary (dict) (dict "labelSelector" (dict "matchLabels" (fromYaml $.selector))) (hasKey . "labelSelector") }}
    - {{- merge $defaults . | toYaml | nindent 6 }}
    {{- end }}
  {{- end }}
{{- end -}}
