{{- include "outgate.check" . }}
{{- $name := include "outgate.name" . }}
{{- $any := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
# A Secret, because a policy may hold canaries and tokens.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-policy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
data:
  policy.yaml: {{ .Values.policy | b64enc | quote }}
---
# A StatefulSet, because each replica keeps an audit log of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "outgate.gateway" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outgate.gateway" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outgate.gateway" . | nindent 14 }}
      securityContext:
        runAsUser: 10001
        runAsGroup: 10001
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: outgate
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          {{- with .Values.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            - {name: OUTGATE_POLICY, value: /etc/outgate/policy.yaml}
            - {name: OUTGATE_LISTEN, value: "{{ $any }}:8080"}
            - {name: OUTGATE_ADMIN_LISTEN, value: "{{ $any }}:8081"}
            - {name: OUTGATE_METRICS_LISTEN, value: "{{ $any }}:9090"}
            - name: OUTGATE_ADVERTISE_URL
              value: {{ .Values.advertiseUrl | default (printf "http://%s.%s.svc:8080" $name .Release.Namespace) | quote }}
            {{- if .Values.secretName }}
            {{- include "outgate.secretVariable" (list . "OUTGATE_SECRET") | nindent 12 }}
            {{- include "outgate.secretVariable" (list . "OUTGATE_ADMIN_TOKEN") | nindent 12 }}
            {{- end }}
            {{- if .Values.caSecretName }}
            - {name: OUTGATE_CA_CERT, value: /var/lib/outgate-ca/tls.crt}
            - {name: OUTGATE_CA_KEY, value: /var/lib/outgate-ca/tls.key}
            {{- end }}
            {{- if .Values.store.external }}
            {{- include "outgate.secretVariable" (list . "OUTGATE_STORE") | nindent 12 }}
            {{- else if .Values.store.valkey.enabled }}
            {{- include "outgate.secretVariable" (list . "STORE_PASSWORD") | nindent 12 }}
            - {name: OUTGATE_STORE, value: "redis://:$(STORE_PASSWORD)@{{ $name }}-store:6379/0"}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: admin, containerPort: 8081}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          # Not /readyz, which all replicas fail together while the store is away. The Service would then
          # have no endpoints: agents would get no 503, and a canary would raise no alert.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 4
          # Not /readyz: a restart does not mend a store that is away.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          lifecycle:
            # New connections keep coming until every node has heard that the pod is ending.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext: {{- include "outgate.lockedDown" . | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/outgate, readOnly: true}
            - {name: state, mountPath: /var/lib/outgate}
            {{- if .Values.caSecretName }}
            - {name: ca, mountPath: /var/lib/outgate-ca, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: policy
          secret: {secretName: {{ $name }}-policy, defaultMode: 288} # 0440
        {{- with .Values.caSecretName }}
        - name: ca
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- if not .Values.persistence.enabled }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
  {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "outgate.gateway" . | nindent 6 }}
{{- end }}
