apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "slicekeeper.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "slicekeeper.labels" . | nindent 4 }}
  annotations:
    # The bridges of this and earlier upgrades wait for these pods.
    {{- $writerSelector := include "slicekeeper.writerSelector" . }}
    slicekeeper/writers: {{ quote $writerSelector }}
    # The next upgrade verifies that every Service in this scope keeps a controller.
    slicekeeper/duties: {{ ternary "" (include "slicekeeper.scopeArgs" . | fromYamlArray | join " ") (empty $writerSelector) | quote }}
{{- include "slicekeeper.roles" (dict "root" . "suffix" "") }}
