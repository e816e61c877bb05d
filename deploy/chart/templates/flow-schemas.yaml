{{- /* The default FlowSchemas match the built-in controllers by user name, so slicekeeper needs its own. */}}
{{- define "slicekeeper.flowSchema" }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ .root.Release.Namespace }}.{{ include "slicekeeper.name" .root }}.{{ .level }}
  labels: {{- include "slicekeeper.labels" .root | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ .level }}
  # Must be below 200, the precedence of workload-leader-election.
  matchingPrecedence: {{ .precedence }}
  distinguisherMethod:
    type: {{ .distinguisher }}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "slicekeeper.name" .root }}
            namespace: {{ quote .root.Release.Namespace }}
        {{- if .root.Values.staticPods }}
        - kind: User
          user:
            name: slicekeeper
        {{- end }}
      resourceRules:
        - verbs: ["*"]
          apiGroups: [{{ quote .group }}]
          resources: [{{ quote .resource }}]
          namespaces: ["*"]
          clusterScope: true
{{- end }}

{{- if not (or .Values.dryRun (eq (toString .Values.flowSchemas) "false")) }}
{{- include "slicekeeper.flowSchema" (dict "root" . "level" "leader-election" "precedence" 140 "distinguisher" "ByUser" "group" "coordination.k8s.io" "resource" "leases") }}
{{- include "slicekeeper.flowSchema" (dict "root" . "level" "workload-high" "precedence" 150 "distinguisher" "ByNamespace" "group" "*" "resource" "*") }}
{{- end }}
