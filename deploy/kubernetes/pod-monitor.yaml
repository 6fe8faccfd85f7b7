# Has the Prometheus Operator scrape the sidecars of this namespace. The job takes this name, in which
# the alerting rules look for "outgate".
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: outgate-sidecar
spec:
  selector:
    matchLabels:
      outgate/sidecar: "true"
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
