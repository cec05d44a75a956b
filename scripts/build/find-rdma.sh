#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Prints the directory of the external OFED to build for, or nothing for the
# kernel's own RDMA stack.
#
# usage: find-rdma.sh KDIR
#
# O2IB names a directory, or is "no". INSTALL_MOD_PATH is the root of the system
# that has the kernel's modules and the OFED.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../lib.sh"
PATH=$PATH:/usr/sbin:/sbin

kernel=$1
release=$(kernel_release "$kernel")
sources=${INSTALL_MOD_PATH:-}/usr/src

# Whether the kernel's installed OFED has the symbol versions in this file. One that was built for
# an earlier kernel serves this one through weak-updates.
is_installed() {
	local name file

	[ -n "$(external_rdma "$release")" ] || return
	for name in rdma_cm rdma_ucm; do
		file=$(installed_module "$release" $name)
		[ -z "$file" ] || modprobe --dump-modversions "${INSTALL_MOD_PATH:-}/lib/modules/$release/$file"
	done | awk 'FILENAME != "-" { crc[$2] = $1; next }
		$2 in crc { shared++; if (crc[$2] != $1) other++ }
		END { exit !shared || other }' "$1" -
}

# Prints the first of these that is an OFED which has been built, and suits this kernel.
first_built() {
	local place

	for place; do
		[[ -f $place/include/rdma/rdma_cm.h && -f $place/Module.symvers ]] || continue
		[[ $(sed -n 's/^KVERSION=//p' "$place/configure.mk.kernel" 2>/dev/null) = ?("$release") ]] ||
			is_installed "$place/Module.symvers" || continue
		realpath "$place"
		return
	done
}

# usage: under DIRECTORY...   (such as /usr/src/ofa_kernel)
under() {
	local base

	for base; do
		first_built "$base"/{"$(uname -m)/$release","$release",default,.} "$base/$(uname -m)"/*
	done | sed -n 1p
}

case ${O2IB:-yes} in
no) ofed= ;;
yes)
	core=$(external_rdma "$release")
	ofed=
	# Headers that a removed OFED has left behind do not count.
	if [ -n "$core" ] || [ -z "$(installed_module "$release" ib_core)" ]; then
		ofed=$(under "$sources"/{ofa_kernel,ofa_kernel-dkms,openib})
	fi
	[[ -z $core || -n $ofed ]] ||
		die "Linux $release uses an external OFED ($core) whose headers are not in $sources/ofa_kernel: install its devel package, or set O2IB to them."
	;;
*)
	ofed=$(under "$O2IB")
	[ -n "$ofed" ] ||
		die "O2IB=$O2IB is not an OFED that was built for Linux $release or is installed for it: name the directory that has its include/rdma and Module.symvers."
	;;
esac

[[ -n $ofed || $(kernel_config "$kernel" INFINIBAND_ADDR_TRANS) = y ]] ||
	die "the kernel in $kernel has no RDMA connection manager: use one that was built with CONFIG_INFINIBAND_ADDR_TRANS=y, or set O2IB."
echo "$ofed"
