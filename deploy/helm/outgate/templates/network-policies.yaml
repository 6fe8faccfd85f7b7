{{- if .Values.networkPolicy.enabled }}
{{- $name := include "outgate.name" . }}
{{- $settings := .Values.networkPolicy }}
{{- $namespaces := $settings.agents.namespaces | default (list .Release.Namespace) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "outgate.gateway" . | nindent 6 }}
  policyTypes: [Ingress{{ if $settings.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      from:
        {{- range $namespaces }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
          podSelector:
            matchLabels: {outgate/agent-of: {{ $name }}}
        {{- end }}
    - ports: [{port: 8081, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {outgate/admin-of: {{ $name }}}
            matchExpressions: [{key: outgate/agent-of, operator: DoesNotExist}]
        {{- with $settings.adminFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with $settings.metricsFrom }}
    - ports: [{port: 9090, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- if $settings.egress }}
  egress:
    {{- toYaml $settings.egress | nindent 4 }}
    {{- if .Values.store.valkey.enabled }}
    - ports: [{port: 6379, protocol: TCP}]
      to:
        - podSelector:
            matchLabels: {{- include "outgate.store" . | nindent 14 }}
    {{- end }}
  {{- end }}
{{- /* A labelled pod beside the gateway is held even if it may not use the proxy. */}}
{{- range append $namespaces .Release.Namespace | uniq }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-agents
  namespace: {{ quote . }}
  labels: {{- include "outgate.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {outgate/agent-of: {{ $name }}}
  # Nothing may call an agent, because its answer would be a way out.
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 8080, protocol: TCP}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "outgate.gateway" $ | nindent 14 }}
    {{- if $settings.agents.allowDns }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
    {{- end }}
{{- end }}
{{- if .Values.store.valkey.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-store
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "outgate.store" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {{- include "outgate.gateway" . | nindent 14 }}
{{- end }}
{{- end }}
