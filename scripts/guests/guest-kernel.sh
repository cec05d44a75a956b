#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Prints the directory of the guest kernel that KERNEL names, and unpacks or
# builds it first unless it is cached. With --headers, it prints that kernel's KDIR.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"

if [ "${1:-}" = --headers ]; then
	kernel=$("$0")
	kernel_headers "$kernel"
	exit
fi

choice=$(chosen_kernel)
case $choice in
rust) exec "$TOP/scripts/guests/build-kernel.sh" x86_64 ;;
debug | kcsan | strict) exec "$TOP/scripts/guests/build-kernel.sh" x86_64 "$choice" ;;
64k)
	[ -n "${KERNEL_64K:-}" ] || exec "$TOP/scripts/guests/build-kernel.sh" arm64-64k
	[ -f "$KERNEL_64K/arch/arm64/boot/Image" ] || die "KERNEL_64K=$KERNEL_64K has no arm64 kernel: name a build directory, or leave it out."
	realpath "$KERNEL_64K"
	;;
debian) exec "$TOP/scripts/guests/stock-kernel.sh" 6.1 ;;
debian-*) exec "$TOP/scripts/guests/stock-kernel.sh" "${choice#debian-}" ;;
*)
	[ -f "$choice/arch/x86/boot/bzImage" ] ||
		die "KERNEL=$choice is unknown: leave it out, or use one of$(printf ' debian-%s,' "${STOCK_SERIES[@]}") rust, debug, kcsan, strict or a kernel's build directory."
	realpath "$choice"
	;;
esac
