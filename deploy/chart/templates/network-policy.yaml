{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "slicekeeper.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "slicekeeper.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [slicekeeper, slicekeeper-bridge, slicekeeper-hook]
  policyTypes: [Ingress, Egress]
  # Allows all egress, even in a default-deny namespace. A wrong rule would disconnect the pods from the API server.
  egress: [{}]
  {{- with .Values.networkPolicy.from }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: metrics
  {{- end }}
{{- end }}
