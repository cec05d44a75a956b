#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# What the DKMS package does for a kernel.
#
# usage: dkms.sh offer|link|unlink RELEASE
#        dkms.sh build RELEASE KDIR
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

action=$1
release=$2
modules=/lib/modules/$release

# Installs the module, or says why not. It never fails, or the kernel's installation would.
do_offer() {
	local version

	version=$(<"$TOP/VERSION")
	# The hook of its headers comes later.
	[ -d "$modules/build" ] || return 0
	if KDIR=$modules/build "$TOP/scripts/check-kernel.sh"; then
		! dkms install "$PACKAGE/$version" -k "$release" >&2 || return 0
		grep -h '^error' "/var/lib/dkms/$PACKAGE/$version/build/make.log" >&2 || true
	fi
	say "Linux $release keeps Lustre's own ko2iblnd. To try again, run 'dpkg-reconfigure $PACKAGE-dkms'"
}

do_build() {
	local settings=/etc/default/$PACKAGE

	# DKMS passes on a CC that need not be the kernel's.
	unset CC LD LUSTRE
	set -a
	# shellcheck source=scripts/debian/root/etc/default/ko2iblnd-rust
	. "$settings"
	set +a
	[ -n "${LUSTRE:-}" ] || die "$settings names no Lustre for Linux $release: set LUSTRE in it."
	[ "$LUSTRE" != minilnet ] || LUSTRE=
	KDIR=$1 O=$TOP/build "$TOP/scripts/build-module.sh"
}

# DKMS may have compressed the module.
do_link() {
	local installed=("$modules/updates/dkms/$PACKAGE".ko*)

	mkdir -p "$modules/$PACKAGE"
	ln -sfr "${installed[0]}" "$modules/$PACKAGE/ko2iblnd.ko${installed[0]##*.ko}"
}

# A module from "make install" is no link, and stays.
do_unlink() {
	[ ! -d "$modules/$PACKAGE" ] || find "$modules/$PACKAGE" \( -type l -o -type d -empty \) -delete
}

"do_$action" "${@:3}"
