{{/* --reuse-values keeps the defaults of the first install, so a value that a later chart added may be absent. */}}

{{/* At most 48 characters, since a StatefulSet's name, with its shard index and revision hash, is a label value. */}}
{{- define "slicekeeper.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-slicekeeper") (contains "slicekeeper" .Release.Name) -}}
{{- $name | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{- define "slicekeeper.selector" -}}
app.kubernetes.io/name: slicekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "slicekeeper.labels" -}}
{{ include "slicekeeper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- with .Values.labels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "slicekeeper.staticSelector" -}}
component: slicekeeper
tier: control-plane
{{- end -}}

{{/* The temporary pods that write during an upgrade. No workload of the release selects them. */}}
{{- define "slicekeeper.bridgeSelector" -}}
app.kubernetes.io/name: slicekeeper-bridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes a namespace and one of the selectors above, and returns NAMESPACE:LABELS. */}}
{{- define "slicekeeper.formatSelector" -}}
{{- first . }}:{{ last . | replace ": " "=" | replace "\n" "," | replace "\"" "" -}}
{{- end -}}

{{/* Selects the pods that write. Empty if the release has none. */}}
{{- define "slicekeeper.writerSelector" -}}
{{- if .Values.staticPods -}}
{{- include "slicekeeper.staticSelector" . | list "kube-system" | include "slicekeeper.formatSelector" -}}
{{- else if and (not .Values.dryRun) (int .Values.replicas) -}}
{{- include "slicekeeper.selector" . | list .Release.Namespace | include "slicekeeper.formatSelector" -}}
{{- end -}}
{{- end -}}

{{- define "slicekeeper.shardCount" -}}
{{- if .Values.dryRun }}1{{ else }}{{ int .Values.shards }}{{ end -}}
{{- end -}}

{{- define "slicekeeper.leaseNamespace" -}}
{{- .Values.leaseNamespace | default .Values.namespace | default "kube-system" -}}
{{- end -}}

{{/* The Lease names that the program derives from its flags, as a YAML list. */}}
{{- define "slicekeeper.leaseNames" -}}
{{- $names := list "slicekeeper.alongside" -}}
{{- if eq .Values.mode "replace" -}}
{{- /* Every subset of controllers, since the old pods must keep their Lease while another subset rolls out. */ -}}
{{- $names = list "slicekeeper" -}}
{{- range list "slices" "mirroring" "endpoints" "slices-mirroring" "slices-endpoints" "mirroring-endpoints" -}}
{{- $names = append $names (print "slicekeeper." .) -}}
{{- end -}}
{{- end -}}
{{- range $name := $names }}
{{- if $.Values.namespace }}
- {{ $name }}.namespace-{{ $.Values.namespace }}
{{- else if eq (int $.Values.shards) 1 }}
- {{ $name }}
{{- else }}
{{- /* Every shard count, for the same reason. */}}
{{- range $count := untilStep 2 17 1 }}
{{- range $index := until $count }}
- {{ $name }}.shard-{{ $index }}-of-{{ $count }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* A role and its binding. Takes root (the top context), name, rules, a namespace unless cluster-wide, and a hook's annotations. */}}
{{- define "slicekeeper.roleAndBinding" -}}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace (include "slicekeeper.name" .root) .name -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range $object := list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ $name | quote }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "slicekeeper.labels" $.root | nindent 4 }}
  {{- with $.annotations }}
  annotations: {{- . | nindent 4 }}
  {{- end }}
{{- if eq $object $kind }}
rules: {{- $.rules | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "slicekeeper.name" $.root }}
    namespace: {{ quote $.root.Release.Namespace }}
  {{- if $.root.Values.staticPods }}
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: slicekeeper
  {{- end }}
{{- end }}
{{- end }}
{{- end -}}
