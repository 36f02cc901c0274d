name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: rustup default stable && rustup update stable
      - run: scripts/dist
      - name: Check that the tag is the version
        run: ls dist/skiff-"${GITHUB_REF_NAME#v}"-linux-*.tar.gz
      - if: matrix.architecture == 'amd64'
        run: sudo scripts/try-install --dist dist tarball deb
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ matrix.architecture }}
          path: dist/skiff*

  macos:
    needs: linux
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: macos-15-intel}
          - {architecture: arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: rustup default stable && rustup update stable
      - uses: actions/download-artifact@v8
        with:
          name: linux-${{ matrix.architecture }}
          path: linux
      - run: tar -xzf linux/skiff-*.tar.gz -C linux --strip-components=1
      - run: scripts/dist --node-binary linux/bin/skiff
      - uses: actions/upload-artifact@v7
        with:
          name: darwin-${{ matrix.architecture }}
          path: dist/skiff*

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum skiff* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes skiff* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
