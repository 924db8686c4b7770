{{- if include "cloudgate.hasBootstrap" . -}}
{{- $gateway := include "cloudgate.name" (dict "root" . "name" "gateway") -}}
{{- $args := list "bootstrap" (printf "--gateway-service=%s/%s" .Release.Namespace $gateway) -}}
{{- $args = concat $args (include "cloudgate.controllerArgs" . | fromJsonArray) -}}
{{ include "cloudgate.workload" (dict "root" . "name" "bootstrap" "values" .Values.bootstrap "args" $args "identity" "bootstrap"
  "credentials" true "kubernetes" true "hostNetwork" true) }}
{{- end }}
