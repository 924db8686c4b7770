{{- if and .Values.tls.enabled (eq .Values.tls.source "chart") -}}
{{- $leaves := dict -}}
{{- range include "cloudgate.identities" . | fromJsonArray }}{{ $_ := set $leaves . (print . ".cloudgate") }}{{ end -}}
{{ include "cloudgate.certificates" (dict "root" . "name" "identity" "leaves" $leaves) }}
{{- end }}
