# An agent behind the Helm chart's gateway, in the namespace of a release named outgate. See docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: gateway-agent
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        # The chart's NetworkPolicy leaves a pod with this label the proxy port and nothing else.
        outgate/agent-of: outgate
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # The pod has no DNS. It gets the gateway's address as OUTGATE_SERVICE_HOST.
      enableServiceLinks: true
      securityContext:
        runAsUser: 10002
        runAsGroup: 10002
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: trust
          image: &image outgate:local
          command: [outgate-fetch-ca, "$(OUTGATE_SERVICE_HOST)", /var/lib/outgate-trust]
          securityContext: &locked-down
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /var/lib/outgate-trust}

      containers:
        # Put your agent's image and command here.
        - name: agent
          image: *image
          command: [outgate-example-agent]
          env:
            - {name: LOGIN, valueFrom: {secretKeyRef: {name: gateway-agent, key: login}}}
            # In an IPv6 cluster, put brackets round the host.
            - {name: http_proxy, value: &proxy "http://$(LOGIN)@$(OUTGATE_SERVICE_HOST):8080"}
            - {name: https_proxy, value: *proxy}
            - {name: HTTP_PROXY, value: *proxy}
            - {name: HTTPS_PROXY, value: *proxy}
            - {name: SSL_CERT_FILE, value: &ca /var/lib/outgate-trust/ca.pem}
            - {name: REQUESTS_CA_BUNDLE, value: *ca}
            - {name: CURL_CA_BUNDLE, value: *ca}
            - {name: NODE_EXTRA_CA_CERTS, value: *ca}
            - {name: NODE_USE_ENV_PROXY, value: "1"}
          securityContext: *locked-down
          volumeMounts:
            - {name: trust, mountPath: /var/lib/outgate-trust, readOnly: true}
            - {name: tmp, mountPath: /tmp}

      volumes:
        - {name: trust, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
