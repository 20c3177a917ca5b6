# Governance and three example agents, each with its own sidecar. See docs/guides/deployment.md.

x-imdp: &imdp
  image: imdp:${IMDP_TAG:-local}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *imdp
  restart: unless-stopped
  # shutdown_grace, and five seconds to close.
  stop_grace_period: 30s
  depends_on:
    keys: {condition: service_completed_successfully}

x-agent: &agent
  <<: *daemon
  healthcheck:
    test: [CMD, imdp, health, --url, "http://127.0.0.1:9000"]

services:
  # Writes the keys and tokens that do not exist yet, and exits. Each other container mounts only its own.
  keys:
    <<: *imdp
    build: .
    command: [demo, keys, /keys]
    # Only root can write to a new volume. The group is that of the other containers.
    user: "0:65532"
    network_mode: none
    healthcheck: {disable: true}
    volumes:
      - governance-keys:/keys/governance
      - identity-service-keys:/keys/identity-service
      - identity-agent-keys:/keys/identity-agent
      - analytics-service-keys:/keys/analytics-service
      - analytics-agent-keys:/keys/analytics-agent
      - runbook-service-keys:/keys/runbook-service
      - runbook-agent-keys:/keys/runbook-agent

  governance:
    <<: *daemon
    command: [governance]
    environment: {IMDP_CONFIG: /etc/imdp/governance.yaml}
    networks: [mesh]
    ports: ["127.0.0.1:${GOVERNANCE_PORT:-8710}:8710"]
    volumes:
      - ./configs/compose:/etc/imdp:ro,z
      - governance-keys:/keys:ro
      - governance-data:/data

  identity-service:
    <<: *daemon
    environment: {IMDP_CONFIG: /etc/imdp/identity-service.yaml}
    networks: [mesh, identity]
    ports: ["127.0.0.1:${SIDECAR_PORT:-8711}:8711"]
    volumes:
      - ./configs/compose:/etc/imdp:ro,z
      - identity-service-keys:/keys:ro
      - identity-service-data:/data

  identity-agent:
    <<: *agent
    command: demo agent identity-agent --listen :9000 --token-file /keys/identity-service.token --sidecar http://identity-service:8711
    networks: [identity]
    volumes: ["identity-agent-keys:/keys:ro"]
    ports: ["127.0.0.1:${AGENT_PORT:-9001}:9000"]
    # It delegates once as it starts, so it waits for the mesh.
    depends_on:
      governance: {condition: service_healthy}
      identity-service: {condition: service_healthy}
      analytics-service: {condition: service_healthy}
      runbook-service: {condition: service_healthy}

  analytics-service:
    <<: *daemon
    environment: {IMDP_CONFIG: /etc/imdp/analytics-service.yaml}
    networks: [mesh, analytics]
    volumes:
      - ./configs/compose:/etc/imdp:ro,z
      - analytics-service-keys:/keys:ro
      - analytics-service-data:/data

  analytics-agent:
    <<: *agent
    command: demo agent analytics-agent --listen :9000 --token-file /keys/analytics-agent.token
    networks: [analytics]
    volumes: ["analytics-agent-keys:/keys:ro"]

  runbook-service:
    <<: *daemon
    environment: {IMDP_CONFIG: /etc/imdp/runbook-service.yaml}
    networks: [mesh, runbook]
    volumes:
      - ./configs/compose:/etc/imdp:ro,z
      - runbook-service-keys:/keys:ro
      - runbook-service-data:/data

  runbook-agent:
    <<: *agent
    command: demo agent runbook-agent --listen :9000 --token-file /keys/runbook-agent.token
    networks: [runbook]
    volumes: ["runbook-agent-keys:/keys:ro"]

# An agent shares a network with its own sidecar alone.
networks:
  mesh:
  identity:
  analytics: {internal: true}
  runbook: {internal: true}

volumes:
  governance-keys:
  governance-data:
  identity-service-keys:
  identity-service-data:
  identity-agent-keys:
  analytics-service-keys:
  analytics-service-data:
  analytics-agent-keys:
  runbook-service-keys:
  runbook-service-data:
  runbook-agent-keys:
