# A server and a Prometheus that scrapes it, both published on loopback only:
#   export GATHERD_TOKEN=$(openssl rand -hex 32)
#   docker compose --file deploy/compose.yaml up
name: gatherd

services:
  gatherd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      GATHERD_TOKEN: ${GATHERD_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}
      GATHERD_INSECURE: "true" # No TLS. The token is still needed.
      GATHERD_METRICS_LISTEN: 0.0.0.0:9464
    ports: ["127.0.0.1:50051:50051"]
    mem_limit: 4g
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
