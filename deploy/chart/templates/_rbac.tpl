{{- /* Every read is a get, a list or a watch, and every write a create, an update or a delete. */}}
{{- define "slicekeeper.controllerRules" }}
{{- $replaces := eq .Values.mode "replace" }}
{{- $slices := has "endpointslice-controller" .Values.controllers }}
{{- $mirror := and $replaces (has "endpointslice-mirroring-controller" .Values.controllers) }}
{{- $endpoints := and $replaces (has "endpoints-controller" .Values.controllers) }}
- apiGroups: [""]
  resources: [services, endpoints{{ if or $slices $endpoints }}, pods{{ end }}]
  verbs: [get, list, watch]
{{- if or $slices $mirror }}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
{{- end }}
{{- if not .Values.dryRun }}
- apiGroups: [""]
  resources: [events]
  verbs: [create, update]
{{- if or $slices $mirror }}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [create, update, delete]
# OpenShift requires this permission to store an address of the pod network.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices/restricted]
  verbs: [create]
{{- end }}
{{- if $endpoints }}
- apiGroups: [""]
  resources: [endpoints]
  verbs: [create, update, delete]
- apiGroups: [""]
  resources: [endpoints/restricted]
  verbs: [create]
{{- else if $slices }}
# To delete the leftover Endpoints when a Service moves to the selector annotation.
- apiGroups: [""]
  resources: [endpoints]
  verbs: [delete]
{{- end }}
{{- range $owner, $isOwner := dict "services" $slices "endpoints" $mirror }}
{{- if $isOwner }}
# To set blockOwnerDeletion on a slice, under OwnerReferencesPermissionEnforcement.
- apiGroups: [""]
  resources: [{{ $owner }}/finalizers]
  verbs: [update]
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "slicekeeper.nodeRules" }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
{{- end }}

{{- define "slicekeeper.electionRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, update]
  resourceNames: {{- include "slicekeeper.leaseNames" . | trim | nindent 4 }}
# RBAC cannot limit a create by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [create, update]
{{- end }}

{{- /* The bridge of an upgrade polls for the pods that replace it. */}}
{{- define "slicekeeper.releasePodRules" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [{{ include "slicekeeper.name" . | quote }}]
  verbs: [get]
{{- end }}

{{- /* Every role that the values need. Takes root, a suffix for their names, and a hook's annotations. */}}
{{- define "slicekeeper.roles" }}
{{- $root := .root }}
{{- $roles := list (dict "name" "serving" "namespace" $root.Values.namespace "rules" "controllerRules") }}
{{- if has "endpointslice-controller" $root.Values.controllers }}
{{- $roles = append $roles (dict "name" "nodes" "rules" "nodeRules") }}
{{- end }}
{{- if not $root.Values.dryRun }}
{{- $roles = append $roles (dict "name" "election" "namespace" (include "slicekeeper.leaseNamespace" $root) "rules" "electionRules") }}
{{- end }}
{{- $roles = append $roles (dict "name" "own-pods" "namespace" $root.Release.Namespace "rules" "releasePodRules") }}
{{- if and $root.Values.staticPods (ne $root.Release.Namespace "kube-system") }}
{{- $roles = append $roles (dict "name" "own-pods" "namespace" "kube-system" "rules" "releasePodRules") }}
{{- end }}
{{- range $roles }}
{{- $rules := include (print "slicekeeper." .rules) $root }}
{{- include "slicekeeper.roleAndBinding" (dict "root" $root "name" (print .name $.suffix) "namespace" .namespace "rules" $rules "annotations" $.annotations) }}
{{- end }}
{{- end }}
