{{/* Names and labels. A template that is about one component takes (dict "root" $ "name" COMPONENT). */}}

{{- define "cloudgate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-cloudgate" .Release.Name) (contains "cloudgate" .Release.Name) -}}
{{- /* Leaves room for the longest component within a Service's 63 characters. */ -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "cloudgate.name" -}}
{{ include "cloudgate.fullname" .root }}-{{ .name }}
{{- end -}}

{{- define "cloudgate.host" -}}
{{ include "cloudgate.name" . }}.{{ .root.Release.Namespace }}.svc
{{- end -}}

{{- define "cloudgate.releaseSelector" -}}
app.kubernetes.io/name: cloudgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cloudgate.selector" -}}
{{ include "cloudgate.releaseSelector" .root }}
app.kubernetes.io/component: {{ .name }}
{{- end -}}

{{- define "cloudgate.labels" -}}
{{ include "cloudgate.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end -}}

{{/* Optional: "suffix" after the name, "namespace", "clusterWide" and more "labels". */}}
{{- define "cloudgate.metadata" -}}
name: {{ include "cloudgate.name" . }}{{ .suffix }}
{{- if not .clusterWide }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- merge (include "cloudgate.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "cloudgate.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}
