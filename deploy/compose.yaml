# A whole fleet on one machine. docs/deploy.md lists the variables that it needs.
name: federation

x-servers: &servers
  AMQP_URL: amqp://federation@rabbitmq/federation
  RABBITMQ_PASSWORD: ${RABBITMQ_PASSWORD:?set RABBITMQ_PASSWORD}
  FEDERATION_DATABASE_URL: postgres://federation@postgres/federation
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

x-fedctl: &fedctl
  build: {context: .., dockerfile: deploy/Dockerfile}
  volumes:
    - ${PROJECT:?set PROJECT to the full path of your project}/definitions.json:/definitions.json:ro

x-after-migration: &after-migration
  restart: unless-stopped
  init: true
  depends_on:
    migrate: {condition: service_completed_successfully}
    topology: {condition: service_completed_successfully}

services:
  rabbitmq:
    # The tests run on 3.10 and 4.2, and 4.3 has only been read about. Data that is
    # older than 4.2 must first be started on 4.2: see docs/reference/rabbitmq.md.
    image: rabbitmq:4.3-management
    # The data folder is named after the host, so the name must not change.
    hostname: rabbitmq
    restart: unless-stopped
    entrypoint: [bash, /etc/rabbitmq/with-user.sh]
    command: [docker-entrypoint.sh, rabbitmq-server]
    environment:
      RABBITMQ_PASSWORD: ${RABBITMQ_PASSWORD:?set RABBITMQ_PASSWORD}
    # Loopback only. Set up TLS before you open them to other machines.
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
      - 127.0.0.1:15692:15692
    volumes:
      - data:/var/lib/rabbitmq
      - ../definitions/rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro
      - ../definitions/advanced.config:/etc/rabbitmq/advanced.config:ro
      - ../definitions/with-user.sh:/etc/rabbitmq/with-user.sh:ro
      - ${PROJECT}/definitions.json:/etc/rabbitmq/definitions.d/2-topology.json:ro
    healthcheck:
      # As the server's user: a check by root could make a cookie file that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 15s
      timeout: 10s
      retries: 5
      start_period: 60s
    stop_grace_period: 1m

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: federation
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    shm_size: 256mb
    volumes:
      - ledger:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, federation]
      interval: 5s
      start_period: 60s
    stop_grace_period: 1m

  migrate:
    <<: *fedctl
    command: [migrate]
    environment: *servers
    depends_on:
      postgres: {condition: service_healthy}

  topology:
    <<: *fedctl
    command: [topology, apply, --file, /definitions.json]
    environment: *servers
    depends_on:
      rabbitmq: {condition: service_healthy}

  dashboard:
    <<: [*fedctl, *after-migration]
    command: [ui, --listen, "0.0.0.0:8642", --file, /definitions.json]
    environment:
      <<: *servers
      FEDERATION_UI_TOKEN: ${FEDERATION_UI_TOKEN:?set FEDERATION_UI_TOKEN}
    ports:
      - 127.0.0.1:8642:8642

  worker:
    <<: *after-migration
    build: ${PROJECT}
    environment:
      <<: *servers
      # Below stop_grace_period, so that a long job is handed back and not killed.
      FEDERATION_GRACE_SEC: 280
    stop_grace_period: 5m

volumes:
  data:
  ledger:
