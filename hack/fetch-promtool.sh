#!/usr/bin/env bash
# Puts promtool at the given path: the machine's own, or Debian's, unpacked so that no Prometheus
# service is installed. conda-forge's prometheus package does not have it.
set -euo pipefail
target=$1

if own=$(command -v promtool); then
  ln -sf "$own" "$target"
  exit
fi
if ! command -v apt-get >/dev/null; then
  echo "promtool is not on PATH: install Prometheus, which includes it" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Package lists of its own, so that this needs no root.
mkdir -p "$work/lists/partial"
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" update || echo "some package lists are missing; trying the others" >&2
# Newer releases have split it from the server's package.
package=prometheus
if apt-cache "${apt[@]}" show promtool 2>/dev/null | grep '^Package: promtool$' >/dev/null; then
  package=promtool
fi
(cd "$work" && apt-get "${apt[@]}" download "$package" && dpkg-deb --extract ./*.deb root)
install "$work/root/usr/bin/promtool" "$target"
