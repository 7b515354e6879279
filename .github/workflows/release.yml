# A tag such as v0.2.0 publishes a release with a wheel and an archive for each system.
# Started by hand, it builds and tries them without publishing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
          - {runner: windows-2025, target: x86_64-pc-windows-msvc}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          # On Linux it builds in a container whose C library is as old as a cluster's.
          manylinux: "2_28"
          args: --release --strip --features gpu --out wheels
      - name: Install it, and train a model outside the checkout
        run: |
          python -m pip install wheels/*.whl
          if [ "$GITHUB_REF_TYPE" = tag ]; then [ "$(engine --version)" = "engine ${GITHUB_REF_NAME#v}" ]; fi
          .ci/first-model engine
      - name: Build the command alone, with the same C library
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          working-directory: engine/cli
          args: --release --strip --features gpu --bindings bin --out ../../binary
      - name: Pack it as an archive
        run: |
          python -m zipfile --extract binary/*.whl unpacked
          mkdir "engine-$TARGET" archives
          install -m 755 unpacked/*.data/scripts/* "engine-$TARGET"
          .ci/first-model "$PWD/engine-$TARGET/engine"
          cp README.md LICENSE-* "engine-$TARGET"
          if [ "$RUNNER_OS" = Windows ]; then
            python -m zipfile --create "archives/engine-$TARGET.zip" "engine-$TARGET"
          else
            tar -czf "archives/engine-$TARGET.tar.gz" "engine-$TARGET"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            wheels/*
            archives/*
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mkdir files
          mv wheels/* archives/* files
          (cd files && sha256sum -- *) > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes files/* SHA256SUMS
