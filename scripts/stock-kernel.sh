#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Unpacks Debian's own kernel unless it is cached, and prints its directory.
#
# That has the image and the modules where a build directory has them, and an
# initrd that loads what the guests' other kernels have built in.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
use_cached_tools

MODULES=(
	virtio_pci virtio_net virtio_console 9pnet_virtio 9p crc32_generic
	rdma_ucm sch_netem veth
)

make_initrd() {
	local module

	mkdir -p "$1"/{bin,root}
	cp /bin/busybox "$1/bin"
	{
		echo '#!/bin/busybox sh'
		modprobe -C /dev/null -d "$work" -S "$release" -a --show-depends "${MODULES[@]}" |
			awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
			cp "$module" "$1"
			echo "busybox insmod /${module##*/}"
		done
		echo 'busybox mount -t 9p -o ro,trans=virtio,cache=loose root /root'
		echo 'exec busybox switch_root /root /bin/busybox "$@"'
	} >"$1/init"
	chmod +x "$1/init"
	(cd "$1" && find . | busybox cpio -o -H newc)
}

package=$(apt-cache depends linux-image-amd64 | sed -n 's/^ *Depends: //p')
[ -n "$package" ] || die "apt knows no linux-image-amd64: run 'apt-get update'."
release=${package#linux-image-}
kernel=$CACHE/kernel-debian-$release

mkdir -p "$CACHE"
exec 9>"$kernel.lock"
flock 9
if [ ! -d "$kernel" ]; then
	! ldd /bin/busybox &>/dev/null || die "an initrd needs a static BusyBox: install busybox-static."
	have depmod || die "depmod is missing: install kmod."
	say "Unpacking Debian's Linux $release once, in $kernel"
	work=$(mktemp -d "$CACHE/unpack.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	(cd "$work" && apt-get -q download "$package" >&2) ||
		die "apt could not download $package: run 'apt-get update' and try again."
	dpkg-deb -x "$work"/*.deb "$work"
	depmod -b "$work" "$release"

	modules=$work/lib/modules/$release/kernel
	make_initrd "$work/initrd" >"$modules/initrd.cpio"
	install -D "$work/boot/vmlinuz-$release" "$modules/arch/x86/boot/bzImage"
	mv "$modules" "$kernel"
fi
echo "$kernel"
