global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [outgate-rules.yml]

scrape_configs:
  - job_name: outgate
    # The name has an address for each replica.
    dns_sd_configs:
      - {names: [outgate-admin], type: A, port: 9090, refresh_interval: 5s}
