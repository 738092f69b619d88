# One broker and one worker, for production. Set RABBITMQ_PASSWORD and WORKER_IMAGE,
# in the environment or in .env beside this file.
name: federation

services:
  rabbitmq:
    # The tests run on 3.10 and 4.2, and 4.3 has only been read about. Data that is
    # older than 4.2 must first be started on 4.2: see docs/upgrading.md.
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
      - ./rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro
      - ./advanced.config:/etc/rabbitmq/advanced.config:ro
      - ./with-user.sh:/etc/rabbitmq/with-user.sh:ro
      - ./rabbitmq-definitions.json:/etc/rabbitmq/definitions.d/2-topology.json:ro
    healthcheck:
      # As the server's user: a check by root could make a cookie file that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 15s
      timeout: 10s
      retries: 5
      start_period: 60s
    stop_grace_period: 1m

  worker:
    image: ${WORKER_IMAGE:?set WORKER_IMAGE to the image of your worker}
    restart: unless-stopped
    init: true
    depends_on:
      rabbitmq:
        condition: service_healthy
    environment:
      AMQP_URL: amqp://federation@rabbitmq/federation
      RABBITMQ_PASSWORD: ${RABBITMQ_PASSWORD:?set RABBITMQ_PASSWORD}
      # Below stop_grace_period, so that a long job is handed back and not killed.
      FEDERATION_GRACE_SEC: 280
    stop_grace_period: 5m

volumes:
  data:
