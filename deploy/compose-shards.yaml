# Two shards that serve the files in $TABLES together, published on loopback only. Clients connect
# to either. docs/deployment.md shows how to start them.
name: gatherd-shards

x-environment: &environment
  GATHERD_TOKEN: ${GATHERD_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}
  GATHERD_INSECURE: "true" # No TLS. The tokens are still needed.
  GATHERD_REPLICA: "true" # Or a put would reach only one of the two.
  GATHERD_LOAD: /tensors
  GATHERD_SHARD_ADDRESS: shard-0:50051 shard-1:50051
  GATHERD_SHARD_TOKEN_FILE: /run/secrets/shard-token

x-shard: &shard
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  volumes:
    - type: bind
      source: ${TABLES:?set it to the absolute path of a folder of tensors}
      target: /tensors
      read_only: true
  secrets: [shard-token]
  mem_limit: 4g
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  shard-0:
    <<: *shard
    environment: {<<: *environment, GATHERD_SHARD: "0"}
    ports: ["127.0.0.1:50051:50051"]

  shard-1:
    <<: *shard
    environment: {<<: *environment, GATHERD_SHARD: "1"}
    ports: ["127.0.0.1:50052:50051"]

secrets:
  shard-token:
    file: ${SHARD_TOKEN_FILE:?set it to the absolute path of a file with a second secret}
