# NOT RUN BY US: only `docker compose config` has checked this file. See docs/guides/machines.md.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) ANTHROPIC_API_KEY=your-key
#   export GIT_REMOTE=https://git.example.com/you/project.git
#   export GIT_CREDENTIALS=~/project-credentials    # a line for git-credential-store, readable by uid 1000
#   docker compose up --detach
#
# Then, in your checkout on this machine:
#   export ORCHESTRATE_STORE=postgresql://orchestrate:$POSTGRES_PASSWORD@127.0.0.1/orchestrate
#   orchestrate run --plan plan.yaml -j 12 --backend remote --remote "$GIT_REMOTE"
name: orchestrate

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: orchestrate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    # It has no TLS, so it listens on loopback only.
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=orchestrate]
      interval: 2s
      retries: 30

  worker:
    build: {context: ../.., dockerfile: examples/cluster/Dockerfile}
    command: [worker, -j, "4", --drain, "120", --sandbox, "on", --remote, "${GIT_REMOTE:?the URL of your repository}"]
    deploy: {replicas: 3}
    restart: unless-stopped
    # Longer than --drain, to leave time for the last pushes.
    stop_grace_period: 150s
    depends_on:
      database: {condition: service_healthy}
    environment:
      ORCHESTRATE_STORE: postgresql://orchestrate:${POSTGRES_PASSWORD}@database/orchestrate
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?the key that the workers use}
    # The sandbox hides this path from agents' commands.
    secrets:
      - {source: git-credentials, target: /home/worker/.git-credentials}
    configs:
      - {source: git-config, target: /home/worker/.gitconfig}
    # bubblewrap has to make namespaces and mount /proc.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

configs:
  git-config:
    content: |
      [credential]
      helper = store

secrets:
  git-credentials:
    file: ${GIT_CREDENTIALS:?a file that holds a line such as https://NAME:TOKEN@git.example.com}

volumes:
  database:
