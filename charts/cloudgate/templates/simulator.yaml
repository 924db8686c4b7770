{{- if .Values.simulator.enabled -}}
{{- $simulator := dict "root" . "name" "simulator" -}}
{{- $defaults := .Values.defaults -}}
{{- $port := include "cloudgate.port" "simulator" -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "cloudgate.metadata" $simulator | nindent 2 }}
data:
  {{- $endpoint := printf "https://%s/" (include "cloudgate.address" $simulator) }}
  azure.json: {{ set (.Files.Get "simulator/azure.json" | fromJson) "resourceManagerEndpoint" $endpoint | toPrettyJson | b64enc }}
---
{{ include "cloudgate.service" $simulator }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cloudgate.metadata" $simulator | nindent 2 }}
spec:
  # The cloud is in this pod's memory, so there must never be two.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "cloudgate.selector" $simulator | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cloudgate.labels" $simulator | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "cloudgate.placement" (list . $defaults $defaults.tolerations) | nindent 6 }}
      securityContext: {{ toJson $defaults.podSecurityContext }}
      containers:
        - name: cloudgate
          image: {{ include "cloudgate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - simulate
            - {{ .Values.cloud.provider }}
            - "--listen={{ include "cloudgate.listen" (list . $port) }}"
            - --certificate-dir=/etc/cloudgate/tls
            - --write-time={{ .Values.simulator.writeTime }}
          ports: [{name: api, containerPort: {{ $port }}}]
          readinessProbe: {tcpSocket: {port: api}, periodSeconds: 2}
          resources: {{ toJson $defaults.resources }}
          securityContext: {{ toJson $defaults.securityContext }}
          volumeMounts:
            - {name: tls, mountPath: /etc/cloudgate/tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: tls, secret: {secretName: {{ include "cloudgate.name" $simulator }}-tls}}
        - {name: scratch, emptyDir: {}}
{{ include "cloudgate.certificates" (dict "root" . "name" "simulator" "leaves" (dict "simulator" (include "cloudgate.host" $simulator))) }}
{{- end }}
