name: CI
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install torch's CPU build, from the index that the image uses
        run: |
          python -m venv .venv
          index=$(sed -n 's/^ARG TORCH_INDEX_URL=//p' Dockerfile)
          .venv/bin/pip install --no-deps --index-url "$index" --requirement requirements/torch.txt
      - run: bash .ci/run
