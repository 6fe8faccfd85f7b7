{{- if .Values.store.valkey.enabled }}
{{- $name := include "outgate.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-store
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "outgate.store" . | nindent 4 }}
  ports:
    - {name: store, port: 6379, targetPort: store}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-store
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}-store
  selector:
    matchLabels: {{- include "outgate.store" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outgate.store" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        runAsUser: 999
        runAsGroup: 999
        runAsNonRoot: true
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: {{ .Values.store.valkey.image | quote }}
          command: [valkey-server]
          args: [--requirepass, $(STORE_PASSWORD), --dir, /data, --appendonly, "yes",
            --maxmemory, {{ .Values.store.valkey.maxMemory | quote }}, --maxmemory-policy, noeviction]
          env:
            {{- include "outgate.secretVariable" (list . "STORE_PASSWORD") | nindent 12 }}
            - {name: REDISCLI_AUTH, value: $(STORE_PASSWORD)}
          ports:
            - {name: store, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, valkey-cli ping | grep -q PONG]}
            periodSeconds: 3
            timeoutSeconds: 3
          securityContext: {{- include "outgate.lockedDown" . | nindent 12 }}
          resources: {{- toYaml .Values.store.valkey.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.store.valkey.size | quote }}}
{{- end }}
