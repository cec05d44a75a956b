#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Installs the last commit in the two ways that an administrator can, outside
# the checkout, and has a guest load each result by name and move verified data.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
use_cached_tools

kernel=$("$TOP/scripts/guest-kernel.sh")
release=$(kernel_release "$kernel")
lustre=${LUSTRE:+$(realpath -m "$LUSTRE")}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
skipped=0
# Where Lustre's DKMS package has the C driver. depmod prefers updates/ to any other place.
C_DRIVER=lib/modules/$release/updates/dkms/ko2iblnd.ko

# Without Lustre, another module holds the C driver's place.
make_root() {
	local original=$kernel/drivers/infiniband/sw/siw/siw.ko

	[ -z "$lustre" ] || original=$lustre/lnet/klnds/in-kernel-o2iblnd/ko2iblnd.ko
	install -D -m 644 "$original" "$1/$C_DRIVER"
	cp "$kernel"/modules.{order,builtin,builtin.modinfo} "$1/lib/modules/$release"
	depmod -b "$1" "$release"
}

# usage: resolves ROOT FILE   (what modprobe would load)
resolves() {
	diff <(modinfo -b "$1" -k "$release" -n ko2iblnd) - <<<"$1/$2"
}

# usage: moves_data ROOT [VARIABLE=VALUE...]
moves_data() {
	env LUSTRE="$lustre" "${@:2}" "$TOP/scripts/rig.sh" demo --installed "$1"
}

describes_itself() {
	diff <(modinfo -F version "$1") <(git -C "$TOP" show HEAD:VERSION) &&
		[ "$(modinfo -F license "$1")" = GPL ] &&
		diff <(module_field "$1" parmtype | cut -d: -f1 | sort) \
			<(module_field "$1" parm | grep ':.' | cut -d: -f1 | sort) &&
		module_field "$1" parm | grep -q '^peer_credits:'
}

# usage: check_removal NAME ROOT
check_removal() {
	check "package/$1-removal-restores" resolves "$2" "$C_DRIVER"
	if [ -n "$lustre" ]; then
		check "package/$1-removal-moves-data" moves_data "$2" BASELINE=1
	else
		echo "skipped  package/$1-removal-moves-data: needs the C driver, and LUSTRE is not set"
		skipped=$((skipped + 1))
	fi
}

in_clone() {
	make -C "$scratch/clone" O=build KDIR="$kernel" LUSTRE="$lustre" INSTALL_MOD_PATH="$scratch/installed" "$@"
}

install_from_clone() {
	git clone "file://$TOP" "$scratch/clone" && in_clone && in_clone install
}

make_root "$scratch/installed"
module=lib/modules/$release/$PACKAGE/ko2iblnd.ko
check package/clone-installs install_from_clone
check package/clone-comes-first resolves "$scratch/installed" "$module"
check package/clone-modinfo describes_itself "$scratch/installed/$module"
check package/clone-moves-data moves_data "$scratch/installed"
check package/clone-uninstalls in_clone uninstall
check_removal clone "$scratch/installed"

install_package() {
	make -C "$TOP" O="$scratch" deb || return
	cat >"$scratch/settings" <<-END
		LUSTRE=${lustre:-minilnet}
		RUSTC=$(rustc --print sysroot)/bin/rustc
		BINDGEN=$(command -v bindgen)
	END
	as_root unshare --mount "$TOP/scripts/try-package.sh" "$scratch" "$kernel"
}

make_root "$scratch/before"
check package/dkms-installs-and-removes install_package
check package/dkms-comes-first resolves "$scratch/with" "$module"
check package/dkms-moves-data moves_data "$scratch/with"
check package/dkms-names-an-unfit-kernel grep 'has no Rust support' "$scratch/unfit.log"
check_removal dkms "$scratch/after"
totals "$passed" "$failed" "$skipped"
