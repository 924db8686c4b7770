{{- /* Combinations of values that cannot work. values.schema.json checks each value alone. */ -}}
{{- $drivers := include "cloudgate.drivers" . | fromJsonArray -}}
{{- with .Values -}}
{{- if not (or .simulator.enabled .cloud.config.secretName .cloud.config.hostPath) -}}
  {{- fail "cloud.config: set secretName or hostPath" -}}
{{- end -}}
{{- if and .cloud.config.readAsRoot (not .cloud.config.hostPath) -}}
  {{- fail "cloud.config.readAsRoot: only a cloud.config.hostPath can need it" -}}
{{- end -}}
{{- if ne (empty .cloud.env.secretName) (empty .cloud.env.keys) -}}
  {{- fail "cloud.env: set both secretName and keys" -}}
{{- end -}}
{{- if and .simulator.enabled (or .cloud.config.hostPath .cloud.env.keys .cloud.ca.secretName) -}}
  {{- fail "simulator.enabled: the simulator stands in for the cloud, so unset cloud.config.hostPath, cloud.env and cloud.ca" -}}
{{- end -}}
{{- if and $drivers (not .storage.enabled) -}}
  {{- fail "csi: the adapters need storage.enabled" -}}
{{- end -}}
{{- if and $drivers .readOnly -}}
  {{- fail "csi: the adapters write, so they cannot run with readOnly" -}}
{{- end -}}
{{- if and .readOnly (regexMatch "^0+[a-z]*$" .controller.driftInterval) -}}
  {{- fail "controller.driftInterval: must not be 0 with readOnly, which compares at that interval" -}}
{{- end -}}
{{- if and .tls.certManager.issuerRef (ne .tls.source "cert-manager") -}}
  {{- fail "tls.certManager.issuerRef: needs tls.source=cert-manager" -}}
{{- end -}}
{{- if eq (int .bootstrap.healthPort) (int .bootstrap.metricsPort) -}}
  {{- fail "bootstrap.healthPort: must differ from bootstrap.metricsPort" -}}
{{- end -}}
{{- end -}}
