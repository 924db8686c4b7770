{{- if .Values.rbac.create -}}
{{- $lease := .Values.controller.lease -}}
{{- $readOnly := dict "root" . "name" "read-only" "clusterWide" true -}}
{{- $aggregate := dict "rbac.cloudgate.io/aggregate-to-read-only" (include "cloudgate.fullname" .) -}}
{{- $labels := deepCopy $aggregate -}}
{{- if .Values.rbac.aggregateToView }}{{ $_ := set $labels "rbac.authorization.k8s.io/aggregate-to-view" "true" }}{{ end -}}
# All that `cloudgate plan` needs. Kubernetes fills in the rules of every role with this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cloudgate.metadata" $readOnly | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {{ toJson $aggregate }}
{{- with .Values.rbac.readOnlySubjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cloudgate.metadata" $readOnly | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "cloudgate.name" $readOnly }}}
subjects: {{ toJson . }}
{{- end }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-read" "labels" $labels "rules" (include "cloudgate.rules.read" .)) }}

{{- if not .Values.readOnly }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-write" "rules" (include "cloudgate.rules.write" .)) }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-leader" "namespace" $lease.namespace
  "rules" (include "cloudgate.rules.lease" $lease.name)) }}
{{- if .Values.loadbalancer.enabled }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-locker" "namespace" "kube-system"
  "rules" (include "cloudgate.rules.lease" "aks-managed-resource-locker")) }}
{{- end }}

{{- if include "cloudgate.hasBootstrap" . }}
{{ include "cloudgate.grant" (dict "root" . "name" "bootstrap" "rules" (include "cloudgate.rules.bootstrap" .)) }}
{{- /* Events about Nodes live in the default namespace. */}}
{{ include "cloudgate.grant" (dict "root" . "name" "bootstrap" "suffix" "-events" "namespace" "default" "rules" (include "cloudgate.rules.events" .)) }}
{{ include "cloudgate.grant" (dict "root" . "name" "bootstrap" "suffix" "-leader" "namespace" $lease.namespace
  "rules" (printf "- [coordination.k8s.io, [leases], [get], %q]" $lease.name)) }}
{{ include "cloudgate.grant" (dict "root" . "name" "bootstrap" "suffix" "-gateway" "namespace" .Release.Namespace
  "rules" "- [discovery.k8s.io, [endpointslices], [list]]") }}
{{- end }}
{{- end }}

{{- range include "cloudgate.drivers" . | fromJsonArray }}
{{ include "cloudgate.grant" (dict "root" $ "name" (print "csi-" .) "rules" (include "cloudgate.rules.csi" .)) }}
{{ include "cloudgate.grant" (dict "root" $ "name" (print "csi-" .) "suffix" "-leader" "namespace" $.Values.csi.sidecars.leaseNamespace
  "rules" (include "cloudgate.rules.csiLeases" .)) }}
{{- end }}
{{- end }}
