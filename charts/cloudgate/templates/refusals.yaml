{{- /* Combinations of values that cannot work. values.schema.json checks each value alone. */ -}}
{{- $drivers := include "cloudgate.drivers" . | fromJsonArray -}}
{{- with .Values -}}
{{- if not (or .simulator.enabled .cloud.config.secretName .cloud.config.hostPath .cloud.config.configMapName) -}}
  {{- fail "cloud.config: set secretName or hostPath, or configMapName" -}}
{{- end -}}
{{- if and .cloud.config.readAsRoot (not .cloud.config.hostPath) -}}
  {{- fail "cloud.config.readAsRoot: only a cloud.config.hostPath can need it" -}}
{{- end -}}
{{- if and .cloud.config.hostPath .cloud.config.configMapName -}}
  {{- fail "cloud.config: set only one of hostPath and configMapName" -}}
{{- end -}}
{{- if ne (empty .cloud.env.secretName) (not (or .cloud.env.keys .cloud.env.allKeys)) -}}
  {{- fail "cloud.env: set secretName together with keys or allKeys" -}}
{{- end -}}
{{- if eq .cloud.provider "vsphere" -}}
  {{- if and (eq .cloud.config.secretName "azure-cloud-provider") (not (or .cloud.config.hostPath .cloud.config.configMapName)) -}}
    {{- fail "cloud.config: say where vsphere.conf is; stock has configMapName=cloud-config and key=vsphere.conf" -}}
  {{- end -}}
  {{- range $drivers }}{{ fail (printf "csi.%s: cloud.provider=vsphere has no such driver" .) }}{{ end -}}
{{- else if .cloud.loginSecrets -}}
  {{- fail "cloud.loginSecrets: only cloud.provider=vsphere reads them" -}}
{{- end -}}
{{- $isAzure := eq .cloud.provider "azure" -}}
{{- if and .simulator.enabled (not $isAzure) -}}
  {{- fail "simulator.enabled: the chart simulates only cloud.provider=azure" -}}
{{- end -}}
{{- if and (not $isAzure) (eq .cloud.config.secretName "azure-cloud-provider") (not (or .cloud.config.hostPath .cloud.config.configMapName)) -}}
  {{- if eq .cloud.provider "gce" }}{{ fail "cloud.config: say where gce.conf is, such as hostPath=/etc/gce.conf; the file may be empty" }}{{ end -}}
  {{- fail "cloud.config: say where cloud.conf is; stock has secretName=cloud-config and key=cloud.conf" -}}
{{- end -}}
{{- if and (not $isAzure) .storage.claimResourceGroups -}}
  {{- fail "storage.claimResourceGroups: only cloud.provider=azure has resource groups" -}}
{{- end -}}
{{- range $drivers -}}
  {{- if ne (get (dict "cinder" "openstack" "pd" "gce") . | default "azure") $.Values.cloud.provider }}{{ fail (printf "csi.%s: cloud.provider=%s has no such driver" . $.Values.cloud.provider) }}{{ end -}}
{{- end -}}
{{- if and .simulator.enabled (or .cloud.config.hostPath .cloud.config.configMapName .cloud.env.secretName .cloud.ca.secretName) -}}
  {{- fail "simulator.enabled: the simulator stands in for the cloud, so unset cloud.config.hostPath, cloud.config.configMapName, cloud.env and cloud.ca" -}}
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
