{{/*
A CA in the Secret NAME-ca, and a Secret NAME-tls for each of "leaves", which maps names to DNS names.
What the cluster already holds is kept, so an upgrade changes no certificate. A leaf is made again only if
it is missing or belongs to another CA.
*/}}
{{- define "cloudgate.certificates" -}}
{{- $days := int .root.Values.tls.days -}}
{{- $namespace := .root.Release.Namespace -}}
{{- $stored := (lookup "v1" "Secret" $namespace (print (include "cloudgate.name" .) "-ca")).data -}}
{{- $ca := dict -}}
{{- if $stored -}}
  {{- $ca = buildCustomCert (get $stored "tls.crt") (get $stored "tls.key") -}}
{{- else -}}
  {{- $ca = genCAWithKey (print "cloudgate " .name " CA") $days (genPrivateKey "ecdsa") -}}
{{- end -}}
{{ include "cloudgate.tlsSecret" (list (dict "root" .root "name" .name "suffix" "-ca") (dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key))) }}
{{- range $name, $host := .leaves }}
{{- $leaf := dict "root" $.root "name" $name "suffix" "-tls" }}
{{- $data := (lookup "v1" "Secret" $namespace (print (include "cloudgate.name" $leaf) "-tls")).data | default dict }}
{{- if ne (get $data "ca.crt") (b64enc $ca.Cert) }}
  {{- $made := genSignedCertWithKey (trunc 64 $host) nil (list $host) $days $ca (genPrivateKey "ecdsa") }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
{{ include "cloudgate.tlsSecret" (list $leaf $data) }}
{{- end }}
{{- end -}}

{{- define "cloudgate.tlsSecret" -}}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "cloudgate.metadata" (first .) | nindent 2 }}
data:
  {{- last . | toYaml | nindent 2 }}
{{- end -}}
