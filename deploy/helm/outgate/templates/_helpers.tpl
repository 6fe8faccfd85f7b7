{{/* Always holds "outgate", which the alerting rules look for. Short enough for a StatefulSet's labels. */}}
{{- define "outgate.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (and (contains "outgate" $name) (regexMatch "^[a-z]" $name)) -}}
{{- $name = printf "outgate-%s" $name -}}
{{- end -}}
{{- if gt (len $name) 44 -}}
{{- fail "The release's name is too long for the names made from it. Choose one of up to 36 characters." -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "outgate.selector" -}}
app.kubernetes.io/name: outgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "outgate.gateway" -}}
{{ include "outgate.selector" . }}
app.kubernetes.io/component: gateway
{{- end -}}

{{- define "outgate.store" -}}
{{ include "outgate.selector" . }}
app.kubernetes.io/component: store
{{- end -}}

{{- define "outgate.labels" -}}
{{ include "outgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "outgate.lockedDown" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes the chart's context and a key. Naming the key keeps the pod from starting without it. */}}
{{- define "outgate.secretVariable" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ (first .).Values.secretName | quote }}, key: {{ index . 1 }}}
{{- end -}}

{{/* Refuses values with which the gateway would start, but not act as one proxy that remembers. */}}
{{- define "outgate.check" -}}
{{- with .Values -}}
{{- $store := or .store.external .store.valkey.enabled -}}
{{- if not .image -}}
{{- fail "image is required: build the Dockerfile, push it, and pass --set image=NAME:TAG." -}}
{{- end -}}
{{- if regexMatch `^[^\s{]+$` .policy -}}
{{- fail "policy takes the file's text, not its name. Pass --set-file policy=FILE." -}}
{{- end -}}
{{- if and .store.external .store.valkey.enabled -}}
{{- fail "store.external and store.valkey.enabled are both set. Keep one." -}}
{{- end -}}
{{- $missing := list -}}
{{- if not $store }}{{ $missing = append $missing "a store (store.valkey.enabled or store.external)" }}{{ end -}}
{{- if not .secretName }}{{ $missing = append $missing "a shared secret (secretName)" }}{{ end -}}
{{- if not .caSecretName }}{{ $missing = append $missing "a shared CA (caSecretName)" }}{{ end -}}
{{- if and $missing (gt (int .replicas) 1) -}}
{{- fail (printf "More than one replica needs %s." (join ", and " $missing)) -}}
{{- end -}}
{{- if and $missing (not .persistence.enabled) -}}
{{- fail (printf "Without persistence, surviving a restart needs %s." (join ", and " $missing)) -}}
{{- end -}}
{{- if and $store (not .secretName) -}}
{{- fail "A store needs secretName, a Secret that holds its STORE_PASSWORD or OUTGATE_STORE." -}}
{{- end -}}
{{- end -}}
{{- end -}}
