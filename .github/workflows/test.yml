name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  clusters:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - run: rustup default stable && rustup update stable
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  # These platforms link and run what scripts/cross only compiles. They start no cluster.
  builds:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: rustup default stable && rustup update stable
      - uses: Swatinem/rust-cache@v2
      - run: cargo run --locked -- version
      - run: cargo test --locked -p skiff-spec -p skiff-kube -p skiff-diagnose

  action:
    strategy:
      fail-fast: false
      matrix:
        provider: [native, docker]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: rustup default stable && rustup update stable
      - uses: Swatinem/rust-cache@v2
      - run: cargo build --locked
      - uses: ./
        with:
          binary: target/debug/skiff
          provider: ${{ matrix.provider }}
      - run: kubectl run hello --image=localhost/skiff/busybox:latest --restart=Never --rm --attach -- true
      - if: failure()
        uses: ./action/diagnose

  lints:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
      - uses: docker://rhysd/actionlint:1.7.12
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check bans licenses sources
