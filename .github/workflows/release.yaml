# Publishes the image, the chart and the binaries for a tag such as v0.2.0.
#
# The repository variable REGISTRY names the host of the OCI registry. The secrets REGISTRY_USERNAME and
# REGISTRY_PASSWORD log in to it; GitHub's own registry needs neither.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  names:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.names.outputs.version }}
      prefix: ${{ steps.names.outputs.prefix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag against the crate and the chart
        id: names
        run: |
          fail() { echo "::error::$1"; exit 1; }
          version=${GITHUB_REF_NAME#v}
          [ -n "$REGISTRY" ] || fail "Set the repository variable REGISTRY."
          grep -qxF "version = \"$version\"" Cargo.toml || fail "Cargo.toml is not at version $version."
          grep -qxF "version: $version" config/chart/Chart.yaml || fail "The chart's version is not $version."
          grep -qxF "appVersion: \"$version\"" config/chart/Chart.yaml || fail "The chart's appVersion is not $version."
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "prefix=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  checks:
    needs: names
    uses: ./.github/workflows/ci.yaml

  # Each architecture builds on a runner of its own, because the image takes the builder's libraries.
  linux:
    needs: [names, checks]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    env:
      VERSION: ${{ needs.names.outputs.version }}
      IMAGE: ${{ needs.names.outputs.prefix }}/syncer:${{ needs.names.outputs.version }}-${{ matrix.arch }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build and try the image
        run: |
          docker build --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          docker run --rm --read-only "$IMAGE" crd | grep -x "  name: syncpolicies.sync.entigo.com"
      - name: Pack the image's binary
        run: |
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/syncer" .
          tar -czf "syncer-$VERSION-linux-$ARCH.tar.gz" syncer LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: syncer-*.tar.gz
          if-no-files-found: error
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - run: docker push "$IMAGE"

  macos:
    needs: [names, checks]
    runs-on: macos-15
    timeout-minutes: 45
    env:
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build, try and pack the binary
        run: |
          cargo build --release --locked --bin syncer
          cp target/release/syncer .
          ./syncer crd | grep -x "  name: syncpolicies.sync.entigo.com"
          tar -czf "syncer-$VERSION-darwin-arm64.tar.gz" syncer LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: darwin-arm64
          path: syncer-*.tar.gz
          if-no-files-found: error

  # The version's own tag appears only here, once every build has succeeded.
  publish:
    needs: [names, linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.names.outputs.version }}
      PREFIX: ${{ needs.names.outputs.prefix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: azure/setup-helm@v4
      # Helm reads Docker's login too.
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Pack the chart with the published image as its default
        run: |
          sed -i "s|^  repository: syncer$|  repository: $PREFIX/syncer|" config/chart/values.yaml
          helm package config/chart --destination dist
          helm template syncer "dist/syncer-$VERSION.tgz" | grep -F "image: \"$PREFIX/syncer:$VERSION\""
      - name: Publish the image and the chart
        run: |
          image=$PREFIX/syncer:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm push "dist/syncer-$VERSION.tgz" "oci://$PREFIX/charts"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum syncer-* >SHA256SUMS)
          flags=(--verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then
            flags+=(--prerelease)
          fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
