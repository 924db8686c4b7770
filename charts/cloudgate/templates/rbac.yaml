{{- if .Values.rbac.create -}}
{{- $lease := include "cloudgate.lease" . | fromJson -}}
{{- $labels := dict -}}
{{- if .Values.rbac.aggregateToView }}{{ $_ := set $labels "rbac.authorization.k8s.io/aggregate-to-view" "true" }}{{ end -}}
{{- /* It has no aggregationRule of its own: Kubernetes can write such a role back while Helm deletes it. */ -}}
{{- $readOnly := dict "root" . "name" "read-only" "account" "controller" "labels" $labels "rules" (include "cloudgate.rules.read" .) -}}
{{ include "cloudgate.grant" $readOnly }}
{{- with .Values.rbac.readOnlySubjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cloudgate.metadata" (dict "root" $ "name" "read-only" "suffix" "-subjects" "clusterWide" true) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "cloudgate.name" $readOnly }}}
subjects: {{ toJson . }}
{{- end }}

{{- if not .Values.readOnly }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-write" "rules" (include "cloudgate.rules.write" .)) }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-leader" "namespace" $lease.namespace
  "rules" (include "cloudgate.rules.lease" $lease.name)) }}
{{- if and .Values.loadbalancer.enabled (eq .Values.cloud.provider "azure") (not (include "cloudgate.class" .)) }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-locker" "namespace" "kube-system"
  "rules" (include "cloudgate.rules.lease" "aks-managed-resource-locker")) }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-machines" "namespace" "kube-system"
  "rules" (include "cloudgate.rules.lease" "cloudgate-machines")) }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-services" "namespace" "kube-system"
  "rules" (include "cloudgate.rules.lease" "cloudgate-services")) }}
{{- end }}
{{- if include "cloudgate.managesRoutes" . }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-routes" "namespace" "kube-system"
  "rules" (include "cloudgate.rules.lease" "cloudgate-routed-nodes")) }}
{{- end }}
{{- if and .Values.loadbalancer.enabled (eq .Values.cloud.provider "gce") }}
{{ include "cloudgate.grant" (dict "root" . "name" "controller" "suffix" "-id" "namespace" "kube-system"
  "rules" `- ["", [configmaps], [create]]`) }}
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
