# This workflow has not run yet. The project is developed on Linux, with .ci/run.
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
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    env:
      PYTHONUTF8: "1"
    steps:
      - run: git config --global core.symlinks true # the tests import the checkout through two links
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Convert in a plain install
        run: |
          python -m pip install .
          toco-py convert examples/digits -o digits.tflite
      - name: Install the oracles
        run: |
          python -m pip install -e ".[dev]"
          python -m pip install --no-deps tensorflow-model-optimization
      - name: Test # what needs Linux, TFLite Micro or a GPU driver skips
        run: python -m pytest -q -n auto
