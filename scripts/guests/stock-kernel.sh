#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Unpacks one of Debian's kernels unless it is cached, and prints its directory.
#
# usage: stock-kernel.sh SERIES
#
# The directory has the image and some modules where a build directory has them,
# and besides:
#
#	initrd.cpio	loads what a kernel built for the guests has built in
#	build		the header package
#	bin		the kernel's compiler, if it is not this machine's
#	root, debs	the packages, unpacked and as they came
#	suites		where they came from
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
use_cached_tools

AT_BOOT=(
	virtio_pci virtio_net virtio_console 9pnet_virtio 9p crc32_generic crc32c_generic
	rdma_ucm sch_netem veth bonding 8021q dummy
)
# The rig loads these by their paths.
ON_DEMAND=(udp_tunnel ip6_udp_tunnel rdma_rxe ib_ipoib libcrc32c sunrpc overlay)

series=$1
case $series in
5.10) suites=(bullseye) package=linux-image-amd64 ;;
6.1) suites=(bookworm) package=linux-image-amd64 ;;
6.12) suites=(bookworm bookworm-security) package=linux-image-6.12-amd64 ;;
7) suites=(trixie trixie-backports) package=linux-image-amd64 ;;
*) die "Debian's Linux $series is unknown: choose from ${STOCK_SERIES[*]}." ;;
esac
kernel=$CACHE/kernel-debian-$series
root=$kernel/root

# usage: needs PACKAGE PATTERN   (its direct dependencies that match)
needs() {
	suite_apt apt-cache depends "$1" | sed -n 's/^[ |]*Depends: //p' | grep -E "$2"
}

unpack_kernel() {
	local image packages archive

	image=$(needs "$package" '^linux-image-[0-9]') ||
		die "Debian's ${suites[-1]} has no $package: choose another kernel."
	release=${image#linux-image-}
	headers=linux-headers-$release
	say "Unpacking Debian's Linux $release once, in $kernel"
	mapfile -t packages < <({
		needs "$image" '^linux-(binary|modules|base)-[0-9]' || true
		needs "$headers" '^linux-(headers|base)-[0-9]'
		needs "$headers" '^linux-kbuild'
	} | sort -u)
	mkdir -p "$kernel/debs" "$root/usr/lib"
	ln -s usr/lib "$root/lib"
	(cd "$kernel/debs" && suite_apt apt-get download "$image" "$headers" "${packages[@]}" >&2) ||
		die "apt could not download Linux $release: correct what it reports above and try again."
	for archive in "$kernel"/debs/*.deb; do
		dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$root"
	done

	# The headers name the place where dpkg would have put them.
	sed -i "s#\([ =]\)/usr/src/#\1$root/usr/src/#" "$root/usr/src/linux-headers-$release/Makefile"
	ln -s "root/usr/src/linux-headers-$release" "$kernel/build"
	depmod -b "$root" "$release"
}

# Another suite's compiler and Kbuild tools run on that suite's libraries.
unpack_compiler() {
	local archive program tools libraries=$root/usr/lib/x86_64-linux-gnu

	mapfile -t tools < <(needs "$headers" '^(linux-kbuild|pahole)')
	suite_apt apt-get install --download-only --no-install-recommends -y \
		"gcc-$(($(kernel_config "$kernel/build" GCC_VERSION) / 10000))" "${tools[@]}" >&2 ||
		die "apt could not download the compiler of Linux $release: correct what it reports above and try again."
	for archive in "$APT_STATE"/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$root"
	done
	mkdir "$kernel/bin"
	ln -srt "$kernel/bin" "$root"/usr/bin/{{,x86_64-linux-gnu-}gcc-[0-9]*,as,ld,nm,objcopy,objdump}
	[ ! -f "$root/usr/bin/pahole" ] || ln -srt "$kernel/bin" "$root/usr/bin/pahole"
	find "$root"/usr/{bin,lib*/gcc,lib/linux-kbuild-*} -type f -executable | while read -r program; do
		! patchelf --print-interpreter "$program" &>/dev/null || {
			patchelf --set-interpreter "$libraries/ld-linux-x86-64.so.2" "$program"
			patchelf --force-rpath --set-rpath "$libraries" "$program"
		}
	done
}

# usage: module_files NAME...   (with what they need, in the order of loading)
module_files() {
	local module

	for module; do
		# Which of them are built in, or gone, depends on the series.
		modprobe -C /dev/null -d "$root" -S "$release" -q --show-depends "$module" || true
	done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

# usage: copy_module FILE DIRECTORY
copy_module() {
	local name=${1##*/}

	mkdir -p "$2"
	xz -dcf "$1" >"$2/${name%.xz}"
}

make_initrd() {
	local file

	mkdir -p "$1"/{bin,root}
	cp /bin/busybox "$1/bin"
	{
		echo '#!/bin/busybox sh'
		module_files "${AT_BOOT[@]}" | while read -r file; do
			copy_module "$file" "$1"
			echo "busybox insmod /$(basename "$file" .xz)"
		done
		echo 'busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 /dev/root /root'
		echo 'exec busybox switch_root /root /bin/busybox "$@"'
	} >"$1/init"
	chmod +x "$1/init"
	(cd "$1" && find . | busybox cpio -o -H newc 2>/dev/null)
}

lay_out() {
	local file image=arch/x86/boot/bzImage

	release=$(kernel_release "$kernel/build")
	install -D "$(find "$root" -name 'vmlinuz*' -type f -print -quit)" "$kernel/$image"
	module_files "${ON_DEMAND[@]}" | while read -r file; do
		copy_module "$file" "$kernel/$(dirname "${file#*/"$release"/kernel/}")"
	done
	make_initrd "$kernel/initrd" >"$kernel/initrd.new"
	rm -r "$kernel/initrd"
	mv "$kernel/initrd.new" "$kernel/initrd.cpio"
}

mkdir -p "$CACHE"
exec 9>"$kernel.lock"
flock 9
if [ ! -f "$kernel/.complete" ]; then
	! ldd /bin/busybox &>/dev/null || die "an initrd needs a static BusyBox: install busybox-static."
	rm -rf "$kernel"
	use_suites "$kernel/apt" "${suites[@]}"
	unpack_kernel
	[ "${suites[0]}" = bookworm ] || unpack_compiler
	rm -r "$APT_STATE"
	touch "$kernel/.complete"
fi
printf '%s\n' "${suites[@]}" >"$kernel/suites"
[ "$kernel/initrd.cpio" -nt "$0" ] || lay_out
echo "$kernel"
