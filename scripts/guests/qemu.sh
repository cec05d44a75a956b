#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Unpacks QEMU 10 unless it is cached, and prints the directory of its programs.
#
# Debian 12's own QEMU 7.2 cannot run a guest's CPUs in parallel: one may execute code
# that another has just patched, which ends in an int3 oops. It stays installed,
# and brings the libraries that both need.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

qemu=$CACHE/qemu-$QEMU_VERSION
programs=$qemu/usr/bin

mkdir -p "$CACHE"
exec 9>"$qemu.lock"
flock 9
if [ ! -f "$qemu/.complete" ]; then
	say "Unpacking QEMU $QEMU_VERSION once, in $qemu"
	rm -rf "$qemu"
	use_suites "$qemu/apt" bookworm-backports
	(cd "$APT_STATE" && suite_apt apt-get download qemu-system-{x86,arm,common,data} seabios >&2) ||
		die "apt could not download QEMU: correct what it reports above and try again."
	for archive in "$APT_STATE"/*.deb; do
		dpkg-deb -x "$archive" "$qemu"
	done
	rm -r "$APT_STATE"
	said=$("$programs/qemu-system-x86_64" --version) ||
		die "QEMU does not start: run scripts/guests/setup.sh, which installs its libraries."
	[[ $said == *" version $QEMU_VERSION."* ]] ||
		die "Debian's backports have another QEMU than $QEMU_VERSION: ${said%%$'\n'*}."
	touch "$qemu/.complete"
fi
echo "$programs"
