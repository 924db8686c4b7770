{{- with .Values.telemetry.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "cloudgate.metadata" (dict "root" $ "name" "metrics" "labels" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cloudgate.releaseSelector" $ | nindent 6 }}
  jobLabel: app.kubernetes.io/instance
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
{{- end }}{{ end }}
{{- with .Values.telemetry.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cloudgate.metadata" (dict "root" $ "name" "alerts" "labels" .labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.telemetry.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cloudgate.metadata" (dict "root" $ "name" "dashboard" "labels" .labels) | nindent 2 }}
data:
  cloudgate.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}{{ end }}
