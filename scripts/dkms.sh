#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# What the DKMS package does for a kernel.
#
# usage: dkms.sh offer|withdraw
#        dkms.sh link|unlink RELEASE
#        dkms.sh build RELEASE KDIR
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

action=$1
release=${2:-}
modules=${INSTALL_MOD_PATH:-}/lib/modules/$release
package=$PACKAGE/$(<"$TOP/VERSION")

# Prints the module that DKMS has installed, if any. Its place depends on the distribution, and it may be compressed.
dkms_module() {
	find "$modules/" -type f -name "$PACKAGE.ko*" -print -quit
}

# Installs the module for one kernel, or says why not.
offer_for() {
	local release=$1 modules=/lib/modules/$1 installed

	installed=$(dkms_module)
	if [ -n "$installed" ]; then
		! suits_installed "$installed" "$release" || return 0
		dkms unbuild "$package" -k "$release" >&2
	fi
	if dkms install "$package" -k "$release" >&2; then
		! suits_installed "$(dkms_module)" "$release" || return 0
		echo "error: /etc/default/$PACKAGE names another Lustre or OFED than Linux $release has installed." >&2
		dkms unbuild "$package" -k "$release" >&2
	else
		grep -h '^error' "/var/lib/dkms/$package/build/make.log" >&2
	fi
	say "Linux $release keeps Lustre's own ko2iblnd. To try again, run '$TOP/scripts/dkms.sh offer'"
}

# It never fails, or the installation of a kernel would.
do_offer() {
	local headers

	for headers in /lib/modules/*/build; do
		[ ! -d "$headers" ] || offer_for "$(basename "${headers%/build}")" || true
	done
}

do_withdraw() {
	[ -z "$(dkms status "$package")" ] || dkms remove "$package" --all
}

do_build() {
	local settings=/etc/default/$PACKAGE

	# DKMS passes on a CC that need not be the kernel's.
	unset CC LD LUSTRE O2IB
	set -a
	# shellcheck source=scripts/package/settings
	. "$settings"
	set +a
	[ -n "${LUSTRE:-}" ] || die "$settings names no Lustre for Linux $release: set LUSTRE in it."
	KDIR=$1 O=$TOP/build "$TOP/scripts/build/build-module.sh"
}

do_link() {
	local installed

	installed=$(dkms_module)
	[ -n "$installed" ] || die "DKMS has put no $PACKAGE.ko below $modules: see 'dkms status'."
	mkdir -p "$modules/$PACKAGE"
	ln -sfr "$installed" "$modules/$PACKAGE/ko2iblnd.ko${installed##*.ko}"
}

# A module from "make install" is no link, and stays.
do_unlink() {
	[ ! -d "$modules/$PACKAGE" ] || find "$modules/$PACKAGE" \( -type l -o -type d -empty \) -delete
}

"do_$action" "${@:3}"
