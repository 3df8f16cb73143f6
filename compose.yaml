# The whole service on one machine. docs/deploy.md says how to start it and what to put in front of it.
x-service: &service
  build: .
  env_file: .env
  environment:
    DATABASE_URL: postgresql://receiver:${POSTGRES_PASSWORD:?Put one into .env; `openssl rand -hex 24` makes it}@postgres/receiver
    REDIS_URL: redis://valkey
    PORT: "8000"

x-process: &process
  <<: *service
  restart: unless-stopped
  stop_grace_period: 30s # A worker gives the attempts that are under way 25 s to finish.
  depends_on:
    migrate: { condition: service_completed_successfully }
    valkey: { condition: service_started }

services:
  migrate:
    <<: *service
    command: migrate
    depends_on:
      postgres: { condition: service_healthy }

  web:
    <<: *process
    command: web
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["spool:/spool"] # Deliveries wait here while Postgres is away.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *process
    command: worker

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: receiver
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # This asks over TCP, because the server that sets up a new database answers on its socket and then restarts.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=receiver]
      interval: 2s
      retries: 30

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, ""] # Postgres holds everything, so Valkey needs to keep nothing.

volumes:
  postgres:
  spool:
