# NOT RUN BY US: this image has never been built. See docs/guides/machines.md.
#
# From the root of this repository:
#   docker build -f examples/cluster/Dockerfile -t orchestrate-worker .
#
# Agents' commands and --setup run in it, so add your project's compilers and package managers.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git git-lfs openssh-client procps ripgrep tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY orchestrate /src/orchestrate
COPY examples/demo /src/examples/demo
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[postgres]' && rm -r /src

RUN useradd --create-home --uid 1000 worker && install -d -o worker -g worker /home/worker/.orchestrate
USER 1000
WORKDIR /home/worker

# tini passes SIGTERM on, and reaps orphans.
ENTRYPOINT ["tini", "--", "orchestrate"]
CMD ["worker"]
