#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Prints a directory with the files of some of Debian's packages. They are
# unpacked in the cache, since installing them would start their services.
#
# usage: unpack-package.sh PACKAGE...
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

root=$CACHE/package-$1
if [ ! -d "$root" ]; then
	mkdir -p "$CACHE"
	work=$(mktemp -d "$root.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	use_suites "$work/apt" bookworm
	(cd "$work" && suite_apt apt-get download "$@" >&2) ||
		die "apt could not download $*: correct what it reports above and try again."
	for package in "$work"/*.deb; do
		dpkg-deb --extract "$package" "$work/root"
	done
	mv -T "$work/root" "$root" || [ -d "$root" ]
fi
echo "$root"
