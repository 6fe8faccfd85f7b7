# No value holds a secret: those come from Secrets of yours. docs/deploy.md has the commands.

# Required: the image that you built from the Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The policy file, as text: --set-file policy=policy.yaml. A change is reloaded with no restart.
policy: |
  version: 1
  profiles:
    example:
      origins: [example.com]

# More than one needs a store, secretName and caSecretName.
replicas: 1

# A Secret with OUTGATE_SECRET and OUTGATE_ADMIN_TOKEN. All its keys become variables, for the policy's
# `..._env` keys. Without it, Outgate generates the two on its volume.
secretName: ""

# A Secret with the CA as tls.crt and tls.key. Without it, Outgate generates a CA on its volume.
caSecretName: ""

# Choose one, or neither for SQLite.
store:
  # Your own Redis or Valkey, whose URL is OUTGATE_STORE in secretName.
  external: false
  # One Valkey in this release. Its password is STORE_PASSWORD in secretName, in letters and digits.
  valkey:
    enabled: false
    image: valkey/valkey:8.1-alpine
    size: 2Gi
    # Past this it refuses writes, and requests get 503. Keep it to half of `size` and of any memory limit.
    maxMemory: 1gb
    resources:
      requests: {cpu: 100m, memory: 256Mi}

# Each replica's state folder, with its audit log. Without a volume, it ends with the pod.
persistence:
  enabled: true
  size: 2Gi
  storageClass: ""

# The proxy's address in the URLs of new tasks. By default, the Service's name.
advertiseUrl: ""
# Listen on IPv6 as well as IPv4.
ipv6: false

networkPolicy:
  enabled: true
  agents:
    # Namespaces whose pods with the label outgate/agent-of: NAME may reach the proxy port and nothing else.
    # By default, the release's.
    namespaces: []
    # Let agents ask the cluster's DNS. Outgate does not see those questions, and they can carry data out.
    allowDns: false
  # Who may reach the admin API, beside this namespace's pods with the label outgate/admin-of: NAME.
  adminFrom: []
  # Who may read the metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Egress rules for the gateway itself; its own Valkey is added. With none, only its address check limits it.
  egress: []

# These two need the Prometheus Operator, and the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  # --set-file prometheusRule.rules=deploy/prometheus/outgate-rules.yml
  rules: ""
  labels: {}

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

# Keep it 15 above the policy's limits.drain_seconds.
terminationGracePeriodSeconds: 30

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
