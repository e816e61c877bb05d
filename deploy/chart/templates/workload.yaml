{{- $shardCount := int (include "slicekeeper.shardCount" .) }}
{{- $isSharded := gt $shardCount 1 }}
{{- range $shard := until (ternary 0 $shardCount .Values.staticPods) }}
{{- $name := include "slicekeeper.name" $ }}
{{- $selector := include "slicekeeper.selector" $ }}
{{- if $isSharded }}
{{- $name = printf "%s-%d" $name $shard }}
{{- $selector = printf "%s\nslicekeeper/shard: \"%d\"" $selector $shard }}
{{- end }}
---
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" $isSharded }}
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "slicekeeper.labels" $ | nindent 4 }}
spec:
  replicas: {{ if $.Values.dryRun }}{{ min 1 $.Values.replicas }}{{ else }}{{ $.Values.replicas }}{{ end }}
  {{- if $isSharded }}
  # A required field. Nothing resolves the pods by name, so the Service does not exist.
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- else }}
  strategy:
    rollingUpdate:
      {{- /* With hostNetwork, a surge pod may find no Node on which the port is free. */}}
      maxSurge: {{ if $.Values.hostNetwork }}0{{ else }}1{{ end }}
      maxUnavailable: {{ if $.Values.hostNetwork }}1{{ else }}0{{ end }}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template: {{- include "slicekeeper.pod" (dict "root" $ "selector" $selector "shard" $shard) | nindent 4 }}
{{- if not $.Values.dryRun }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "slicekeeper.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
