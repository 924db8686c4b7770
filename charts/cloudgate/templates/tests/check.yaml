{{- $check := dict "root" . "name" "check" "identity" "debug" -}}
{{- $tls := include "cloudgate.tls" $check | fromYaml -}}
{{- $defaults := .Values.defaults -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "cloudgate.metadata" $check | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "cloudgate.placement" (list . $defaults $defaults.tolerations) | nindent 2 }}
  securityContext: {{ toJson $defaults.podSecurityContext }}
  containers:
    - name: cloudgate
      image: {{ include "cloudgate.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - check
        - --gateway={{ include "cloudgate.address" (dict "root" . "name" "gateway") }}
        - --wait=60s
        {{- range concat $tls.args (include "cloudgate.services" . | fromJsonArray) }}
        - {{ . }}
        {{- end }}
      resources: {{ toJson $defaults.resources }}
      securityContext: {{ toJson $defaults.securityContext }}
      volumeMounts: {{ $tls.mounts | default list | toJson }}
  volumes: {{ $tls.volumes | default list | toJson }}
