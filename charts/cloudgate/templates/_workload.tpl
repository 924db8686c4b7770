{{/*
A component's ServiceAccount, Deployment, autoscaler and disruption budget. It takes a dict:

  root, name      the chart's context and the component
  values          its own values, which override `defaults`
  args            the command and its flags
  identity        whose certificate it gets
  serves          whether it serves gRPC on its own port
  credentials     whether it gets the cloud's config and credentials
  kubernetes      whether it gets a service account token
  hostNetwork     whether it needs neither the pod network nor the cluster's DNS
  sidecars        more containers, which share /csi with it
*/}}
{{- define "cloudgate.workload" -}}
{{- $settings := mergeOverwrite (deepCopy .root.Values.defaults) (deepCopy .values) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cloudgate.metadata" . | nindent 2 }}
  {{- with and .credentials .root.Values.cloud.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cloudgate.metadata" . | nindent 2 }}
spec:
  {{- if not $settings.autoscaler.enabled }}
  replicas: {{ $settings.replicas | int }}
  {{- end }}
  minReadySeconds: {{ $settings.minReadySeconds | int }}
  strategy:
    {{- /* Two pods cannot share a node's ports. */}}
    rollingUpdate: {maxSurge: {{ if .hostNetwork }}0, maxUnavailable: 1{{ else }}1, maxUnavailable: 0{{ end }}}
  selector:
    matchLabels:
      {{- include "cloudgate.selector" . | nindent 6 }}
  template:
    {{- include "cloudgate.pod" (set (omit . "values") "settings" $settings) | nindent 4 }}
{{- with $settings.autoscaler }}{{ if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}{{ fail (print $.name ": autoscaler.minReplicas must not exceed maxReplicas") }}{{ end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "cloudgate.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "cloudgate.name" $ }}}
  minReplicas: {{ .minReplicas | int }}
  maxReplicas: {{ .maxReplicas | int }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ .cpuPercent | int }}}}
{{- end }}{{ end }}
{{- if $settings.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cloudgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $settings.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cloudgate.selector" . | nindent 6 }}
{{- end }}
{{- end -}}

{{/* A component's Service. With "headless", its name resolves to every replica that is ready. */}}
{{- define "cloudgate.service" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "cloudgate.metadata" . | nindent 2 }}
spec:
  {{- if .headless }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "cloudgate.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ include "cloudgate.port" .name }}, targetPort: api}
{{- end -}}
