# The tracker with its Postgres and a mail catcher, and under the profile "gpu" a runner.
# It reads .env and paceline.toml from this folder. docs/operating.md has the steps.
name: paceline

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging:
    driver: local # It rotates, which Docker's default does not.

services:
  postgres:
    <<: *service
    image: postgres:17
    user: postgres
    # The keepalives free the locks of a tracker that has vanished.
    command: [postgres, -c, jit=off, -c, tcp_keepalives_idle=30, -c, tcp_keepalives_interval=10]
    environment:
      POSTGRES_USER: paceline
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, as docs/operating.md shows}
    networks: [storage]
    volumes: [postgres:/var/lib/postgresql/data]
    shm_size: 256mb
    stop_grace_period: 1m
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=paceline]
      interval: 5s
      retries: 12

  mail:
    <<: *service
    image: axllent/mailpit:v1.30.1
    user: "65534:65534"
    environment:
      MP_SMTP_BIND_ADDR: 0.0.0.0:1025
      MP_UI_BIND_ADDR: 0.0.0.0:8025
      MP_SMTP_DISABLE_RDNS: "true"
      MP_DISABLE_VERSION_CHECK: "true"
    networks: [mail]
    ports: [127.0.0.1:8025:8025]
    healthcheck:
      test: [CMD, /mailpit, readyz]
      interval: 5s
      retries: 12

  tracker:
    <<: *service
    build: {context: ., dockerfile: deploy/tracker.Dockerfile}
    init: true
    command: [serve, --config=/etc/paceline/paceline.toml, --host=0.0.0.0, --port=8400]
    env_file: [{path: .env, required: false}] # For the secrets that paceline.toml names.
    environment:
      PACELINE_DATABASE_URL: postgresql://paceline@postgres:5432/paceline
      PGPASSWORD: *password # Outside the URL, where any character is allowed.
      PACELINE_LOG_FORMAT: json
    networks: [storage, mail, default]
    ports: [127.0.0.1:8400:8400]
    volumes:
      - tracker:/var/lib/paceline
      - type: bind
        source: ./paceline.toml
        target: /etc/paceline/paceline.toml
        read_only: true
        bind: {create_host_path: false}
    depends_on:
      postgres: {condition: service_healthy}
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, curl, --fail, --silent, --show-error, --noproxy, "*", "http://127.0.0.1:8400/healthz"]
      interval: 10s
      start_period: 5m # A migration comes before the first answer.

  runner:
    <<: *service
    profiles: [gpu]
    build: {context: ., dockerfile: deploy/runner.Dockerfile}
    init: true
    hostname: ${RUNNER_NAME:-gpu-1}
    command: [runner, "--server=http://tracker:8400", "--testbed=${RUNNER_TESTBED:-default}"]
    # Not the whole of .env: the commits that it builds must not see the tracker's secrets.
    environment:
      PACELINE_TOKEN: ${RUNNER_TOKEN:-}
      PACELINE_LOG_FORMAT: json
      HF_TOKEN: ${HF_TOKEN:-}
    volumes: [runner:/var/lib/paceline]
    shm_size: 16gb # Engines pass tensors between their processes through it.
    depends_on:
      tracker: {condition: service_healthy}
    stop_grace_period: 30s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      # A container can lose its GPUs while it runs. This is rare enough not to disturb a measurement.
      test: [CMD, nvidia-smi, --list-gpus]
      interval: 10m
      start_period: 1m

# The runner is only on the default network, and so reaches neither Postgres nor the mail.
networks:
  storage: {internal: true}
  mail:

volumes:
  postgres:
  tracker:
  runner:
