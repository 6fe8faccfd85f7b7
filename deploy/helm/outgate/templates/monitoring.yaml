{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "outgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | fromYaml | merge (dict) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "outgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
{{- with .Values.prometheusRule.rules }}
{{- $groups := (fromYaml .).groups | required "prometheusRule.rules has no groups. Pass the rules file with --set-file." }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "outgate.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "outgate.labels" $ | fromYaml | merge (dict) $.Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
