{{/* Who may connect to a component. "from" lists the peers of its API port; an empty list is everybody. */}}
{{- define "cloudgate.networkPolicy" -}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cloudgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cloudgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if hasKey . "from" }}
    - ports: [{port: {{ include "cloudgate.port" .name }}, protocol: TCP}]
      {{- with .from }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- /* No rule is needed for probes: a pod's own node can always reach it. */}}
    - ports: [{port: {{ include "cloudgate.port" "metrics" }}, protocol: TCP}]
      {{- with .root.Values.networkPolicy.metricsClients }}
      from: {{ toJson . }}
      {{- end }}
{{- end -}}

{{/* Takes (list $ COMPONENTS). */}}
{{- define "cloudgate.peer" -}}
podSelector:
  matchLabels:
    {{- include "cloudgate.releaseSelector" (first .) | nindent 4 }}
  matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: {{ last . | toJson }}}
{{- end -}}

{{- if .Values.networkPolicy.enabled -}}
{{- $policy := .Values.networkPolicy -}}
{{- $services := include "cloudgate.services" . | fromJsonArray -}}
{{- $clients := list "controller" -}}
{{- range include "cloudgate.drivers" . | fromJsonArray }}{{ $clients = append $clients (print "csi-" .) }}{{ end -}}
{{- $from := prepend $policy.gatewayClients (include "cloudgate.peer" (list . (append $clients "check")) | fromYaml) -}}
{{- /* A policy knows a pod on the host network only by its node's address. Without TLS, nothing else guards the port. */ -}}
{{- if include "cloudgate.hasBootstrap" . -}}
  {{- range $policy.nodeCIDRs }}{{ $from = append $from (dict "ipBlock" (dict "cidr" .)) }}{{ end -}}
  {{- if and .Values.tls.enabled (not $policy.nodeCIDRs) }}{{ $from = list }}{{ end -}}
{{- end }}
{{ include "cloudgate.networkPolicy" (dict "root" . "name" "gateway" "from" $from) }}
{{- range $services }}
{{ include "cloudgate.networkPolicy" (dict "root" $ "name" . "from" (list (include "cloudgate.peer" (list $ (list "gateway")) | fromYaml))) }}
{{- end }}
{{- range $clients }}
{{ include "cloudgate.networkPolicy" (dict "root" $ "name" .) }}
{{- end }}
{{- if .Values.simulator.enabled }}
{{ include "cloudgate.networkPolicy" (dict "root" . "name" "simulator" "from" (list (include "cloudgate.peer" (list . $services) | fromYaml))) }}
{{- end }}
{{- end }}
