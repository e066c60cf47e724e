name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.sessions }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        sessions: [wheel numpy, torch, jax, together]
        include:
          - { os: ubuntu-latest, sessions: lint types docs }
          - { os: ubuntu-latest, sessions: lowest old_torch }
          - { os: ubuntu-latest, sessions: models }
    env:
      # On Linux, PyPI's torch is a CUDA build of several gigabytes.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default, which the lowest versions need.
          python-version: |
            3.14
            3.13
            3.12
            3.11
      - if: contains(matrix.sessions, 'old_torch')
        uses: mamba-org/setup-micromamba@v2
      - run: python noxfile.py -s ${{ matrix.sessions }}
