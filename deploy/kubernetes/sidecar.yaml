# An agent with Outgate as its sidecar, for Kubernetes 1.29 or later. See docs/deploy.md.
# It needs your image in place of outgate:local, and this Secret:
#
#   kubectl create secret generic outgate-sidecar \
#       --from-literal=AGENT_TOKEN=$(openssl rand -hex 24) --from-literal=DECOY=$(openssl rand -hex 24)
apiVersion: v1
kind: ConfigMap
metadata:
  name: outgate-sidecar-policy
data:
  policy.yaml: |
    version: 1
    canaries:
      - {name: decoy, value_env: DECOY}
    tasks:
      agent: {origins: [example.com], token_env: AGENT_TOKEN}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  # The same template serves a Deployment, with restartPolicy: Always.
  template:
    metadata:
      labels:
        outgate/sidecar: "true"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # For any container that names no user. The firewall tells containers apart by user id alone.
        runAsUser: 10002
        runAsGroup: 10002
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}

      # These start in order, and the agent only after all three: with no firewall there is no agent.
      initContainers:
        - name: firewall
          image: &image outgate:local
          command: [outgate-firewall]
          env:
            - {name: OUTGATE_UID, value: "10001"}
            - {name: CLOSED_PORTS, value: "8081,9090"}
            - {name: INBOUND_PORTS, value: "9090"}
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          resources: &small
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}

        - name: outgate
          image: *image
          restartPolicy: Always
          env:
            - {name: OUTGATE_POLICY, value: /etc/outgate/policy.yaml}
            - {name: OUTGATE_LISTEN, value: "127.0.0.1:8080"}
            - {name: OUTGATE_ADMIN_LISTEN, value: "127.0.0.1:8081"}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # Brackets suit an address of either family.
            - {name: OUTGATE_METRICS_LISTEN, value: "[$(POD_IP)]:9090"}
          envFrom:
            - secretRef: {name: outgate-sidecar}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            timeoutSeconds: 5
          securityContext: &as-outgate
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: policy, mountPath: /etc/outgate, readOnly: true}
            - {name: state, mountPath: /var/lib/outgate}

        # The certificate alone goes to the volume that the agent sees.
        - name: trust
          image: *image
          command: [install, -m, "0644", /var/lib/outgate/ca.pem, /var/lib/outgate-trust/ca.pem]
          securityContext: *as-outgate
          resources: *small
          volumeMounts:
            - {name: state, mountPath: /var/lib/outgate, readOnly: true}
            - {name: trust, mountPath: /var/lib/outgate-trust}

      containers:
        # Put your agent's image and command here. Keep its securityContext: with NET_RAW, NET_ADMIN or
        # a way to become user 10001, it could go round the firewall.
        - name: agent
          image: *image
          command: [outgate-example-agent]
          env:
            - {name: AGENT_TOKEN, valueFrom: {secretKeyRef: {name: outgate-sidecar, key: AGENT_TOKEN}}}
            - {name: DECOY, valueFrom: {secretKeyRef: {name: outgate-sidecar, key: DECOY}}}
            - {name: http_proxy, value: &proxy "http://agent:$(AGENT_TOKEN)@127.0.0.1:8080"}
            - {name: https_proxy, value: *proxy}
            - {name: HTTP_PROXY, value: *proxy}
            - {name: HTTPS_PROXY, value: *proxy}
            - {name: SSL_CERT_FILE, value: &ca /var/lib/outgate-trust/ca.pem}
            - {name: REQUESTS_CA_BUNDLE, value: *ca}
            - {name: CURL_CA_BUNDLE, value: *ca}
            - {name: NODE_EXTRA_CA_CERTS, value: *ca}
            - {name: NODE_USE_ENV_PROXY, value: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /var/lib/outgate-trust, readOnly: true}
            - {name: tmp, mountPath: /tmp}

      volumes:
        - {name: policy, configMap: {name: outgate-sidecar-policy}}
        - {name: state, emptyDir: {}}
        - {name: trust, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
