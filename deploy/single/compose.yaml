# Every role in one container.
#
#     docker compose up --detach
#     docker compose run --rm setup --show-password    # of the user `warren`

x-warren: &warren
  image: "warren:local"
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  setup:
    <<: *warren
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      args: [WARREN_BUILD_IMAGE, WARREN_RUNTIME_IMAGE, WARREN_PROFILE]
    entrypoint: [warren, provision, /etc/warren]
    network_mode: none
    healthcheck:
      disable: true
    volumes: ["config:/etc/warren"]
    environment:
      WARREN_DEFAULT_PASS: ${WARREN_DEFAULT_PASS:-}

  # The image's own command is `serve`, and its health check asks the AMQP port.
  warren:
    <<: *warren
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      setup:
        condition: service_completed_successfully
    ports: ["127.0.0.1:${WARREN_PORT_5672:-5672}:5672", "127.0.0.1:${WARREN_PORT_15672:-15672}:15672"]
    environment:
      WARREN_DEFAULT_USER: ${WARREN_DEFAULT_USER:-warren}
      WARREN_DEFAULT_PASS_FILE: /etc/warren/password
    volumes: ["config:/etc/warren:ro", "data:/var/lib/warren"]

volumes:
  config:
  data:
