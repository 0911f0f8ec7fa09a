# Set APP_TOKEN, ADMIN_TOKEN and METRICS_TOKEN, then: docker compose -f deploy/compose.yaml up --build
x-bridge: &bridge
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  volumes:
    - ./bridge.toml:/etc/resque-bridge/bridge.toml:ro
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    timeout: 6s
  # shutdown_grace, and time to store the last outcomes.
  stop_grace_period: 35s
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *bridge
    command: [serve, --role, gateway]
    environment:
      BRIDGE_REDIS_URL: redis://redis:6379/0
      APP_TOKEN: ${APP_TOKEN:?set it to a long random secret}
      ADMIN_TOKEN: ${ADMIN_TOKEN:?set it to a long random secret}
      METRICS_TOKEN: ${METRICS_TOKEN:?set it to a long random secret}
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:50051:50051

  worker:
    <<: *bridge
    command: [serve, --role, worker]
    environment:
      BRIDGE_REDIS_URL: redis://redis:6379/0
      METRICS_TOKEN: ${METRICS_TOKEN:?set it to a long random secret}

  redis:
    image: redis:8
    # Jobs are only as safe as Redis keeps them: each write reaches the disk, and nothing is evicted.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      retries: 60
    restart: unless-stopped

volumes:
  redis:
