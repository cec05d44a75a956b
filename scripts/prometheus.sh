#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Prints a directory with Debian's promtool and prometheus-node-exporter. They
# are unpacked in the cache, since installing them would start their services.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

tools=$CACHE/prometheus
if [ ! -d "$tools" ]; then
	mkdir -p "$CACHE"
	work=$(mktemp -d "$tools.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	use_suites "$work/apt" bookworm
	(cd "$work" && suite_apt apt-get download prometheus prometheus-node-exporter >&2) ||
		die "apt could not download Prometheus: correct what it reports above and try again."
	for package in "$work"/*.deb; do
		dpkg-deb --extract "$package" "$work/root"
	done
	mv -T "$work/root/usr/bin" "$tools" || [ -d "$tools" ]
fi
echo "$tools"
