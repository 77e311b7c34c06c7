# On a tag such as v1.2.3: publishes the image and the chart as packages of this repository, and
# attaches the wheel and the chart to a GitHub release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the version
        run: |
          make install
          test "planeguard ${GITHUB_REF_NAME#v}" = "$(.venv/bin/planeguard --version)"
      - name: Let the test with two API servers make a network namespace without root
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Name the packages
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=${REGISTRY}/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://${REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >> "$GITHUB_ENV"
      - name: Build the wheel, and a chart that names the published image
        run: |
          make wheel
          sed -i "s|repository: localhost/planeguard|repository: ${IMAGE}|" charts/planeguard/values.yaml
          helm package charts/planeguard --destination dist
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - name: Publish the chart and the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm push "dist/planeguard-${VERSION}.tgz" "$CHARTS"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*.whl dist/*.tgz
