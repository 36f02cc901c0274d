name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  manifest:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v6
      # cargo binstall, and a skiff that cargo built on a Mac, find the release's files by these two keys.
      - name: Check that Cargo.toml names this tag and this repository
        run: |
          for line in "version = \"${GITHUB_REF_NAME#v}\"" "repository = \"$GITHUB_SERVER_URL/$GITHUB_REPOSITORY\""; do
            grep -qxF "$line" Cargo.toml || { echo "::error::Cargo.toml must have the line: $line" && exit 1; }
          done

  linux:
    needs: manifest
    strategy:
      fail-fast: false
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: rustup default stable && rustup update stable
      - run: rustup target add "$(uname -m)-unknown-linux-musl"
      - run: scripts/install-test-packages musl-tools rpm
      - run: scripts/dist
      - if: matrix.architecture == 'amd64'
        run: sudo scripts/try-install --dist dist tarball deb rpm
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ matrix.architecture }}
          path: dist/skiff*

  macos:
    needs: [manifest, linux]
    # Each archive needs only the Linux build of its own architecture.
    if: ${{ !cancelled() && needs.manifest.result == 'success' }}
    strategy:
      fail-fast: false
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

  # Publishes the files of the targets that were built. Running a failed job again adds its files to the release.
  publish:
    needs: [manifest, linux, macos]
    if: ${{ !cancelled() && needs.manifest.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    defaults:
      run:
        working-directory: dist
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
          path: dist
      - run: sha256sum skiff* >SHA256SUMS
      - run: ../packaging/formula "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "${GITHUB_REF_NAME#v}" SHA256SUMS >skiff.rb
      - name: Publish
        run: |
          if gh release view "$GITHUB_REF_NAME" >/dev/null; then
            gh release upload "$GITHUB_REF_NAME" --clobber skiff* SHA256SUMS
          else
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes skiff* SHA256SUMS
          fi
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
