name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
  REGISTRY: ${{ vars.REGISTRY }}

defaults:
  run:
    shell: bash

jobs:
  settings:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - name: Check the variable REGISTRY
        run: |
          if [ -z "$REGISTRY" ]; then
            echo "::error::Set the repository's variable REGISTRY. See docs/releasing.md."
            exit 1
          fi

  test:
    needs: settings
    uses: ./.github/workflows/test.yaml

  dist:
    needs: settings
    strategy:
      matrix:
        # Linux and macOS, each on amd64 and arm64.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Make the release
        run: |
          repository=$(echo "$GITHUB_REPOSITORY" | tr '[:upper:]' '[:lower:]')
          cargo xtask dist --tag "$GITHUB_REF_NAME" --image "$REGISTRY/$repository" --homepage "$HOMEPAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: target/dist
          if-no-files-found: error

  publish:
    needs: [test, dist]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust, crane and Helm
        run: |
          rustup toolchain install 1.95 --profile minimal && rustup default 1.95
          micromamba create --yes --channel conda-forge --prefix "$RUNNER_TEMP/tools" crane kubernetes-helm=4
          echo "$RUNNER_TEMP/tools/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          path: ${{ runner.temp }}/parts
      - run: cargo xtask dist-merge --homepage "$HOMEPAGE" "$RUNNER_TEMP"/parts/*
      - name: Push the image and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          echo "$GH_TOKEN" | crane auth login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
          echo "$GH_TOKEN" | helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
          .ci/push target/dist "${GITHUB_REF_NAME#v}" \
            "$REGISTRY/${GITHUB_REPOSITORY,,}" "$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" target/dist/* --verify-tag \
            --notes "The [changelog]($HOMEPAGE/blob/$GITHUB_REF_NAME/CHANGELOG.md) has the changes and the upgrade steps."
