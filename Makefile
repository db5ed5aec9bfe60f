PYTHON ?= python3
BIN := .venv/bin
# A .venv whose pip does not run was left half made, has moved or has lost its Python. It is made again.
VENV := $(if $(shell $(BIN)/pip --version 2>/dev/null),,venv)

.PHONY: venv demo pictures test test-slow test-full pytest lint format chaos failover partition bench real-projects

demo: .venv/.runtime
	@$(BIN)/orchestrate demo

pictures: .venv/.runtime
	$(BIN)/python -m docs.pictures

# Side by side, since mypy keeps only one core busy.
test: .venv/.dev .venv/.peers .venv/.managers
	@$(MAKE) --no-print-directory -j2 lint pytest

# What `make test` leaves out, but for `make failover`, which wants the machine to itself.
test-slow: .venv/.dev .venv/.peers .venv/.managers .venv/.github .venv/.agents
	PYTEST_FULL=1 $(BIN)/pytest -q -n auto --dist worksteal -m slow --ignore tests/cluster/test_failover.py

test-full: .venv/.agents
	@PYTEST_FULL=1 $(MAKE) --no-print-directory test

# Without bytecode, each worker would compile every module and test again.
pytest: .venv/.dev .venv/.peers .venv/.managers .venv/.github
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --dist worksteal

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos.driver storm --kills 500
	$(BIN)/python -m tests.chaos.driver storm --kills 30 --backend process
	for scenario in swarm job coordinator team; do $(BIN)/python -m tests.chaos.driver sweep $$scenario || exit; done

failover: .venv/.dev
	PYTEST_FULL=1 $(BIN)/pytest -q -rP tests/cluster/test_failover.py

partition: .venv/.dev
	$(BIN)/python -m tests.cluster.partition $(ARGS)

bench: .venv/.dev .venv/bench/.installed
	$(BIN)/python -m benchmarks $(ARGS)

real-projects: .venv/.runtime
	$(BIN)/python -m benchmarks.real_projects $(ARGS)

# A peer that cannot be installed is skipped by name.
.venv/bench/.installed: $(VENV)
	-npm install --silent --no-audit --no-fund --prefix $(@D) @mariozechner/pi-coding-agent@0.73.1
	-npm install --silent --no-audit --no-fund --prefix $(@D) @anthropic-ai/claude-code@2.1.358
	-$(PYTHON) -m venv $(@D)/python && $(@D)/python/bin/pip install -q 'pydantic-ai-slim[anthropic]==2.82.0'
	@touch $@

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("ensurepip") and "This Python cannot make a virtual environment. On Debian or Ubuntu, run this and try again: sudo apt install python3.%d-venv" % sys.version_info[1] or 0)'
	$(PYTHON) -m venv --clear .venv

.venv/.runtime: pyproject.toml constraints.txt $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,bedrock,vertex,openai,notify,otel,postgres]'
	@touch $@ .venv/.runtime

# A third party's MCP server for the tests, with dependencies of its own.
.venv/.peers: tests/support/peers.txt $(VENV)
	$(BIN)/python -m venv --clear --without-pip .venv/peers
	$(BIN)/pip --python .venv/peers/bin/python install -q -r $<
	@touch $@

# Package managers for the tests. Without npm those tests are skipped, except in CI.
.venv/.managers: $(VENV)
	$(BIN)/pip install -q --upgrade --target .venv/managers uv==0.14.0
	-npm install --silent --no-audit --no-fund --prefix .venv/managers pnpm@10.34.10
	@touch $@

# Other vendors' coding agents, for the slow tests. They take about 1.3 GB.
.venv/.agents: $(VENV)
	-npm install --silent --no-audit --no-fund --prefix .venv/agents @anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5 @agentclientprotocol/codex-acp@2.13.0
	@touch $@

# GitHub's descriptions of its APIs, which judge our stand-in for it. Of 400 MB of OpenAPI files, one is kept.
.venv/.github: $(VENV)
	-npm install --silent --no-audit --no-fund --prefix .venv/github @octokit/graphql-schema@16.0.0
	-cd .venv/github && tar -xzf "$$(npm pack --silent @octokit/openapi@24.0.0)" --strip-components=2 package/generated/api.github.com.json && rm octokit-openapi-*.tgz
	@touch $@
