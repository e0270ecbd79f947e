# This workflow has never run: it was written without access to Windows or macOS runners.
name: Tests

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
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      # The reference models and stored runs are checked byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # A hosted Mac lists an MPS device that can't allocate, so the tests that need a GPU are left out.
      - run: python bootstrap.py test -m "not gpu"
