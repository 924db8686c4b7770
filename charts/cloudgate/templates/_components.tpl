{{/* Which components a release has, and how they find each other. Lists are returned as JSON. */}}

{{- define "cloudgate.ports" -}}
{gateway: 7400, loadbalancer: 7401, routes: 7402, instances: 7403, storage: 7404, health: 7410, metrics: 7411, simulator: 7443}
{{- end -}}

{{- define "cloudgate.port" -}}
{{ get (include "cloudgate.ports" . | fromYaml) . | int }}
{{- end -}}

{{- define "cloudgate.address" -}}
{{ include "cloudgate.host" . }}:{{ include "cloudgate.port" .name }}
{{- end -}}

{{/* Takes (list $ PORT). */}}
{{- define "cloudgate.listen" -}}
{{- $address := (first .).Values.listenAddress -}}
{{ ternary (printf "[%s]" $address) $address (contains ":" $address) }}:{{ last . }}
{{- end -}}

{{/* Takes (list TABLE NAME...), and keeps the names that are enabled in the table. */}}
{{- define "cloudgate.enabled" -}}
{{- $kept := list -}}
{{- range rest . }}{{ if (get (first $) .).enabled }}{{ $kept = append $kept . }}{{ end }}{{ end -}}
{{ toJson $kept }}
{{- end -}}

{{/* vSphere has only instances. */}}
{{- define "cloudgate.services" -}}
{{- $offered := ternary (list "instances") (list "loadbalancer" "routes" "instances" "storage") (eq .Values.cloud.provider "vsphere") -}}
{{ include "cloudgate.enabled" (prepend $offered .Values) }}
{{- end -}}

{{/* Takes (list $ SERVICE). */}}
{{- define "cloudgate.serves" -}}
{{ if has (last .) (include "cloudgate.services" (first .) | fromJsonArray) }}true{{ end }}
{{- end -}}

{{- define "cloudgate.drivers" -}}
{{ include "cloudgate.enabled" (list .Values.csi "file" "disk" "cinder" "pd") }}
{{- end -}}

{{/* A cluster's Nodes are not the simulator's machines, so with the simulator nothing may touch them.
With readOnly the pod would idle on the host network with the cloud's credentials. */}}
{{- define "cloudgate.hasBootstrap" -}}
{{ if and .Values.bootstrap.enabled (not .Values.simulator.enabled) (not .Values.readOnly) }}true{{ end }}
{{- end -}}

{{- define "cloudgate.managesNodes" -}}
{{ if and .Values.instances.enabled (not .Values.simulator.enabled) }}true{{ end }}
{{- end -}}

{{- define "cloudgate.managesRoutes" -}}
{{ if and (include "cloudgate.serves" (list . "routes")) .Values.clusterCIDR (not .Values.simulator.enabled) }}true{{ end }}
{{- end -}}

{{/* Set when the release serves one class of Services, beside whatever provider the cluster has. */}}
{{- define "cloudgate.class" -}}
{{ if .Values.simulator.enabled }}{{ .Values.simulator.loadBalancerClass }}{{ end }}
{{- end -}}

{{- define "cloudgate.lease" -}}
{{- $own := dict "name" (include "cloudgate.fullname" .) "namespace" .Release.Namespace -}}
{{ ternary .Values.controller.lease $own (empty (include "cloudgate.class" .)) | toJson }}
{{- end -}}

{{/* Takes the driver. Only the file adapter may read account keys. The others have the rights of a disk adapter. */}}
{{- define "cloudgate.csiIdentity" -}}
{{ ternary "csi" "csi-disk" (eq . "file") }}
{{- end -}}

{{- define "cloudgate.identities" -}}
{{- $all := concat (list "gateway" "controller" "debug") (include "cloudgate.services" . | fromJsonArray) -}}
{{- if .Values.tls.ingress }}{{ $all = append $all "ingress" }}{{ end -}}
{{- if .Values.tls.client }}{{ $all = append $all "client" }}{{ end -}}
{{- if include "cloudgate.hasBootstrap" . }}{{ $all = append $all "bootstrap" }}{{ end -}}
{{- range include "cloudgate.drivers" . | fromJsonArray }}{{ $all = append $all (include "cloudgate.csiIdentity" .) }}{{ end -}}
{{ toJson $all }}
{{- end -}}

{{/* The flags that the controllers and the bootstrap pod share. */}}
{{- define "cloudgate.controllerArgs" -}}
{{- $controllers := .Values.controller.controllers -}}
{{- if not (include "cloudgate.serves" (list . "loadbalancer")) }}{{ $controllers = append $controllers "-service" }}{{ end -}}
{{- if not (include "cloudgate.managesNodes" .) -}}
  {{- $controllers = concat $controllers (list "-cloud-node" "-cloud-node-lifecycle") -}}
{{- end -}}
{{- $lease := include "cloudgate.lease" . | fromJson -}}
{{- $args := list
  (print "--cluster-name=" .Values.clusterName)
  (print "--controllers=" (join "," $controllers))
  (print "--leader-elect-resource-name=" $lease.name)
  (print "--leader-elect-resource-namespace=" $lease.namespace) -}}
{{- if include "cloudgate.managesRoutes" . }}{{ $args = append $args (print "--cluster-cidr=" .Values.clusterCIDR) }}{{ end -}}
{{- with include "cloudgate.class" . }}{{ $args = concat $args (list (print "--load-balancer-class=" .) "--write-lease=false") }}{{ end -}}
{{- with .Values.apiServer }}{{ $args = append $args (print "--master=" .) }}{{ end -}}
{{- if .Values.readOnly }}{{ $args = append $args "--read-only" }}{{ end -}}
{{ toJson $args }}
{{- end -}}
