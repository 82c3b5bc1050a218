# Written by `warren topology compose`. Change the topology and write it again, rather than editing this.
#
#     docker compose up --detach
#     docker compose run --rm setup --show-password    # of the user `warren`

x-warren: &warren
  image: "warren:local"
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *warren
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    setup:
      condition: service_completed_successfully

services:
  setup:
    <<: *warren
    build:
      context: ".."
      dockerfile: deploy/Dockerfile
      args: [WARREN_BUILD_IMAGE, WARREN_RUNTIME_IMAGE, WARREN_PROFILE]
    entrypoint: [warren, provision, /etc/warren]
    network_mode: none
    healthcheck:
      disable: true
    volumes: ["config:/etc/warren"]
    environment:
      WARREN_DEFAULT_PASS: ${WARREN_DEFAULT_PASS:-}
      WARREN_TOPOLOGY_TEXT: |
        [cluster]
        secret_file = "cluster.secret"

        [nodes."front-1"]
        address = "front-1:7100"
        amqp = "0.0.0.0:5672"
        bind = "0.0.0.0:7100"
        http = "0.0.0.0:15672"
        roles = ["front"]

        [nodes."front-2"]
        address = "front-2:7100"
        amqp = "0.0.0.0:5672"
        bind = "0.0.0.0:7100"
        http = "0.0.0.0:15672"
        roles = ["front"]

        [nodes."queue-1"]
        address = "queue-1:7100"
        bind = "0.0.0.0:7100"
        data = "/var/lib/warren"
        roles = ["queue", "catalog"]

        [nodes."queue-2"]
        address = "queue-2:7100"
        bind = "0.0.0.0:7100"
        data = "/var/lib/warren"
        roles = ["queue", "catalog"]

        [nodes."queue-3"]
        address = "queue-3:7100"
        bind = "0.0.0.0:7100"
        data = "/var/lib/warren"
        roles = ["queue", "catalog"]

        [nodes."router-1"]
        address = "router-1:7100"
        bind = "0.0.0.0:7100"
        roles = ["router"]

        [nodes."router-2"]
        address = "router-2:7100"
        bind = "0.0.0.0:7100"
        roles = ["router"]

  front-1:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "front-1"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "front-1"]
    ports: ["127.0.0.1:${WARREN_PORT_5672:-5672}:5672", "127.0.0.1:${WARREN_PORT_15672:-15672}:15672"]
    volumes: ["config:/etc/warren:ro"]

  front-2:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "front-2"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "front-2"]
    ports: ["127.0.0.1:${WARREN_PORT_5673:-5673}:5672", "127.0.0.1:${WARREN_PORT_15673:-15673}:15672"]
    volumes: ["config:/etc/warren:ro"]

  queue-1:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "queue-1"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "queue-1"]
    environment:
      WARREN_DEFAULT_USER: ${WARREN_DEFAULT_USER:-warren}
      WARREN_DEFAULT_PASS_FILE: /etc/warren/password
    volumes: ["config:/etc/warren:ro", "queue-1:/var/lib/warren"]

  queue-2:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "queue-2"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "queue-2"]
    environment:
      WARREN_DEFAULT_USER: ${WARREN_DEFAULT_USER:-warren}
      WARREN_DEFAULT_PASS_FILE: /etc/warren/password
    volumes: ["config:/etc/warren:ro", "queue-2:/var/lib/warren"]

  queue-3:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "queue-3"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "queue-3"]
    environment:
      WARREN_DEFAULT_USER: ${WARREN_DEFAULT_USER:-warren}
      WARREN_DEFAULT_PASS_FILE: /etc/warren/password
    volumes: ["config:/etc/warren:ro", "queue-3:/var/lib/warren"]

  router-1:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "router-1"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "router-1"]
    volumes: ["config:/etc/warren:ro"]

  router-2:
    <<: *node
    command: [node, --topology, /etc/warren/topology.toml, --, "router-2"]
    healthcheck:
      test: [CMD, warren, health, --topology, /etc/warren/topology.toml, --, "router-2"]
    volumes: ["config:/etc/warren:ro"]

volumes:
  config:
  queue-1:
  queue-2:
  queue-3:
