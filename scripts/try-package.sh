#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Has dpkg install and purge the DKMS package on overlays that vanish with this
# process. test-package.sh runs it as root, in a mount namespace of its own.
#
# usage: try-package.sh DIRECTORY KDIR
#
# DIRECTORY has the package, its "settings" and the modules "before" it. It gets
# the modules "with" and "after" it, and "unfit.log" of a kernel without Rust.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
PATH=/usr/sbin:/usr/bin:/sbin:/bin

cd "$1"
kernel=$2
release=$(kernel_release "$kernel")
[ "$(readlink /proc/self/ns/mnt)" != "$(readlink "/proc/$PPID/ns/mnt")" ] ||
	die "this would change the machine: run 'make test-package' instead."

mkdir layers
mount -t tmpfs layers layers
for directory in etc usr var; do
	mkdir -p "layers/$directory"/{upper,work}
	mount -t overlay overlay "/$directory" \
		-o "lowerdir=/$directory,upperdir=$PWD/layers/$directory/upper,workdir=$PWD/layers/$directory/work"
done
# DKMS must see no kernel of the machine's own.
mkdir -p /lib/modules
mount -t tmpfs modules /lib/modules
mount -t tmpfs boot /boot

keep_modules() {
	mkdir -p "$1/lib/modules"
	cp -a "/lib/modules/$release" "$1/lib/modules"
	chown -hR --reference=. "$1"
}

cp -a "before/lib/modules/$release" /lib/modules
ln -s "$kernel" "/lib/modules/$release/build"
dpkg --unpack ./*.deb
cp settings "/etc/default/$PACKAGE"
dpkg --force-confold --configure "$PACKAGE-dkms"
dkms status -k "$release" "$PACKAGE" | grep installed
keep_modules with

mkdir -p /lib/modules/1.0/build/include
echo CONFIG_INFINIBAND=y >/lib/modules/1.0/build/.config
run-parts --exit-on-error --arg=1.0 /etc/kernel/header_postinst.d 2>&1 | tee unfit.log

dpkg --purge "$PACKAGE-dkms"
keep_modules after
