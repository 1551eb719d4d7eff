name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, script: .ci/run }
          - { os: ubuntu-24.04-arm, script: .ci/run }
          - { os: ubuntu-24.04, script: .ci/lower-bounds }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.x
      - run: ${{ matrix.script }}
