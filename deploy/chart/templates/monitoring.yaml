{{- $labels := merge (include "slicekeeper.labels" . | fromYaml) (.Values.monitoring.labels | default dict) }}
{{- /* A bridge may be the leader, or the only writer. */}}
{{- range $suffix := ternary (list "" "-bridge") list (not (empty .Values.monitoring.podMonitor)) }}
{{- $isStatic := and $.Values.staticPods (not $suffix) }}
---
# A ServiceMonitor would discover its targets through the endpoints whose failure it should report.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "slicekeeper.name" $ }}{{ $suffix }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  {{- if $isStatic }}
  namespaceSelector:
    matchNames: [kube-system]
  {{- end }}
  selector:
    {{- $selector := ternary "staticSelector" (ternary "selector" "bridgeSelector" (empty $suffix)) $isStatic }}
    matchLabels: {{- include (print "slicekeeper." $selector) $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- /* A dry run has no leader and writes nothing, so no alert applies. */}}
{{- if and .Values.monitoring.alerts (not .Values.dryRun) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "slicekeeper.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "slicekeeper.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  slicekeeper.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
