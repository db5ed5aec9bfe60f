# Copy this to .github/workflows/. When someone labels an issue `orchestrate`, agents work on it and open a pull request.
#
# It needs, in the repository's settings:
# - the secret ANTHROPIC_API_KEY;
# - the variable ORCHESTRATE_SOURCE: what pip should install, such as git+URL@COMMIT of your copy of orchestrate;
# - "Allow GitHub Actions to create and approve pull requests".
#
# GitHub starts no workflow for what is pushed with its own token. To have CI run on the pull request, put a token of
# yours in the secret ORCHESTRATE_TOKEN.
name: Work on labelled issues

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: write
  pull-requests: write

jobs:
  work:
    if: github.event.label.name == 'orchestrate'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    concurrency: orchestrate  # One run at a time. It takes every issue that has the label.
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false  # Or the token would be in .git/config.

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install orchestrate and its sandbox
        env:
          SOURCE: ${{ vars.ORCHESTRATE_SOURCE }}
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap ripgrep
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          pipx install "$SOURCE"

      # Unlike --issue, --label leaves out what a stranger has labelled through a template, or has edited since.
      - name: Run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GH_TOKEN: ${{ secrets.ORCHESTRATE_TOKEN || github.token }}
        run: >
          orchestrate run --label orchestrate --pr
          --setup "python -m venv .venv && .venv/bin/pip install -e . pytest" --verify ".venv/bin/pytest -q"
          --sandbox on --budget 10 --timeout 6000 --json > "$RUNNER_TEMP/result.json"

      - name: Take the label off, so that no issue is paid for twice
        if: always()
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          jq '.tasks[].metadata.issue // empty' "$RUNNER_TEMP/result.json" |
            xargs -r -I{} gh issue edit {} --remove-label orchestrate
