{{- /*
A pre-upgrade Job verifies that every Service keeps a controller, and waits for the bridge: one temporary pod per
shard, with the new values. Helm then changes the release and deletes the bridge, whose pods keep writing until
the release's pods are ready. A pre-delete Job runs the same verification.
*/}}

{{- define "slicekeeper.hookAnnotations" -}}
helm.sh/hook: {{ .events }}
helm.sh/hook-weight: {{ quote .weight }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- define "slicekeeper.probeRules" }}
{{- include "slicekeeper.releasePodRules" . }}
- apiGroups: [""]
  resources: [services]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [endpoints]
  verbs: [create, list]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
{{- end }}

{{- /* A hook Job and its role. Takes root, name, events and args. */}}
{{- define "slicekeeper.hookJob" }}
{{- $root := .root }}
{{- $timeoutSeconds := int ($root.Values.upgradeTimeoutSeconds | default 240) }}
{{- $annotations := include "slicekeeper.hookAnnotations" (dict "events" .events "weight" 0) }}
{{- include "slicekeeper.roleAndBinding" (dict "root" $root "name" .name "namespace" $root.Release.Namespace "rules" (include "slicekeeper.probeRules" $root) "annotations" $annotations) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "slicekeeper.name" $root }}-{{ .name }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- include "slicekeeper.labels" $root | nindent 4 }}
  annotations:
    {{- include "slicekeeper.hookAnnotations" (dict "events" .events "weight" 2) | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ add $timeoutSeconds 45 }}
  # A failed Job is kept for an hour, for its log.
  ttlSecondsAfterFinished: 3600
  template:
    {{- $selector := include "slicekeeper.selector" $root | replace "name: slicekeeper" "name: slicekeeper-hook" }}
    {{- include "slicekeeper.podBase" (dict "root" $root "selector" $selector) | nindent 4 }}
          args:
            - chart-hook
            - --wait={{ $timeoutSeconds }}s
            - --release-account={{ include "slicekeeper.name" $root }}
            - --pods={{ include "slicekeeper.selector" $root | list $root.Release.Namespace | include "slicekeeper.formatSelector" }}
            {{- range .args }}
            - {{ . }}
            {{- end }}
            - --
            {{- include "slicekeeper.scopeArgs" $root | nindent 12 }}
            {{- if $root.Values.dryRun }}
            - --dry-run
            {{- end }}
      restartPolicy: Never
{{- end }}

{{- if .Values.image.repository }}
{{- /* Tools that use helm template run pre-upgrade hooks at the first install too, when the ServiceAccount does not exist yet. */}}
{{- $events := ternary "pre-upgrade,pre-rollback" "pre-rollback" (or .Release.IsUpgrade (not (empty .Values.alwaysGuardUpgrades))) }}
{{- $args := list }}
{{- $successors := include "slicekeeper.writerSelector" . }}
{{- if not (or $successors .Values.dryRun) }}
{{- $args = list "--leaving" }}
{{- else if $successors }}
{{- /* The revision label excludes failing bridges that an interrupted upgrade left. */}}
{{- $bridge := printf "%s\nslicekeeper/revision: \"%d\"" (include "slicekeeper.bridgeSelector" .) (int .Release.Revision) }}
{{- $args = list (print "--bridge=" (list .Release.Namespace $bridge | include "slicekeeper.formatSelector")) }}
{{- include "slicekeeper.roles" (dict "root" . "suffix" "-bridge" "annotations" (include "slicekeeper.hookAnnotations" (dict "events" $events "weight" 0))) }}
{{- range $shard := until (int .Values.shards) }}
{{- $selector := printf "%s\nslicekeeper/shard: \"%d\"" $bridge $shard }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "slicekeeper.name" $ }}-bridge-{{ $shard }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "slicekeeper.labels" $ | nindent 4 }}
  annotations: {{- include "slicekeeper.hookAnnotations" (dict "events" $events "weight" 1) | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template: {{- include "slicekeeper.pod" (dict "root" $ "selector" $selector "shard" $shard "successors" $successors) | nindent 4 }}
{{- end }}
{{- end }}
{{- include "slicekeeper.hookJob" (dict "root" . "name" "upgrade" "events" $events "args" $args) }}
{{- if not .Values.dryRun }}
{{- include "slicekeeper.hookJob" (dict "root" . "name" "uninstall" "events" "pre-delete" "args" (list "--leaving")) }}
{{- end }}
{{- end }}
