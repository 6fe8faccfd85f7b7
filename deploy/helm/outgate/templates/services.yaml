{{- $name := include "outgate.name" . }}
{{- range $role, $port := dict "proxy" 8080 "admin" 8081 "metrics" 9090 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}{{ if ne $role "proxy" }}-{{ $role }}{{ end }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "outgate.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if eq $role "metrics" }}
  # Each replica is scraped by itself, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "outgate.gateway" $ | nindent 4 }}
  ports:
    - {name: {{ $role }}, port: {{ $port }}, targetPort: {{ $role }}}
{{- end }}
