{{/* What a pod that calls the cloud gets. Secrets are mounted as folders, since only those are kept current. */}}
{{- define "cloudgate.credentials" -}}
{{- $cloud := deepCopy .Values.cloud -}}
{{- if .Values.simulator.enabled -}}
  {{- $secret := include "cloudgate.name" (dict "root" . "name" "simulator") -}}
  {{- $_ := set $cloud "config" (dict "secretName" $secret "key" "azure.json") -}}
  {{- $_ := set $cloud "ca" (dict "secretName" (print $secret "-tls") "key" "ca.crt") -}}
{{- end -}}
{{- /* Stock has every key there, and its cloud.conf names them: ca-file=/etc/config/ca.crt. */ -}}
{{- $stocksFolder := get (dict "openstack" "/etc/config" "vsphere" "/etc/cloud") $cloud.provider -}}
{{- $hasStocksFolder := and $stocksFolder (not $cloud.config.hostPath) -}}
{{- range $cloud.volumeMounts -}}
  {{- if eq (clean (toString .mountPath)) $stocksFolder }}{{ $hasStocksFolder = false }}{{ end -}}
{{- end -}}
args:
  - --cloud-provider={{ $cloud.provider }}
  - --cloud-config=/etc/cloudgate/cloud/config
env:
  {{- range $name, $key := $cloud.env.keys }}
  - name: {{ quote $name }}
    valueFrom: {secretKeyRef: {name: {{ quote $cloud.env.secretName }}, key: {{ quote $key }}}}
  {{- end }}
  {{- if $cloud.ca.secretName }}
  - {name: SSL_CERT_FILE, value: /etc/cloudgate/cloud-ca/ca.crt}
  {{- end }}
  {{- if $cloud.loginSecrets }}
  - {name: VSPHERE_SECRETS_DIRECTORY, value: /etc/cloudgate/logins}
  {{- end }}
{{- if $cloud.env.allKeys }}
envFrom: [{secretRef: {name: {{ quote $cloud.env.secretName }}}}]
{{- end }}
mounts:
  - {name: cloud-config, mountPath: /etc/cloudgate/cloud{{ if $cloud.config.hostPath }}/config{{ end }}, readOnly: true}
  {{- if $hasStocksFolder }}
  - {name: cloud-files, mountPath: {{ $stocksFolder }}, readOnly: true}
  {{- end }}
  {{- if $cloud.ca.secretName }}
  - {name: cloud-ca, mountPath: /etc/cloudgate/cloud-ca, readOnly: true}
  {{- end }}
  {{- range $index, $name := $cloud.loginSecrets }}
  - {name: cloud-login-{{ $index }}, mountPath: {{ print "/etc/cloudgate/logins/" $name | quote }}, readOnly: true}
  {{- end }}
  {{- range $cloud.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
volumes:
  - name: cloud-config
    {{- if $cloud.config.hostPath }}
    {{- /* The file alone: its folder often holds the cluster's own keys. */}}
    hostPath: {path: {{ quote $cloud.config.hostPath }}, type: File}
    {{- else if $cloud.config.configMapName }}
    configMap: {name: {{ quote $cloud.config.configMapName }}, items: [{key: {{ quote $cloud.config.key }}, path: config}]}
    {{- else }}
    secret: {secretName: {{ quote $cloud.config.secretName }}, items: [{key: {{ quote $cloud.config.key }}, path: config}]}
    {{- end }}
  {{- if $hasStocksFolder }}
  - name: cloud-files
    {{- if $cloud.config.configMapName }}
    configMap: {name: {{ quote $cloud.config.configMapName }}}
    {{- else }}
    secret: {secretName: {{ quote $cloud.config.secretName }}}
    {{- end }}
  {{- end }}
  {{- if $cloud.ca.secretName }}
  - name: cloud-ca
    secret: {secretName: {{ quote $cloud.ca.secretName }}, items: [{key: {{ quote $cloud.ca.key }}, path: ca.crt}]}
  {{- end }}
  {{- range $index, $name := $cloud.loginSecrets }}
  - {name: cloud-login-{{ $index }}, secret: {secretName: {{ quote $name }}}}
  {{- end }}
  {{- range $cloud.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- /* A self-managed cluster often has the identity or the file only there. */}}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, preference: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}}
podLabels: {{ toJson $cloud.podLabels }}
{{- if $cloud.config.readAsRoot }}
podSecurityContext: {runAsNonRoot: false, runAsUser: 0}
{{- end }}
{{- end -}}
