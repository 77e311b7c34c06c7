#!/usr/bin/env bash
# Builds the base image localhost/planeguard-base from Debian's packages, for a machine that can't
# pull one. Needs root, debootstrap and buildah.
set -euo pipefail

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root"
rm -rf "$root"/var/cache/apt "$root"/var/lib/apt/lists "$root"/usr/share/{doc,locale,man}

# Trust what this machine trusts, in case it reaches its package index through a proxy.
bundle=/etc/ssl/certs/ca-certificates.crt
cp "$bundle" "$root$bundle"

container=$(buildah from scratch)
buildah add --quiet "$container" "$root" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --env "PIP_CERT=$bundle" \
  --env "SSL_CERT_FILE=$bundle" "$container"
buildah commit --quiet --rm "$container" localhost/planeguard-base
