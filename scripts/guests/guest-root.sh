#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Makes the arm64 guest's root file system unless it is cached, and prints its
# directory. The packages are only unpacked, so no arm64 program runs here.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

SUITE=bookworm
PACKAGES=busybox-static,iproute2

key=$(sha256sum <<<"$SUITE $PACKAGES" | cut -c1-12)
root=$CACHE/root-arm64-$key

mkdir -p "$CACHE"
exec 9>"$root.lock"
flock 9
if [ ! -d "$root" ]; then
	mirror=$(debian_mirror)
	[ -n "$mirror" ] || die "apt knows no Debian mirror: run 'apt-get update'."
	say "Making the arm64 guest's root once, in $root"
	unpacked=$(mktemp -d "$CACHE/unpack.XXXXXX")
	trap 'rm -rf "$unpacked"' EXIT
	mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 \
		--include="$PACKAGES" --aptopt=<(apt-config dump Acquire::http Acquire::https) \
		"$SUITE" "$unpacked" "deb $mirror $SUITE main" >&2 ||
		die "mmdebstrap could not make the root: correct what it reports above and try again."
	mkdir -p "$unpacked"/{dev,proc,run,sys}
	chmod 755 "$unpacked"
	mv "$unpacked" "$root"
fi
echo "$root"
