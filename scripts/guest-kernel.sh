#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Prints the build directory of the guest kernel that KERNEL names, and builds
# it first unless it is cached.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

case ${KERNEL:-default} in
default) exec "$TOP/scripts/build-kernel.sh" x86_64 ;;
debug) exec "$TOP/scripts/build-kernel.sh" x86_64 debug ;;
64k) exec "$TOP/scripts/build-kernel.sh" arm64-64k ;;
debian) exec "$TOP/scripts/stock-kernel.sh" ;;
*)
	[ -f "$KERNEL/arch/x86/boot/bzImage" ] ||
		die "KERNEL=$KERNEL is unknown: leave it out, or use debug, debian or a kernel's build directory."
	realpath "$KERNEL"
	;;
esac
