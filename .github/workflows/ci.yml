name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # pip clones the checkout to test an install from git.
      - uses: actions/setup-python@v5
        with:
          # Both go on PATH, the last as the default. They resolve to different versions of JAX.
          python-version: |
            3.12
            3.11
      - run: .ci/run
