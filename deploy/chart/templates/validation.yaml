{{- /* Constraints between values, for which the JSON schema would give unreadable errors. */}}
{{- if not (or .Values.image.repository .Values.staticPods) }}
{{- fail "set image.repository to your build of deploy/Dockerfile" }}
{{- end }}
{{- if and .Release.IsUpgrade (not .Values.image.repository) }}
{{- fail "set image.repository to the image of the static pods: the pre-upgrade hook runs it" }}
{{- end }}
{{- if and .Values.dryRun .Values.staticPods }}
{{- fail "dryRun and staticPods are mutually exclusive: a dry run needs a Deployment" }}
{{- end }}
{{- range $key := concat (keys (.Values.labels | default dict)) (keys (.Values.podLabels | default dict)) }}
{{- if regexMatch "^(app.kubernetes.io/(name|instance|version|managed-by)|slicekeeper/(shard|revision))$" $key }}
{{- fail (printf "the label %s is reserved by the chart" $key) }}
{{- end }}
{{- end }}
{{- if and .Values.namespace (gt (int .Values.shards) 1) }}
{{- fail "namespace and shards are mutually exclusive: a namespace is never split" }}
{{- end }}
{{- if and (eq .Values.mode "alongside") (not (has "endpointslice-controller" .Values.controllers)) }}
{{- fail "mode alongside needs endpointslice-controller in controllers" }}
{{- end }}
{{- range .Values.extraArgs }}
{{- if regexMatch "^--(mode|controllers|namespace|shard|port|dry-run|until-replaced|release-account|leader-elect(-resource-name(space)?)?)(=|$)" . }}
{{- fail (printf "extraArgs must not contain %s: the chart sets that flag, to match its roles and probes" .) }}
{{- end }}
{{- end }}
