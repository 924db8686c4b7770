{{- define "cloudgate.sidecarArgs" -}}
file:
  provisioner: [--extra-create-metadata, --timeout=1200s, --worker-threads=100]
  resizer: [--timeout=240s, --handle-volume-inuse-error=false]
disk:
  provisioner: [--extra-create-metadata, --strict-topology, --timeout=120s, --worker-threads=100]
  attacher: [--timeout=1200s, --worker-threads=500]
  resizer: [--timeout=240s, --handle-volume-inuse-error=false]
cinder:
  provisioner: [--extra-create-metadata, --default-fstype=ext4, --timeout=180s, --worker-threads=100]
  attacher: [--default-fstype=ext4, --timeout=180s, --worker-threads=100]
  resizer: [--timeout=180s, --handle-volume-inuse-error=false]
pd:
  provisioner: [--extra-create-metadata, --default-fstype=ext4, --timeout=250s, --worker-threads=100]
  attacher: [--default-fstype=ext4, --timeout=250s, --worker-threads=100]
  resizer: [--timeout=250s, --handle-volume-inuse-error=false]
{{- end -}}

{{- $all := .Values.csi.sidecars -}}
{{- /* A sidecar's Lease is named after the driver, so in stock's namespace only one of the two leads. */ -}}
{{- $shared := list "--csi-address=/csi/csi.sock" "--leader-election" (print "--leader-election-namespace=" $all.leaseNamespace) -}}
{{- range $driver := include "cloudgate.drivers" . | fromJsonArray }}
{{- $sidecars := list }}
{{- range $name, $args := get (include "cloudgate.sidecarArgs" $ | fromYaml) $driver }}
  {{- $own := get $all $name }}
  {{- if $own.enabled }}
    {{- $sidecars = append $sidecars (dict "name" $name "image" $own.image "args" (concat $shared $args $own.extraArgs) "resources" $all.resources) }}
  {{- end }}
{{- end }}
{{- $args := list "csi" (print "--driver=" $driver) "--endpoint=unix:///csi/csi.sock"
  (print "--gateway=" (include "cloudgate.address" (dict "root" $ "name" "gateway"))) }}
{{- if eq $driver "cinder" }}{{ $args = append $args (print "--cluster-name=" $.Values.clusterName) }}{{ end }}
---
{{ include "cloudgate.workload" (dict "root" $ "name" (print "csi-" $driver) "values" (get $.Values.csi $driver) "args" $args
  "identity" (include "cloudgate.csiIdentity" $driver) "kubernetes" true "sidecars" $sidecars) }}
{{- end }}
