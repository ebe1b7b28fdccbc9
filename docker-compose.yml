# REDIS_PASSWORD must be set, here or in .env, to letters and digits: it becomes part of a URL.
#   docker compose up -d --scale worker=3
name: taskagents

x-taskagents: &taskagents
  build:
    context: .
    dockerfile: workers/Dockerfile
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

x-url: &url redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379/0

services:
  redis:
    image: redis:7-alpine
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 30
    restart: unless-stopped
    volumes:
      - redis:/data

  worker:
    <<: *taskagents
    command: [taskagents, worker]
    environment:
      TASKAGENTS_URL: *url
      TASKAGENTS_SLOTS: ${TASKAGENTS_SLOTS:-16}
    # SIGTERM drains. When this runs out, Docker kills the container and the runs in it.
    stop_grace_period: 2h

volumes:
  redis:
