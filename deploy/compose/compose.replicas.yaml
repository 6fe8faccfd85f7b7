# Replicas on Valkey, behind HAProxy. See docs/deploy.md.
#
#   docker compose -f compose.yaml -f compose.replicas.yaml up --build

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  agent:
    depends_on:
      balancer: {condition: service_healthy}

  outgate:
    deploy:
      replicas: ${REPLICAS:-2}
    environment:
      OUTGATE_STORE: redis://:${STORE_PASSWORD:?run ./make-env}@store:6379/0
      # The replicas are not on the agents' network.
      OUTGATE_ADMIN_LISTEN: 0.0.0.0:8081
      OUTGATE_METRICS_LISTEN: 0.0.0.0:9090
    volumes: !override
      - ./policy:/etc/outgate:ro,z
      - ca:/var/lib/outgate-ca:ro
      # Unnamed, so that each replica gets its own for its audit log.
      - /var/lib/outgate
    ports: !reset []
    networks: !override
      outside: {aliases: [outgate-admin]}
      store: {}
    depends_on:
      store: {condition: service_healthy}

  balancer:
    <<: *locked-down
    image: haproxy:3.2-alpine
    command: [haproxy, -db, -f, /etc/haproxy.cfg]
    volumes: ["./haproxy.cfg:/etc/haproxy.cfg:ro,z"]
    ports: ["127.0.0.1:${ADMIN_PORT:-8081}:8081"]
    sysctls: {net.ipv4.ip_forward: 0}
    networks:
      agents: {aliases: [proxy]}
      outside: {aliases: [balancer-admin]}
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://balancer-admin:8081/readyz"]
      interval: 3s
      start_period: 60s
    depends_on:
      outgate: {condition: service_healthy}

  store:
    <<: *locked-down
    image: valkey/valkey:8.1-alpine
    user: valkey
    command:
      - valkey-server
      - --requirepass
      - ${STORE_PASSWORD:?run ./make-env}
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --maxmemory
      - ${STORE_MEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${STORE_PASSWORD:?run ./make-env}
    volumes: ["store:/data"]
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 3s
      start_period: 60s

networks:
  store: {internal: true}

volumes:
  store: {}
