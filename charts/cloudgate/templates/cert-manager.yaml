{{- if and .Values.tls.enabled (eq .Values.tls.source "cert-manager") -}}
{{- $issuer := .Values.tls.certManager.issuerRef -}}
{{- if not $issuer -}}
{{- $selfSigned := dict "root" . "name" "self-signed" -}}
{{- $ca := dict "root" . "name" "issuer" -}}
{{- $issuer = dict "kind" "Issuer" "name" (include "cloudgate.name" $ca) -}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "cloudgate.metadata" $selfSigned | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "cloudgate.metadata" $ca | nindent 2 }}
spec:
  isCA: true
  commonName: cloudgate identity CA
  secretName: {{ include "cloudgate.name" $ca }}-ca
  duration: {{ mul .Values.tls.days 24 }}h
  # With the same key, what the CA signed stays valid when it is renewed.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ include "cloudgate.name" $selfSigned }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "cloudgate.metadata" $ca | nindent 2 }}
spec:
  ca: {secretName: {{ include "cloudgate.name" $ca }}-ca}
{{- end }}
{{- range include "cloudgate.identities" . | fromJsonArray }}
{{- $leaf := dict "root" $ "name" . }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "cloudgate.metadata" $leaf | nindent 2 }}
spec:
  secretName: {{ include "cloudgate.name" $leaf }}-tls
  commonName: {{ . }}.cloudgate
  dnsNames: [{{ . }}.cloudgate]
  usages: [digital signature, server auth, client auth]
  duration: {{ $.Values.tls.certManager.duration }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
