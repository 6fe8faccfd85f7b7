# Outgate, and an agent that has no other way out. See docs/deploy.md.
#
#   ./make-env
#   docker compose up --build
name: outgate

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Each of these services builds the image under a name of its own, from one cache.
x-built-here: &built-here
  build:
    context: ../..
    args:
      BASE: ${BASE_IMAGE:-python:3.13-slim}
      BROWSER: "no"

services:
  # Replace the build and the entry point with your agent's image.
  agent:
    <<: [*locked-down, *built-here]
    entrypoint: [outgate-example-agent]
    user: "10002:10002"
    healthcheck: {disable: true}
    environment:
      http_proxy: &proxy http://agent:${AGENT_TOKEN:?run ./make-env}@proxy:8080
      https_proxy: *proxy
      HTTP_PROXY: *proxy
      HTTPS_PROXY: *proxy
      SSL_CERT_FILE: &ca /var/lib/outgate-trust/ca.pem
      REQUESTS_CA_BUNDLE: *ca
      CURL_CA_BUNDLE: *ca
      NODE_EXTRA_CA_CERTS: *ca
      NODE_USE_ENV_PROXY: "1"
      DECOY: ${DECOY:?run ./make-env}
    volumes: ["trust:/var/lib/outgate-trust:ro"]
    tmpfs: [/tmp]
    networks: [agents]
    # Docker before 26 looks up outside names even for an internal network. This leaves it nobody to ask.
    dns: [127.0.0.1]
    depends_on:
      outgate: {condition: service_healthy}

  outgate:
    <<: [*locked-down, *built-here]
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      OUTGATE_POLICY: /etc/outgate/policy.yaml
      OUTGATE_ADVERTISE_URL: http://proxy:8080
      # This name is the container's address on `outside`, to which the agent has no route.
      OUTGATE_ADMIN_LISTEN: outgate-admin:8081
      OUTGATE_METRICS_LISTEN: outgate-admin:9090
      OUTGATE_CA_CERT: /var/lib/outgate-ca/ca.pem
      OUTGATE_CA_KEY: /var/lib/outgate-ca/ca-key.pem
      OUTGATE_SECRET: ${OUTGATE_SECRET:?run ./make-env}
      OUTGATE_ADMIN_TOKEN: ${OUTGATE_ADMIN_TOKEN:?run ./make-env}
      # What the policy reads
      AGENT_TOKEN: ${AGENT_TOKEN:?run ./make-env}
      DECOY: ${DECOY:?run ./make-env}
    volumes:
      # The folder, because a mounted file would stay the old one after an editor replaces it.
      - ./policy:/etc/outgate:ro,z
      - ca:/var/lib/outgate-ca:ro
      - state:/var/lib/outgate
    ports: ["127.0.0.1:${ADMIN_PORT:-8081}:8081"]
    sysctls: {net.ipv4.ip_forward: 0}
    networks:
      agents: {aliases: [proxy]}
      outside: {aliases: [outgate-admin]}
    depends_on:
      ca: {condition: service_completed_successfully}

  # Makes the CA once. Its key stays in `ca`, and `trust` gets the certificate.
  ca:
    <<: [*locked-down, *built-here]
    entrypoint: [outgate-make-ca, /var/lib/outgate-ca, /var/lib/outgate-trust]
    healthcheck: {disable: true}
    volumes: ["ca:/var/lib/outgate-ca", "trust:/var/lib/outgate-trust"]
    network_mode: none

  prometheus:
    <<: *locked-down
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro,z
      - ../prometheus/outgate-rules.yml:/etc/prometheus/outgate-rules.yml:ro,z
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    networks: [outside]

  grafana:
    <<: *locked-down
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outgate.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_LOG_MODE: console
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/outgate.yaml:ro,z
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/outgate.yaml:ro,z
      - ../grafana:/etc/grafana/dashboards:ro,z
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    networks: [outside]

networks:
  agents:
    internal: true
    # Otherwise the host has an address here, at which the agent could reach the host's own services.
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}
    enable_ipv6: false
  outside: {}

volumes:
  ca: {}
  trust: {}
  state: {}
  prometheus: {}
  grafana: {}
