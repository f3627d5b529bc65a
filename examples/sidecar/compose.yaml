name: deepseek-sidecar

x-gateway: &gateway
  build:
    context: ../..
    dockerfile: examples/sidecar/Dockerfile
  environment:
    DEEPSEEK_API_KEY: ${DEEPSEEK_API_KEY:?set it to your DeepSeek key}
    DEEPSEEK_ASGI_KEYS: ${DEEPSEEK_ASGI_KEYS:?set it to the keys of your callers}
  # Above the gateway's shutdown_grace of 25 s and the 4 s that it then takes to send the error events.
  # Docker's default of 10 s would kill answers in flight.
  stop_grace_period: 35s
  # Each stream holds two sockets.
  ulimits:
    nofile: 16384
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

services:
  # nginx looks the replicas up once, at its start, so each keeps its address when it is replaced.
  gateway-1:
    <<: *gateway
    networks:
      default:
        ipv4_address: 172.29.84.11

  gateway-2:
    <<: *gateway
    networks:
      default:
        ipv4_address: 172.29.84.12

  redis:
    image: redis:7-alpine
    # Conversations outlive a restart of Redis only with its append-only file.
    command: ["redis-server", "--appendonly", "yes"]
    volumes:
      - conversations:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
    restart: unless-stopped

  nginx:
    image: nginx:stable-alpine
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    stop_grace_period: 35s
    restart: unless-stopped
    depends_on:
      gateway-1:
        condition: service_healthy
      gateway-2:
        condition: service_healthy

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.84.0/24
          ip_range: 172.29.84.128/25

volumes:
  conversations:
