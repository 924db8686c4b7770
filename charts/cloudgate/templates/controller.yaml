{{- $args := list "controller"
  (print "--gateway=" (include "cloudgate.address" (dict "root" . "name" "gateway")))
  (print "--drift-interval=" .Values.controller.driftInterval) -}}
{{- $args = concat $args (include "cloudgate.controllerArgs" . | fromJsonArray) -}}
{{- /* With the debug identity, the gateway itself refuses any write. */ -}}
{{- $identity := ternary "debug" "controller" .Values.readOnly -}}
{{ include "cloudgate.workload" (dict "root" . "name" "controller" "values" .Values.controller "args" $args "identity" $identity "kubernetes" true) }}
