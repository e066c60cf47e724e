name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.sessions }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.14", "3.15"]
        sessions: [wheel numpy, torch, jax, together]
        include:
          - { os: ubuntu-latest, python: "3.14", sessions: lint types docs models demo }
          - { os: ubuntu-latest, python: "3.15", sessions: lint types docs models demo }
          - { os: ubuntu-latest, python: "3.14", sessions: alone }
    env:
      UV_TORCH_BACKEND: cpu # on Linux, PyPI's torch is a CUDA build of 5 GB
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python noxfile.py -s ${{ matrix.sessions }}
