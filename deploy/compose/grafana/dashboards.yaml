apiVersion: 1
providers:
  - {name: Outgate, type: file, options: {path: /etc/grafana/dashboards}}
