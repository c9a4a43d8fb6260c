name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  SLIDEGATE_OFFLINE: "1"
  CARGO_INCREMENTAL: "0"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # It installs MinIO and PyTorch.
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/slidegate/libraries
            ~/.cache/slidegate/torch-3.12
            target/debug
            target/tools
          key: ci-${{ hashFiles('Cargo.lock', 'crates/trial/libraries/pins.txt', 'ci/common.sh') }}
          restore-keys: ci-
      - run: ci/packages
      - run: ci/lint
      - run: ci/test
        if: ${{ !cancelled() }}
      - run: ci/gates
        if: ${{ !cancelled() }}
      - run: ci/system-openslide
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: target/junit/*.xml
